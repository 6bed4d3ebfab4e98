"""Kills a random rank at a random moment, again and again, and checks what each restart finds.

The job saves almost without pause, and every other kill waits for a save. Its layout changes at
each restart. At the end it finishes its epoch, and all rows must have been counted equally often.
"""

import argparse
import os
import random
import re
import signal
import sys
import tempfile
import time
from pathlib import Path

from harness import ROOT, Job, Report, run

# isort: split
from counting_job import checked_counts, write_rows

import mpips
from mpips._checkpoint import Snapshot

ROWS = 20_000
LAYOUTS = [(2, None), (3, None), (3, 1), (4, 1), (4, 2)]  # ranks, dedicated servers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--incremental", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    report, rng = Report("crash"), random.Random(options.seed)
    with tempfile.TemporaryDirectory() as scratch:
        data, folder = write_rows(Path(scratch, "rows.svm"), ROWS), Path(scratch, "run")
        command = [sys.executable, ROOT / "tests" / "support" / "counting_job.py", data, folder]
        command += ["--incremental"] * options.incremental
        run([*command, 1], ranks=2)
        clock, inside_saves, advanced, chains = mpips.load(folder).step, 0, 0, 0
        for kill in range(options.kills):
            # On a slow machine, kills at random moments might all come before the first save.
            after = clock if kill % 5 == 0 else None
            kill_once([*command, 10**9, "--every", 0.01], folder, rng, after, kill % 2 == 1)
            inside_saves += is_saving(folder)
            chains += bool(Snapshot.open(mpips.load(folder).path).manifest.earlier_shards)
            checked_counts(folder, ROWS)
            before, clock = clock, mpips.load(folder).step
            assert clock >= before, "a checkpoint was lost"
            advanced += clock > before
        epochs = int(checked_counts(folder, ROWS).max()) + 1
        run([*command, epochs], ranks=3)
        wrong = int((checked_counts(folder, ROWS) != epochs).sum())
    report.figure("kills that left a whole checkpoint", options.kills, seed=options.seed)
    report.figure("  inside a save", inside_saves, at_least=options.kills // 3)
    report.figure("  where that was an incremental one", chains, at_least=int(options.incremental))
    report.figure("  after a new checkpoint", advanced, at_least=1)
    report.figure("rows skipped or repeated", wrong, at_most=0, epochs=epochs)
    report.finish()


def is_saving(folder: Path) -> bool:
    try:
        return any(folder.glob(".partial-*/shard-*"))
    except FileNotFoundError:  # a save has just ended
        return False


def kill_once(
    command: list[object], folder: Path, rng: random.Random, after: int | None, in_save: bool
) -> None:
    """Start the job and kill a rank, perhaps only once it has saved a clock past ``after``."""
    clock = mpips.load(folder).step
    ranks, servers = rng.choice(LAYOUTS)
    layout = ["--servers", servers] if servers else []
    nodes = rng.choice([1, 2]) if os.geteuid() == 0 else 1  # Open MPI's nodes need root
    with Job([*command, *layout], ranks=ranks, nodes=nodes) as job:
        # One kill in ten lands in start-up, which includes the restore.
        early = rng.random() < 0.1
        job.wait_until(lambda: len(job.rank_pids()) == ranks if early else job.stdout)
        if after is not None:
            job.wait_until(
                lambda: int(re.findall(r"\d+", os.readlink(folder / "latest"))[0]) > after
            )
        time.sleep(rng.uniform(0, 0.6))
        patience = time.monotonic() + 5
        while in_save and not (early or is_saving(folder)) and time.monotonic() < patience:
            time.sleep(0.001)
        os.kill(job.rank_pids()[rng.randrange(ranks)], signal.SIGKILL)
        done = job.wait(timeout=30, status=None)
    assert done.returncode, "the job outlived a killed rank"
    assert "damaged" not in done.stderr and "falling back" not in done.stderr, done.stderr
    if started := re.search(r"started at clock (\d+)", done.stdout):
        assert int(started[1]) == clock, f"resumed at {started[1]}, not at {clock}"


if __name__ == "__main__":
    main()
