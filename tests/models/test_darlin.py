"""Darlin reaches the optimum, judged by an objective recomputed from the saved weights."""

import numpy as np
import pytest
from commands import real, run_commands, train
from launcher import run_mpips
from planted import draw_classes, one_hot, summary_of, write_libsvm
from solver_problems import correlated_lasso

import mpips

DARLIN = ["--solver", "darlin", "--no-bias", "--l1", 1]
# With l1 = 1 and no bias: LIBLINEAR 2.50 for logistic loss, scikit-learn 1.9.1 for squared.
OPTIMA = {
    ("a9a", "logistic"): 10558.7234,
    ("agaricus", "logistic"): 78.8649,
    ("reuters-acq", "logistic"): 635.4861,
    ("sms", "logistic"): 523.6158,
    ("mq2008", "squared"): 304.6083,
    ("reuters-acq", "squared"): 326.2420,
}
MQ2008_NONZEROS = 29
CPUSMALL_OPTIMUM = 852722.1689


def objective_and_violation(run, path, loss, l1=1.0, l2=0.0):
    """Return the objective of a saved model, and its largest breach of optimality."""
    saved = mpips.load(run)
    (batch,) = mpips.data.read(path, batch_size=10**6)
    keys, columns = np.unique(batch.keys, return_inverse=True)
    weights = saved["weights"].pull(keys)[:, 0]
    rows = np.repeat(np.arange(len(batch)), np.diff(batch.offsets))
    margins = np.bincount(rows, weights[columns] * batch.values, len(batch))
    if summary_of(run)["settings"]["bias"]:
        margins += saved["bias"].pull([0])[0, 0]
    if loss == "squared":
        slopes = margins - batch.labels
        total = slopes @ slopes / 2
    else:
        signs = np.where(batch.labels > 0, 1, -1)
        slopes = -signs / (1 + np.exp(signs * margins))
        total = np.logaddexp(0, -signs * margins).sum()
    gradient = np.bincount(columns, slopes[rows] * batch.values) + l2 * weights
    breach = np.where(weights, abs(gradient + l1 * np.sign(weights)), abs(gradient) - l1)
    return total + l1 * abs(weights).sum() + l2 / 2 * weights @ weights, breach.max()


def quick_or_slow(workers, consistency):
    quick = (workers, consistency) == (2, "bsp")
    return pytest.param(workers, consistency, marks=() if quick else pytest.mark.slow)


@pytest.mark.parametrize(
    ("workers", "consistency"), [quick_or_slow(n, c) for n in (1, 2, 4) for c in ("bsp", "bsp:4")]
)
def test_defaults_reach_the_reference_optima(data, tmp_path, workers, consistency):
    flags = [*DARLIN, "--consistency", consistency]
    commands = [
        train(real(data, name), tmp_path / f"{name}-{loss}", *flags, "--loss", loss)
        for name, loss in OPTIMA
    ]
    run_commands(commands, ranks=workers, timeout=300)
    for (name, loss), optimum in OPTIMA.items():
        run = tmp_path / f"{name}-{loss}"
        found, _ = objective_and_violation(run, real(data, name)[0], loss)
        assert found == pytest.approx(optimum, rel=1e-3), run.name
        assert summary_of(run)["objective"] == pytest.approx(found, rel=1e-6), run.name
        assert summary_of(run)["converged"], run.name
    assert abs(summary_of(tmp_path / "mq2008-squared")["nonzeros"] - MQ2008_NONZEROS) <= 2


def test_badly_scaled_data_is_solved_or_said_not_to_be(data, tmp_path):
    files = real(data, "cpusmall")
    done = run_mpips(*train(files, tmp_path, *DARLIN, "--loss", "squared"), ranks=2)
    found, _ = objective_and_violation(tmp_path, files[0], "squared")
    if summary_of(tmp_path)["converged"]:
        assert found == pytest.approx(CPUSMALL_OPTIMUM, rel=1e-3)
    else:
        assert "not converged" in done.stderr


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    random = np.random.default_rng(0)
    keys = one_hot(random, 1500, fields=6, values=40)
    values = random.normal(1, 0.5, keys.shape)
    planted = random.normal(size=240) * (random.random(240) < 0.3)
    labels = draw_classes(random, (planted[keys] * values).sum(axis=1) + 0.5)
    return write_libsvm(tmp_path_factory.mktemp("darlin") / "rows.svm", labels, keys, values)


@pytest.mark.slow_on_one_node
def test_every_schedule_and_filter_meets_the_conditions_of_optimality(rows, tmp_path, nodes):
    cases = {
        "cyclic": ["--filter", "keys", "--filter", "compress"],
        "random": ["--schedule", "random", "--consistency", "bsp:2"],
        "dynamic": ["--schedule", "dynamic"],
        "unfiltered": ["--no-kkt-filter", "--servers", 1],
    }
    common = ["train", "linear", rows, "--solver", "darlin", "--l1", 2, "--l2", 0.5, "--tol", 1e-8]
    commands = [[*common, *flags, "--out", tmp_path / name] for name, flags in cases.items()]
    run_commands(commands, ranks=3, nodes=nodes)
    for name in cases:
        _, breach = objective_and_violation(tmp_path / name, rows, "logistic", 2, 0.5)
        assert breach < 0.01, name
        assert 0 < summary_of(tmp_path / name)["nonzeros"] < 200, name


def test_it_says_when_it_has_not_converged_and_goes_on_with_other_workers(rows, tmp_path):
    command = ["train", "linear", rows, *DARLIN, "--tol", 1e-8, "--out", tmp_path]
    assert "not converged" in run_mpips(*command, "--epochs", 2, ranks=3).stderr
    assert summary_of(tmp_path)["converged"] is False
    assert "resuming" in run_mpips(*command, ranks=2).stderr
    assert summary_of(tmp_path)["converged"]
    assert objective_and_violation(tmp_path, rows, "logistic")[1] < 0.01


@pytest.mark.slow
def test_it_stops_on_classes_that_can_be_separated(tmp_path):
    keys = one_hot(np.random.default_rng(0), 300, fields=3, values=10)
    path = write_libsvm(tmp_path / "rows.svm", keys[:, 0] % 2, keys, np.ones(keys.shape))
    summary = mpips.train("linear", path, solver="darlin", quiet=True).summary
    assert summary["converged"] and summary["epochs"] < 100


def test_the_dynamic_schedule_halves_the_updates_on_correlated_columns(tmp_path):
    correlated_lasso(tmp_path / "rows.svm")
    common = ["train", "linear", tmp_path / "rows.svm", *DARLIN, "--loss", "squared"]
    schedules = ["random", "dynamic"]
    run_commands([[*common, "--schedule", s, "--out", tmp_path / s] for s in schedules], ranks=2)
    random, dynamic = (summary_of(tmp_path / name) for name in schedules)
    assert random["converged"] and dynamic["converged"]
    assert dynamic["objective"] == pytest.approx(random["objective"], rel=1e-3)
    assert dynamic["coordinate_updates"] <= random["coordinate_updates"] / 2
