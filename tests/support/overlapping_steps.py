"""Trains as on a cluster, where all workers are in the middle of a step at once.

Ranks that share a few cores take turns, so few of their steps overlap. Here each one sleeps between
its pulls and its pushes, and thus misses a step of every other.
"""

import random
import sys
import time

import numpy as np
import pyarrow as pa
from launcher import run_python
from planted import summary_of
from pyarrow import csv

_SLEEP_PER_RANK = 0.002  # seconds, in which the others' steps find room on the cores


def train_overlapping(out, *arguments, ranks, **where):
    """Run ``mpips train``, and return its summary."""
    sleep = _SLEEP_PER_RANK * (ranks - 1)
    run_python(__file__, sleep, "train", *arguments, "--out", out, ranks=ranks, **where)
    return summary_of(out)


def write_correlated_table(folder, rows, test_rows, columns=30):
    """Write two tables whose ``label`` and ``amount`` follow numbers that mostly move together."""
    random, total = np.random.default_rng(0), rows + test_rows
    numbers = random.normal(size=(total, 4)) @ random.normal(size=(4, columns))
    numbers += random.normal(scale=0.5, size=numbers.shape)
    margins = numbers @ random.normal(size=columns)
    margins /= margins.std()
    table = pa.table(
        {
            "label": (margins > random.logistic(size=total)).astype(np.int8),
            "amount": (margins + random.normal(size=total)).round(3),
            **{f"x{column}": values.round(3) for column, values in enumerate(numbers.T)},
        }
    )
    csv.write_csv(table[:rows], folder / "train.csv")
    csv.write_csv(table[rows:], folder / "test.csv")
    return folder / "train.csv", folder / "test.csv"


def _sleep_before_pushes(seconds):
    from mpips import Exchange, Table

    pull, push, has_pulled = Table.exchange, Exchange.push, False

    def noted_pull(*arguments, **options):
        nonlocal has_pulled
        has_pulled = True
        return pull(*arguments, **options)

    def late_push(*arguments):
        nonlocal has_pulled
        if has_pulled:
            has_pulled = False
            time.sleep(seconds * random.uniform(0.75, 1.25))
        return push(*arguments)

    Table.exchange, Exchange.push = noted_pull, late_push


if __name__ == "__main__":
    from mpips._cli import cli

    _sleep_before_pushes(float(sys.argv[1]))
    cli.main(sys.argv[2:])
