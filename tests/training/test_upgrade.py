"""Runs of 0.2.0, at each stage of validation, answer as they did and go on."""

import shutil

import numpy as np
import pytest
from launcher import FIXTURES
from planted import metrics_of

import mpips
from mpips.errors import InputError
from mpips.training._record import VERSION, upgrade

RELEASED = FIXTURES / "runs-0.2.0"
TABLE = {"label": "clicked", "lr": 1, "batch_size": 20}
RUNS = {
    "searching": ("days", TABLE),
    "finished": ("days", TABLE),
    "overlapping": ("days", TABLE | {"valid": RELEASED / "days" / "2.csv"}),
    "ratings": ("ratings.csv", {"loss": "squared", "epochs": 3, "batch_size": 5}),
}


@pytest.mark.parametrize("name", RUNS)
def test_it_predicts_the_same_and_resumes(name, tmp_path):
    data, options = RELEASED / RUNS[name][0], RUNS[name][1]
    run = shutil.copytree(RELEASED / name, tmp_path / name, symlinks=True)
    expected, before = np.loadtxt(RELEASED / f"{name}.txt"), metrics_of(run)
    np.testing.assert_allclose(mpips.load(run).predict(data)[:20], expected, rtol=1e-6)

    summary = mpips.train("linear", data, run, server_memory="32M", **options).summary
    after = metrics_of(run)
    assert after[: len(before)] == before
    assert after[1]["rows_seen"] == 2 * before[0]["rows_seen"]
    if name == "finished":
        assert after == before
    elif name == "searching":
        assert summary["validation"]["refit_epochs"] == summary["best_epoch"]
    with pytest.raises(InputError, match="--batch-size"):
        mpips.train("linear", data, run, **options | {"batch_size": 7})


def test_a_finished_run_is_continued_for_as_long_as_it_found_best():
    old = RELEASED / "finished"
    new = mpips.train("linear", RELEASED / "days" / "2.csv", continue_from=old).summary
    assert (new["epochs"], new["settings"]["lr"]) == (mpips.load(old).summary["best_epoch"], 1)


def test_the_record_of_a_later_release_is_refused():
    with pytest.raises(InputError, match="later release"):
        upgrade({"version": VERSION + 1})
