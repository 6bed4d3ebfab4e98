"""The linear models and factorization machines that earlier releases stored."""

import json
import shutil

import numpy as np
import pytest
from commands import run_commands
from launcher import FIXTURES
from planted import metrics_of

import mpips

FIRST, SECOND = FIXTURES / "linear-0.1.0", FIXTURES / "linear-0.2.0"


def predictions(run, rows):
    model = mpips.load(run)
    has_many = len(model.classes or ()) > 2
    return model.predict(rows, top=1)[1][:, 0] if has_many else model.predict(rows)


@pytest.mark.parametrize(("model", "solver"), [("fm --min-count 1", "ftrl"), ("linear", "sgd")])
def test_a_run_of_the_first_release_predicts_and_resumes_as_it_would_have(tmp_path, model, solver):
    rows, run = FIRST / "rows.svm", shutil.copytree(FIRST / solver, tmp_path / "run")
    expected = json.loads((FIRST / "predictions.json").read_text())[solver]
    np.testing.assert_allclose(predictions(run, rows), expected[0], atol=1e-6)
    run_commands([["train", *model.split(), rows, "--solver", solver, "--epochs", 2, "--out", run]])
    assert metrics_of(run)[-1]["epoch"] == 2
    np.testing.assert_allclose(predictions(run, rows), expected[1], atol=1e-4)


def test_runs_of_the_second_release_predict_and_resume_as_they_would_have(tmp_path):
    """Each was stopped within its second epoch, but for "finished", where "times" ended."""
    folder = shutil.copytree(SECOND, tmp_path / "runs", symlinks=True)
    runs = json.loads((folder / "predictions.json").read_text())
    commands = {name: run["command"].split() for name, run in runs.items()}

    def check(name, stage, tolerance, stored_as=None):
        found = predictions(folder / (stored_as or name), folder / commands[name][1])[:8]
        np.testing.assert_allclose(found, runs[name][stage], rtol=tolerance, err_msg=name)

    check("times", "finished", 1e-9, stored_as="finished")
    for name in runs:
        check(name, "stopped", 1e-9)
    later = ["train", "fm", "rows.svm", "--continue-from", "finished", "--out", "later"]
    resumed = [["train", *words, "--out", name] for name, words in commands.items()]
    run_commands([*resumed, later], cwd=folder)
    for name in runs:
        # The last step, since a second start that ends worse is no longer the run's model.
        check(name, "finished", 1e-5, max((folder / name).glob("step-*")))
    assert metrics_of(folder / "later")[-1]["loss"] < metrics_of(folder / "times")[-1]["loss"]
