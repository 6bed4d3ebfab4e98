"""A job that counts the rows it sees in four places, so a torn checkpoint cannot add up.

python counting_job.py DATA FOLDER EPOCHS [--servers N] [--every SECONDS] [--pause SECONDS]
    [--incremental] [--combine]
"""

import argparse
import time
from functools import partial

import numpy as np

import mpips

DIM = 32


def write_rows(path, rows):
    """Write data in which row i has the single key i."""
    path.write_text("".join(f"1 {key}:1\n" for key in range(rows)))
    return path


def count(
    ps, data, epochs, consistency=None, after_push=lambda: None, batch_size=50, combine=False
):
    consistency = consistency or mpips.ASP()
    seen = ps.table("seen", dtype="int64", consistency=consistency, combine=combine)
    steps = mpips.optim.SGD(1, momentum=0.5)
    momentum = ps.table("momentum", DIM, "float64", optimizer=steps, combine=combine)
    total = ps.array("total", 7, "int64")
    rows = ps.dataset("rows", data, format="libsvm", batch_size=batch_size)
    ps.state["rows"] = sum(state["rows"] for state in ps.restored[ps.rank :: ps.size])
    for epoch in range(epochs):
        for batch in rows.epoch(epoch):
            seen.pull(batch.keys)
            seen.push(batch.keys, np.ones(len(batch.keys), np.int64))
            momentum.push_async(batch.keys, np.full((len(batch.keys), DIM), -1.0))
            total.push(np.full(7, len(batch.keys)))
            ps.state["rows"] += len(batch.keys)
            after_push()
            ps.clock()


def checked_counts(folder, rows):
    """Return how often each row was seen, having checked that the checkpoint is a whole one."""
    model = mpips.load(folder)
    counts = model["seen"].pull(np.arange(rows))[:, 0]
    assert counts.max() - counts.min() <= 1, "a row was skipped or repeated"
    assert sum(state["rows"] for state in model.states) == counts.sum()
    np.testing.assert_equal(model["total"].pull(), counts.sum())
    # After n unit steps; any step that lost its optimizer state leaves a different value.
    expected = np.repeat(2 * counts - 2 + 2 * 0.5**counts, DIM).reshape(rows, DIM)
    np.testing.assert_allclose(model["momentum"].pull(np.arange(rows)), expected, atol=1e-9)
    return counts


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("data")
    parser.add_argument("folder")
    parser.add_argument("epochs", type=int)
    parser.add_argument("--servers", type=int)
    parser.add_argument("--every", type=float)
    parser.add_argument("--incremental", action="store_true")
    parser.add_argument("--combine", action="store_true")
    parser.add_argument("--pause", type=float, default=0)
    options = parser.parse_args()

    def work(ps):
        if ps.rank == 0:
            print(f"started at clock {ps.step}", flush=True)
        pause = partial(time.sleep, options.pause)
        count(ps, options.data, options.epochs, after_push=pause, combine=options.combine)

    mpips.run(
        work,
        servers=options.servers or "colocated",
        checkpoint_dir=options.folder,
        checkpoint_every=options.every,
        incremental=options.incremental,
    )


if __name__ == "__main__":
    main()
