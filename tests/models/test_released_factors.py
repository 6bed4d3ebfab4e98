"""Runs of ``train mf`` that release 0.2.0 saved answer the same, and resume as they would have."""

import json
import shutil

import numpy as np
import pytest
from commands import run_commands
from launcher import FIXTURES
from planted import metrics_of

import mpips
from mpips._models.mf.command import MF

RELEASED = FIXTURES / "mf-0.2.0"
RATINGS, ANSWERS = RELEASED / "ratings.csv", json.loads((RELEASED / "answers.json").read_text())
ITEMS = {f"{n:03d}" for n in range(12)} | {f"film {n}" for n in range(8)}


def assert_same(table, expected):
    rows = zip(*table.to_pydict().values(), strict=True)
    assert [list(row) for row in rows] == [
        [*ids, pytest.approx(it, abs=1e-5)] for *ids, it in expected
    ]


def assert_ids_are_as_written(model):
    table = model.recommend(top=99)
    assert set(table["user"].to_pylist()) == set(map(str, range(20)))
    assert sorted(table["item"].to_pylist()) == sorted([*ITEMS] * 20)


@pytest.mark.parametrize("run", ANSWERS)
def test_they_answer_the_same(run):
    model, expected = mpips.load(RELEASED / run), ANSWERS[run]
    np.testing.assert_allclose(model.predict(RATINGS)[:30], expected["predict"], atol=1e-5)
    assert_same(model.recommend(["3", "7"], top=20), expected["recommend"])
    assert_same(model.recommend(top=3, history=RELEASED / "history.csv"), expected["history"])
    assert_ids_are_as_written(model)


def test_implicit_feedback_keeps_the_epochs_of_its_release():
    MF.upgrade({"implicit": True, "epochs": None}, chosen := {}, {})
    assert chosen == {"epochs": 12}


def test_they_resume_and_start_other_runs(tmp_path):
    stopped = {
        "ratings-stopped": ["--batch-size", 20],
        "implicit-stopped": ["--implicit", "--valid-share", 0.2, "--epochs", 4],
    }
    heirs = {
        "continued": ["--continue-from", RELEASED / "ratings-finished", "--epochs", 1],
        "started": ["--init-from", RELEASED / "implicit-finished", "--implicit", "--epochs", 1],
    }
    for run in stopped:
        shutil.copytree(RELEASED / run, tmp_path / run, symlinks=True)
    common = "train", "mf", RATINGS, "--rank", 2, "--server-memory", "32M"
    run_commands(
        [*common, *flags, "--out", tmp_path / run] for run, flags in (stopped | heirs).items()
    )
    for run in stopped:
        epochs = metrics_of(tmp_path / run)[:4]
        assert [epoch["rows_seen"] for epoch in epochs] == ANSWERS[run]["rows_seen"]
        assert [epoch["loss"] for epoch in epochs] == pytest.approx(ANSWERS[run]["loss"], abs=1e-5)
    for run in stopped | heirs:
        assert_ids_are_as_written(mpips.load(tmp_path / run))
