"""What default settings reach, on real data and on planted models of other sizes and units."""

import numpy as np
import pandas as pd
import pytest
from commands import real, run_commands, train
from launcher import run_mpips
from overlapping_steps import train_overlapping, write_correlated_table
from planted import draw_classes, logloss, metrics_of, one_hot, split, summary_of
from planted_clicks import ClickLog
from references import (
    COLUMNS,
    HIGHEST,
    LOWEST,
    MOST_LOST_BY_DEFAULT,
    VOWPAL_WABBIT,
    default_and_best,
)

import mpips
from mpips.errors import InputError

WORKERS = [1, pytest.param(2, marks=pytest.mark.slow), pytest.param(4, marks=pytest.mark.slow)]


@pytest.mark.parametrize("workers", WORKERS)
def test_defaults_match_vowpal_wabbit(data, tmp_path, workers):
    flags = ["--no-bias", "--epochs", 5]
    commands = [train(real(data, name), tmp_path / name, *flags) for name in VOWPAL_WABBIT]
    run_commands(commands, ranks=workers)
    for name, (loss, auc) in VOWPAL_WABBIT.items():
        scores = summary_of(tmp_path / name)["test"]
        assert scores["logloss"] <= loss + 0.03, name
        assert scores["auc"] >= auc - 0.01, name


@pytest.mark.slow
def test_tables_reach_their_targets(data, tmp_path):
    # Default runs take longer and do better still; benchmarks/quality.py holds them to the targets.
    flags = {"adult": ["--epochs", 2], "clinc": ["--epochs", 6]}
    commands = [train(real(data, n), tmp_path / n, *COLUMNS[n], *flags[n]) for n in COLUMNS]
    run_commands(commands, ranks=2)
    adult, clinc = (summary_of(tmp_path / name)["test"] for name in COLUMNS)
    assert adult["logloss"] <= HIGHEST["adult"]["logloss"]
    assert adult["auc"] >= LOWEST["adult"]["auc"]
    assert clinc["accuracy"] >= LOWEST["clinc"]["accuracy"]


@pytest.mark.slow
def test_a_default_fm_stops_before_it_overfits_sms(data, tmp_path):
    scores, best = default_and_best(data, ["sms"], "fm", tmp_path)["sms"]
    assert scores["logloss"] <= best + MOST_LOST_BY_DEFAULT
    # The refit is the run that --epochs would give.
    epoch = summary_of(tmp_path / "sms" / "default")["best_epoch"]
    assert scores == pytest.approx(metrics_of(tmp_path / "sms" / "ten")[epoch - 1]["test"])


UNITS = {
    "tiny": np.full(12, 1e-4),
    "thousands": np.full(12, 1e3),
    "mixed": np.geomspace(1e-3, 1e6, 12),
}


@pytest.mark.parametrize("workers", WORKERS)
def test_defaults_do_not_depend_on_units(tmp_path, workers):
    random = np.random.default_rng(0)
    features = random.normal(0.5, 1, (5000, 12))
    keys = np.tile(np.arange(12), (5000, 1))
    margins = (features - 0.5) @ random.normal(0, 0.6, 12) - 0.5
    labels = {
        "logistic": draw_classes(random, margins),
        "squared": 5000 + 100 * (margins + random.normal(size=5000)),
    }
    runs, commands = [], []
    for loss in labels:
        for name, units in UNITS.items():
            (folder := tmp_path / f"{loss}-{name}").mkdir()
            files = split(folder, labels[loss], keys, features * units, test_rows=2000)
            commands.append(train(files, folder / "run", "--loss", loss))
            runs.append((loss, folder / "run"))
    run_commands(commands, ranks=workers)
    best = logloss(labels["logistic"][:2000], margins[:2000])
    for loss, run in runs:
        scores = summary_of(run)["test"]
        assert scores["logloss"] < best + 0.02 if loss == "logistic" else scores["rmse"] < 106, run


@pytest.mark.slow
def test_penalties_weigh_against_one_pass_however_many_are_made(tmp_path):
    # Each row has one feature, so the optimum is known in closed form.
    random = np.random.default_rng(0)
    keys = one_hot(random, 4100, fields=1, values=20)
    targets = random.normal(0, 1, 20)[keys[:, 0]] + random.normal(0, 0.1, 4100)
    files = split(tmp_path, targets, keys, np.ones(keys.shape), test_rows=100)
    flags = ["--loss", "squared", "--no-bias", "--l1", 60, "--l2", 50, "--epochs", 20]
    solvers = ["ftrl", "adagrad", "sgd"]
    run_commands([train(files, tmp_path / name, "--solver", name, *flags) for name in solvers])
    sums, counts = np.bincount(keys[100:, 0], targets[100:]), np.bincount(keys[100:, 0])
    optimum = np.sign(sums) * np.maximum(np.abs(sums) - 60, 0) / (counts + 50)
    assert 0 < np.count_nonzero(optimum) < 20
    for name in solvers:
        weights = mpips.load(tmp_path / name)["weights"].pull(np.arange(20))[:, 0]
        # Within an epoch the penalty is ahead of the losses, so the weights swing a little.
        np.testing.assert_allclose(weights, optimum, atol=0.1, err_msg=name)


@pytest.mark.parametrize("workers", WORKERS)
def test_fm_finds_planted_pairs(tmp_path, workers):
    random = np.random.default_rng(0)
    keys = one_hot(random, 10_000, fields=5, values=25)
    factors = random.normal(0, 0.6, (125, 3))[keys]
    margins = ((factors.sum(1) ** 2).sum(1) - (factors**2).sum((1, 2))) / 2
    keys[:, 0] = np.where(np.arange(10_000) % 50, keys[:, 0], 1000 + np.arange(10_000))
    files = split(tmp_path, draw_classes(random, margins), keys, np.ones(keys.shape), 2000)
    models = ["linear", "fm"]
    run_commands([train(files, tmp_path / name, model=name) for name in models], ranks=workers)
    linear, fm = (summary_of(tmp_path / name)["test"]["auc"] for name in models)
    assert fm >= linear + 0.05
    saved = mpips.load(tmp_path / "fm")
    assert len(saved["weights"]) == 125 + 160
    assert len(saved["factors"]) == 125  # none for the features that occur once


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2, 4])
def test_fm_is_no_worse_than_linear_on_a9a(data, tmp_path, workers):
    models, flags = ["linear", "fm"], ["--no-bias", "--l1", 1]
    commands = [train(real(data, "a9a"), tmp_path / name, *flags, model=name) for name in models]
    run_commands(commands, ranks=workers)
    linear, fm = (summary_of(tmp_path / name)["test"]["auc"] for name in models)
    assert fm >= linear - 0.003


@pytest.mark.slow
def test_fm_stays_stable_with_large_batches_on_several_nodes(tmp_path):
    clicks, files = ClickLog(fields=39), [tmp_path / "train.svm", tmp_path / "test.svm"]
    for path, rows in zip(files, (200_000, 10_000), strict=True):
        clicks.write(path, rows)
    models, flags = ["linear", "fm"], ["--batch-size", 2048, "--epochs", 2]
    commands = [train(files, tmp_path / name, *flags, model=name) for name in models]
    run_commands(commands, ranks=4, nodes=2)
    linear, fm = (summary_of(tmp_path / name)["test"]["logloss"] for name in models)
    assert fm <= linear + 0.04


@pytest.mark.slow
@pytest.mark.parametrize(
    "command", ["linear", "linear --solver sgd", "fm"], ids=["ftrl", "sgd", "fm"]
)
def test_many_workers_that_step_at_once_stay_near_one(tmp_path, command):
    files = write_correlated_table(tmp_path, 100_000, 10_000)
    flags = [files[0], "--test", files[1], "--label", "amount", "--ignore", "label"]
    flags = [*command.split(), *flags, "--loss", "squared", "--epochs", 1]
    one, many = (
        train_overlapping(tmp_path / str(ranks), *flags, ranks=ranks, nodes=nodes)["test"]["rmse"]
        for ranks, nodes in [(1, 1), (12, 2)]
    )
    assert many <= 1.15 * one


@pytest.mark.slow
def test_unsynchronised_workers_lower_the_factor_rate_and_so_do_those_that_resume(tmp_path):
    ClickLog(fields=32).write(log := tmp_path / "log.svm", 1000)

    def rates(ranks, epochs, **runs):
        flags = ["--batch-size", 3072, "--epochs", epochs]
        commands = [train([log, log], tmp_path / n, *flags, *runs[n], model="fm") for n in runs]
        run_commands(commands, ranks=ranks)
        saved = [mpips.load(tmp_path / name) for name in runs]
        return [[run[name]._spec.optimizer.lr for name in ("weights", "factors")] for run in saved]

    [alone] = rates(1, 1, alone=[])
    others = {"bsp": ["--consistency", "bsp"], "given": ["--lr", 0.2, "--factor-lr", 0.3]}
    resumed, two, bsp, given = rates(2, 2, alone=[], two=[], **others)
    assert bsp == alone
    assert resumed == two == pytest.approx([alone[0], alone[1] * 2 / 3], rel=0.01)
    assert given == [0.2, 0.3]
    assert rates(1, 3, two=[]) == [alone]


def test_a_continued_run_suits_its_own_day_and_every_choice_is_reported(tmp_path):
    clicks = ClickLog(fields=6)
    for day, rows in ("pilot", 300), ("day", 10_240):
        clicks.write(tmp_path / f"{day}.svm", rows)
    mpips.train("fm", tmp_path / "pilot.svm", out=tmp_path / "old", epochs=1, beta=2, quiet=True)
    mpips.train("fm", tmp_path / "day.svm", out=tmp_path / "new", continue_from=tmp_path / "old")
    old, new = (summary_of(tmp_path / run)["settings"] for run in ("old", "new"))
    assert (old["batch_size"], new["batch_size"], new["beta"], new["dropout"]) == (8, 40, 2, 0)
    assert new["factor_decay"] < old["factor_decay"] / 3
    assert new["lr"] == mpips.load(tmp_path / "new")["weights"]._spec.optimizer.lr


def test_a_continued_run_starts_from_the_old_bias(tmp_path):
    (path := tmp_path / "a.svm").write_text("1 1:1\n" * 90 + "0 1:1\n0 2:1\n" * 5)
    old = mpips.train("linear", path, out=tmp_path / "old", epochs=5, quiet=True)
    new = mpips.train("linear", path, continue_from=tmp_path / "old", lr=1e-9, epochs=1)
    assert new.summary["loss"] == pytest.approx(old.evaluate(path)["logloss"], rel=1e-5)


@pytest.mark.parametrize(("kind", "seed"), [("linear", 0), ("linear", 1), ("fm", 2)])
def test_the_mean_prediction_is_the_training_rate(kind, seed):
    # More rows than are kept for it, and in order of the site, so that the first ones mislead.
    random = np.random.default_rng(seed)
    site = np.sort(random.integers(5, size=60_000))
    click, weight = random.random(60_000) < 0.01 * (1 + site), random.integers(1, 4, 60_000)
    rows = pd.DataFrame({"site": site, "click": click * 1, "weight": weight})
    options = {"label": "click", "categorical": "site", "weight": "weight", "batch_size": 500}
    model = mpips.train(kind, rows, epochs=1, seed=seed, quiet=True, **options)
    assert model.predict(rows) @ weight == pytest.approx(click @ weight, rel=0.01)


def test_an_fm_of_large_batches_does_not_run_away_on_classes_that_lie_apart(data, tmp_path):
    training, test = real(data, "agaricus")
    (many := tmp_path / "many.svm").write_text(training.read_text() * 30)
    model = mpips.train("fm", many, batch_size=4096, epochs=3, quiet=True)
    assert model.evaluate(test)["logloss"] < 0.01


def test_an_fm_waits_for_pairs_that_begin_slowly(tmp_path):
    random = np.random.default_rng(0)
    keys = one_hot(random, 9000, fields=2, values=60)
    factors = random.normal(0, 1.3, (120, 2))[keys]
    labels = draw_classes(random, (factors[:, 0] * factors[:, 1]).sum(axis=1))
    data, test = split(tmp_path, labels, keys, np.ones(keys.shape), 2000)
    slow = {"factor_lr": 0.005, "factor_init": 0.01, "batch_size": 250, "quiet": True}
    slow |= {"refit": False}
    hasty, patient = (mpips.train("fm", data, min_epochs=n, **slow) for n in (1, None))
    assert hasty.evaluate(test)["auc"] < 0.6 < 0.7 < patient.evaluate(test)["auc"]


@pytest.mark.slow
def test_fm_keeps_on_cpusmall_what_its_best_epoch_had(data):
    training, test = real(data, "cpusmall")
    assert mpips.train("fm", training, loss="squared", quiet=True).evaluate(test)["rmse"] < 10.367


def test_amounts_past_float16_end_with_a_message(tmp_path):
    (path := tmp_path / "a.svm").write_text("0 1:1\n900000 2:1\n" * 50)
    command = ["train", "linear", path, "--loss", "squared", "--storage", "float16"]
    assert "store float32" in run_mpips(*command, "--out", tmp_path / "run", status=2).stderr


def test_an_overflowing_gradient_of_many_classes_names_its_feature(tmp_path):
    (path := tmp_path / "a.svm").write_text("0 1:1e20\n1 1:1e20\n2 1:1e20\n" * 20)
    with pytest.raises(InputError, match="the gradient of feature 1 overflows"):
        mpips.train("linear", path, out=tmp_path / "run", loss="softmax", epochs=1, quiet=True)
