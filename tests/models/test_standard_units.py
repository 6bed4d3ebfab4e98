"""Numbers far from zero: the quality reached, and a saved model in the file's own units."""

import re

import numpy as np
import pytest
from commands import real, run_commands, train
from planted import draw_classes, split, summary_of
from scipy import sparse, special

import mpips

ROWS, TEST_ROWS = 3000, 1000


def awkward_rows(random):
    """Return keys, and values in order of time: year, Unix time, cents, a category, a constant."""
    times = 1.7e9 + 128 * np.sort(random.integers(250_000, size=ROWS))
    times[:TEST_ROWS], times[TEST_ROWS:] = times[::3].copy(), np.delete(times, np.s_[::3])
    years, cents = random.integers(1990, 2021, ROWS), random.lognormal(8, 0.7, ROWS).round()
    values = np.column_stack([years, times, cents, np.ones((ROWS, 2))])
    keys = np.tile([1, 2, 3, 10, 4], (ROWS, 1))
    keys[:, 3] += random.integers(20, size=ROWS)
    return keys, values


def exported_margins(run, path):
    """Score a file with NumPy alone."""
    saved = mpips.load(run)
    (batch,) = mpips.data.read(path, batch_size=ROWS)
    keys = batch.keys.reshape(len(batch), -1)
    values = np.float64(re.findall(r":(\S+)", path.read_text())).reshape(len(batch), -1, 1)
    margins = (values * saved["weights"].pull(keys)).sum(axis=(1, 2))
    if "bias" in saved:
        margins += saved["bias"].pull([0])[0, 0]
    if "factors" in saved:
        terms = values * saved["factors"].pull(keys, default=0)
        margins += (terms.sum(axis=1) ** 2 - (terms**2).sum(axis=1)).sum(axis=1) / 2
    return margins


def predictions(run, path):
    return mpips.load(run).predict(path)


@pytest.mark.slow
def test_raw_numbers_do_as_well_as_standardised_ones(tmp_path):
    random = np.random.default_rng(0)
    keys, values = awkward_rows(random)
    standard = values.copy()
    standard[:, :3] = (values[:, :3] - values[:, :3].mean(0)) / values[:, :3].std(0)
    margins = standard[:, :3] @ [1.5, -1, 0.7] + random.normal(0, 0.5, 30)[keys[:, 3]]
    margins += 1.5 * standard[:, 0] * (standard[:, 1] + (keys[:, 3] < 20))
    labels = draw_classes(random, margins)
    (tmp_path / "standard").mkdir()
    raw = split(tmp_path, labels, keys, values, TEST_ROWS)
    prepared = split(tmp_path / "standard", labels, keys, standard, TEST_ROWS)
    still = ["--lr", 1e-9, "--factor-lr", 1e-9, "--epochs", 1]
    runs = {
        "linear-reference": (prepared, []),
        "linear-ftrl": (raw, []),
        "linear-adagrad": (raw, ["--solver", "adagrad", "--no-bias"]),
        "linear-sgd": (raw, ["--solver", "sgd", "--l1", 1]),
        "fm-reference": (prepared, []),
        "fm-ftrl": (raw, []),
        "fm-warm": (raw, ["--init-from", tmp_path / "fm-ftrl", *still]),
    }
    common = ["--batch-size", 50, "--epochs", 4, "--consistency", "bsp"]
    commands = [
        train(files, tmp_path / name, *common, *flags, model=name.split("-")[0])
        for name, (files, flags) in runs.items()
    ]
    run_commands(commands, ranks=2, nodes=2)
    losses = {name: summary_of(tmp_path / name)["test"]["logloss"] for name in runs}
    assert losses["fm-reference"] < losses["linear-reference"] - 0.05
    for name, ((_, test), _) in runs.items():
        assert losses[name] < losses[name.split("-")[0] + "-reference"] + 0.01, losses
        chances = 1 / (1 + np.exp(-exported_margins(tmp_path / name, test)))
        np.testing.assert_allclose(predictions(tmp_path / name, test), chances, atol=1e-6)
    # A warm start converts the model to standard units, and the epoch converts it back.
    # It also sets the bias anew, which moves all margins alike.
    before, after = (exported_margins(tmp_path / name, raw[1]) for name in ("fm-ftrl", "fm-warm"))
    shift = np.mean(after - before)
    assert abs(shift) < 0.005
    np.testing.assert_allclose(special.expit(after - shift), special.expit(before), atol=1e-4)


def test_nearly_equal_columns_are_told_apart(tmp_path, nodes):
    # Only the time from ordering to delivery counts, and a year that few rows have.
    random = np.random.default_rng(0)
    ordered, days = 1.7e9 + 128 * random.integers(250_000, size=ROWS), random.integers(8, size=ROWS)
    has_year, years = random.random(ROWS) < 0.08, random.integers(1990, 2021, ROWS)
    values = np.column_stack([ordered, ordered + 86_400 * days, has_year * years, has_year])
    targets = days + has_year * (years - 2005) + random.normal(size=ROWS)
    files = split(tmp_path, targets, np.tile(np.arange(4), (ROWS, 1)), values, TEST_ROWS)
    # Under ASP, a worker that loses its core for long can push a very old gradient last.
    flags = ["--loss", "squared", "--epochs", 4, "--batch-size", 40, "--consistency", "bsp"]
    run_commands([train(files, tmp_path / "run", *flags)], ranks=2, nodes=nodes)
    errors = exported_margins(tmp_path / "run", files[1]) - targets[:TEST_ROWS]
    assert summary_of(tmp_path / "run")["test"]["rmse"] < 1.06
    assert np.sqrt(np.mean(errors**2)) < 1.06


@pytest.mark.slow
def test_streaming_solvers_match_least_squares_on_cpusmall(data, tmp_path):
    files = real(data, "cpusmall")
    flags = ["--loss", "squared", "--epochs", 5, "--solver"]
    solvers = ["ftrl", "sgd"]
    run_commands([train(files, tmp_path / solver, *flags, solver) for solver in solvers])
    for solver in solvers:
        assert summary_of(tmp_path / solver)["test"]["rmse"] < 10.367 * 1.02, solver


@pytest.mark.parametrize(
    ("container", "options"),
    [
        *((container, {"epochs": 2}) for container in ("file", "matrix", "sparse")),
        ("file", {"solver": "darlin"}),
        ("matrix", {"solver": "darlin", "l1": 1}),
    ],
)
def test_unix_times_keep_their_seconds(tmp_path, container, options):
    random = np.random.default_rng(0)
    sent, seconds = 1_700_000_000 + random.integers(3600, size=ROWS), random.integers(20, size=ROWS)
    data = np.column_stack([sent, sent + seconds]), seconds
    if container == "sparse":
        data = sparse.csr_array(data[0]), seconds
    if container == "file":
        data = tmp_path / "times.svm"
        data.write_text("".join(map("{} 0:{} 1:{}\n".format, seconds, sent, sent + seconds)))
    model = mpips.train("linear", data, loss="squared", quiet=True, **options)
    assert model.evaluate(data)["rmse"] < 0.1
    assert model["weights"].pull([0, 1])[:, 0] == pytest.approx([-1, 1], abs=0.02)


def test_darlin_finds_the_optimum_in_the_files_units_and_starts_from_it(tmp_path):
    random = np.random.default_rng(0)
    times, noise = 1_700_000_000 + random.integers(100, size=500), random.normal(size=(2, 500))
    rows, targets = np.column_stack([times, noise[0] / 1e3]), times - times.mean() + noise[1]
    options = {"solver": "darlin", "loss": "squared", "l1": 500, "quiet": True}
    model = mpips.train("linear", (rows, targets), out=tmp_path / "old", tol=1e-8, **options)
    slope = (np.cov(times, targets, bias=True)[0, 1] - 1) / times.var()
    assert len(model["weights"]) == 1
    assert model["weights"].pull([0])[0, 0] == pytest.approx(slope, rel=1e-5)
    expected = targets.mean() + slope * (times - times.mean())
    np.testing.assert_allclose(model.predict(rows), expected, atol=1e-3)
    warm = mpips.train("linear", (rows, targets), init_from=tmp_path / "old", epochs=1, **options)
    np.testing.assert_allclose(warm.predict(rows), expected, atol=1e-3)
