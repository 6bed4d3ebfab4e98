"""Runs that release 0.1.0 saved still answer, and resume as they would have."""

import shutil

import numpy as np
from launcher import FIXTURES
from mpi4py import MPI
from planted import metrics_of

import mpips

RELEASED = FIXTURES / "mf-0.1.0"


def test_a_run_stopped_in_its_second_epoch(train, folder):
    if MPI.COMM_WORLD.rank == 0:
        shutil.copytree(RELEASED / "stopped", folder / "run", symlinks=True)
    MPI.COMM_WORLD.Barrier()
    ratings, before = RELEASED / "ratings.csv", mpips.load(RELEASED / "stopped")
    np.testing.assert_allclose(before.predict(ratings), np.loadtxt(RELEASED / "predictions.txt"))

    after = train("mf", ratings, folder / "run", rank=2, batch_size=10)
    # With no --epochs such a run takes the 20 of its release, and sets no rows aside.
    assert [line["rows_seen"] for line in metrics_of(folder / "run")] == list(range(120, 2401, 120))
    assert after.evaluate(ratings)["rmse"] < before.evaluate(ratings)["rmse"]
