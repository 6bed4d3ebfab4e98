"""What default settings reach, on real data and on planted models of other sizes and units."""

import numpy as np
import pytest
from commands import real, run_commands, train
from overlapping_steps import train_overlapping, write_correlated_table
from planted import draw_classes, logloss, metrics_of, one_hot, split, summary_of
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
from mpips.training._click_log import ClickLog
from mpips.training._validation import Validation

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
def test_unsynchronised_workers_lower_the_rates_and_a_resumed_run_keeps_its_own(tmp_path):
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
    assert resumed == bsp == alone
    assert two == pytest.approx([0.4 * alone[0], alone[1] / 2], rel=0.01)
    assert given == [0.2, 0.3]
    assert rates(1, 3, two=[]) == [two]


def test_plenty_of_rows_get_patient_steps_and_a_resumed_run_keeps_its_own(tmp_path, monkeypatch):
    ClickLog(fields=6).write(log := tmp_path / "log.svm", 1000)

    def beta(out, epochs, plenty):
        monkeypatch.setattr("mpips._models.linear.online.PLENTY_OF_ROWS", plenty)
        mpips.train("linear", log, out=tmp_path / out, epochs=epochs, quiet=True)
        return mpips.load(tmp_path / out)["weights"]._spec.optimizer.beta

    assert [beta("few", 1, 1001), beta("few", 2, 1000)] == [0.3, 0.3]
    assert [beta("many", 1, 1000), beta("many", 2, 1001)] == [1, 1]


@pytest.fixture
def messages(tmp_path):
    random = np.random.default_rng(0)
    classes = random.integers(0, 20, 1000)
    texts = [f"topic{c} rare{random.integers(10**6)}" for c in classes]
    rows = "".join(map("class{},{}\n".format, classes, texts))
    (path := tmp_path / "messages.csv").write_text(f"label,text\n{rows}")
    return path


def test_a_creeping_loss_ends_a_run_on_plenty_of_text(messages, tmp_path, monkeypatch):
    best = []
    for plenty in (1000, 1001):
        monkeypatch.setattr("mpips._models.linear.online.PLENTY_OF_ROWS", plenty)
        out, columns = tmp_path / str(plenty), {"label": "label", "text": "text"}
        mpips.train("linear", messages, out=out, patience=1, batch_size=50, quiet=True, **columns)
        losses = [epoch["valid"]["logloss"] for epoch in metrics_of(out) if "valid" in epoch]
        best.append(summary_of(out)["best_epoch"])
        assert losses[-1] < losses[-2] < losses[-1] + 0.002 * np.log(20)
    assert best[0] < best[1]


def test_dwindling_gains_spare_epochs_but_not_with_patience(messages, tmp_path, monkeypatch):
    for module in ("_models.linear.online", "training._validation"):
        monkeypatch.setattr(f"mpips.{module}.PLENTY_OF_ROWS", 500)
    monkeypatch.setattr("mpips.training._validation._ENOUGH_ROWS", 200)

    def epochs(out, **options):
        options |= {"label": "label", "text": "text", "batch_size": 50, "quiet": True}
        mpips.train("linear", messages, out=tmp_path / out, **options)
        return summary_of(tmp_path / out)["best_epoch"], summary_of(tmp_path / out)["epochs"]

    best, last = epochs("default")
    assert last < best + 3
    assert epochs("default") == (best, last)
    assert epochs("patient", patience=3) == epochs("default", patience=3) == (best, best + 3)


@pytest.mark.parametrize(
    ("scores", "last"),
    [
        ([9, 8.75], 2),
        ([9, 8.5, 8.4], 3),
        ([9, 8.5, 8.1, 7.9, 7.8], 5),
        ([9, 9.5, 9.5, 9.5], 4),
        ([9, 8.5, None, None], 4),
    ],
    ids=["slow", "slowing", "fast-enough", "worse", "not-finite"],
)
def test_a_run_that_foresees_stops_only_when_its_pace_is_too_slow(scores, last):
    validation = Validation(automatic=True, least_gain=1, foresees=True)
    stalled = []
    for epoch, score in enumerate(scores, 1):
        validation.observe(epoch, score)
        stalled.append(validation.has_stalled(epoch))
    assert stalled.index(True) + 1 == last


def test_an_overflowing_gradient_of_many_classes_names_its_feature(tmp_path):
    (path := tmp_path / "a.svm").write_text("0 1:1e20\n1 1:1e20\n2 1:1e20\n" * 20)
    with pytest.raises(InputError, match="the gradient of feature 1 overflows"):
        mpips.train("linear", path, out=tmp_path / "run", loss="softmax", epochs=1, quiet=True)
