"""`train deep` on data whose answers lie in pairs of values, which no linear model can see."""

import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from commands import real, run_commands, train
from planted import draw_classes, logloss, summary_of
from references import CLICK_COLUMNS, DEEP_LOWEST, MOST_ABOVE_LINEAR

import mpips
from mpips._models.deep.blending import Blender, Trial
from mpips.errors import InputError
from mpips.training._losses import Poisson

SMALL = {"server_memory": "64M", "quiet": True, "dim": 8, "layers": "16,8", "batch_size": 50}


def paired(rows, seed):
    """Return a table, and whether its device suits its slot: -1 or 1."""
    random = np.random.default_rng(seed)
    device, slot, noise = random.integers([4, 4, 5], size=(rows, 3)).T
    table = "v" + pd.DataFrame({"device": device, "slot": slot, "noise": noise}).astype(str)
    return table, 2 * ((device + slot) % 2) - 1, random


def click_log(rows, seed):
    """Return a log in which people click the kind of item that they have seen, and its margins."""
    random = np.random.default_rng(seed)
    item, user, taste = random.integers([20, 30, 2], size=(rows, 3)).T
    seen = 2 * random.integers(10, size=(rows, 3)) + taste[:, None]
    margins = np.where(item % 2 == taste, -1.0, -3.5)
    log = pd.DataFrame({"item": item, "user": user}).astype(str).radd(["i", "u"])
    log["history"] = np.char.add("i", seen.astype(str)).tolist()
    return log.assign(price=random.random(rows), click=draw_classes(random, margins)), margins


def test_a_click_log_goes_from_parquet_to_calibrated_predictions(tmp_path):
    (log, _), (test, margins) = click_log(16_000, 0), click_log(10_000, 1)
    files, out = (tmp_path / "clicks", tmp_path / "test.parquet"), tmp_path / "ctr"
    files[0].mkdir()
    sampled = log[(log.click == 1) | (log.index % 5 == 0)]
    sampled[:40].to_parquet(files[0] / "0.parquet")  # so that workers have unequal shares
    sampled[40:].to_parquet(files[0] / "1.parquet")
    test.to_parquet(files[1])
    flags = ["--label", "click", "--same-ids", "history:item", "--group", "user"]
    flags += ["--negative-rate", 0.2, "--dim", 16, "--layers", "16,8", "--batch-size", 50]
    flags += ["--consistency", "bsp"]  # or the result would depend on the order of the pushes
    commands = [train(files, out, *flags, model="deep"), ["inspect", out, "--json"]]
    printed = run_commands(commands, ranks=3, nodes=2).stdout

    scores = summary_of(out)["test"]
    best, linear = (logloss(test.click, it) for it in (margins, np.full(len(test), -1.7)))
    assert scores["logloss"] < (best + linear) / 2
    assert scores["calibration"] == pytest.approx(1, abs=0.1)
    assert scores["group_auc"] > 0.7
    assert mpips.load(out).evaluate(test) == pytest.approx(scores, rel=1e-4)
    importance = json.loads(printed[printed.index("{\n") :])["importance"]
    assert min(importance["item"], importance["history"]) > 3 * importance["user"]


@pytest.mark.parametrize("loss", ["softmax", "squared", "poisson"])
def test_every_loss_learns_pairs_from_the_rows_that_have_weight(loss):
    table, suits, random = paired(2000, 0)
    means = {"softmax": suits + 1, "squared": 1e5 + 3e3 * suits, "poisson": 200 + 150 * suits}[loss]
    labels = random.poisson(means) if loss == "poisson" else means
    counts = np.arange(2000) % 2 * 500
    table = table.assign(y=np.where(counts, labels, random.permutation(labels)), counts=counts)
    if loss == "softmax":
        table.loc[:20, "y"] = 1
    model = mpips.train("deep", table, label="y", weight="counts", loss=loss, epochs=4, **SMALL)
    errors = model.predict(table) - means  # a linear model's are as large as the deviation
    assert np.abs(errors).mean() < 0.2 * means.std()
    assert list(model._asked("importance"))[-1] == "noise"


def test_a_matrix_of_unscaled_numbers_is_learned_beyond_its_linear_part():
    standard = np.random.default_rng(0).normal(size=(3000, 2))
    matrix, amounts = standard * [10, 1e6] + [2000, 0], np.abs(standard).sum(axis=1)
    options = SMALL | {"consistency": "softsync:1"}  # which a table of plain sums cannot have
    model = mpips.train("deep", (matrix, amounts), loss="squared", epochs=5, **options)
    assert model.evaluate((matrix, amounts))["rmse"] < 0.4 * amounts.std()


def test_rare_ids_are_not_learned_by_heart():
    random = np.random.default_rng(0)
    table = "v" + pd.DataFrame(random.integers(500, size=(1000, 3)), columns=[*"abc"]).astype(str)
    table["y"] = random.integers(2, size=1000)
    bare, usual = (
        mpips.train("deep", table, label="y", epochs=6, **SMALL, **options).summary["loss"]
        for options in ({"vector_noise": 0, "vector_l2": 0}, {})
    )
    assert bare < 0.2 < 0.5 < usual


def test_a_later_day_keeps_the_model_within_its_bound_and_learns_a_new_column(tmp_path):
    first, suits, random = paired(1500, 0)
    first = first.assign(y=suits > 0, visit=[f"v{n}" for n in random.integers(900, size=1500)])
    options = SMALL | {"label": "y", "max_rows": 300, "storage": "float16", "epochs": 3}
    mpips.train("deep", first, tmp_path / "old", **options)
    again = mpips.train("deep", first, tmp_path / "old", test=first[:100], **options)
    assert again.summary["test"]["auc"] > 0.98
    age = random.random(1500)
    later = first.assign(age=age, y=(suits > 0) & (age < 0.5))  # numbers come before other columns
    model = mpips.train(
        "deep", later, continue_from=tmp_path / "old", **SMALL | {"layers": [16, 8]}
    )
    assert model.evaluate(later)["auc"] > 0.98
    assert model._trained.slot_of.items() > mpips.load(tmp_path / "old")._trained.slot_of.items()
    assert max(len(model[name]) for name in ("weights", "vectors", "counts")) <= 300

    with pytest.raises(InputError, match="with this --dim and --layers"):
        mpips.train("deep", first, init_from=tmp_path / "old", **options | {"layers": 16})


def test_later_days_trust_the_network_more_once_the_answers_lie_in_pairs(tmp_path):
    table, suits, random = paired(3000, 0)
    first = table.assign(y=draw_classes(random, np.where(table.noise < "v2", 2.0, -2.0)))
    options = SMALL | {"label": "y", "valid": first[2000:], "epochs": 2, "min_gain": 0}
    old = mpips.train("deep", first[:400], tmp_path, vector_lr=3, **options)
    assert old.summary["best_epoch"] == 2
    later = table.assign(y=draw_classes(random, 2.0 * suits))
    new = mpips.train("deep", later, continue_from=tmp_path, server_memory="64M", quiet=True)
    assert old.summary["blend"]["network"] < 0.3 < 0.6 < new.summary["blend"]["network"]


def test_validation_rows_that_are_thinned_too_do_not_spoil_the_probabilities():
    (log, _), (test, _) = click_log(12_000, 0), click_log(5000, 1)
    thin = log[(log.click == 1) | (log.index % 10 == 0)]
    options = SMALL | {"label": "click", "negative_rate": 0.1, "epochs": 1}
    scores = mpips.train("deep", thin[700:], valid=thin[:700], **options).evaluate(test)
    assert scores["logloss"] < logloss(test.click, np.full(len(test), -1.7))


def test_a_few_huge_counts_do_not_decide_the_blend():
    random = np.random.default_rng(0)
    counts, parts = np.ones(500, np.float32), random.normal(0, 0.3, (2, 500, 1))
    counts[0], parts[:, 0, 0] = 5000, (0.5, -0.5)
    center, alone = np.log(counts.mean()), SimpleNamespace(allreduce=lambda sums: sums)
    blender = Blender(alone, Poisson(), center, 1, True)
    trial = Trial(center + parts[0], parts[1].astype(np.float32), counts, np.ones(500, np.float32))
    assert blender.fit([trial], blender.mean(), 0).network > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layers": "64,,8"}, "--layers"),
        ({"layers": []}, "from 1 to 8 widths"),
        ({"layer_lr": 1e12}, "training diverged.*--layer-lr"),
    ],
)
def test_settings_that_cannot_work_are_refused(options, message):
    table, suits, _ = paired(300, 0)
    with pytest.raises(InputError, match=message):
        mpips.train("deep", table.assign(y=suits), label="y", epochs=2, **SMALL | options)


@pytest.mark.slow
def test_defaults_suit_small_real_sets(data, tmp_path):
    runs = ("amazon-access", "deep"), ("sms", "deep"), ("sms", "linear")
    run_commands(
        train(real(data, name), tmp_path / name / kind, *CLICK_COLUMNS[name], model=kind)
        for name, kind in runs
    )
    amazon, deep, linear = (summary_of(tmp_path / name / kind)["test"] for name, kind in runs)
    assert amazon["auc"] >= DEEP_LOWEST["amazon-access"]["auc"]
    assert deep["logloss"] <= linear["logloss"] + MOST_ABOVE_LINEAR
