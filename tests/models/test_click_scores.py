"""What click models are judged by: sampled negatives, groups, counts and their columns' weight."""

import json

import numpy as np
import pandas as pd
import pytest
from commands import run_commands, train
from planted import draw_classes, summary_of

import mpips
from mpips.errors import InputError
from mpips.training._scores import group_scores


def by_definition(groups, gains, scores, weights):
    areas, sizes, ndcgs = [], [], []
    for group in set(groups):
        gain, score, weight = (each[groups == group] for each in (gains, scores, weights))
        pairs = np.outer(weight * (gain > 0), weight * (gain == 0))
        if pairs.any():
            areas.append(np.average((1 + np.sign(score[:, None] - score)) / 2, weights=pairs))
            sizes.append(weight.sum())
        if gain.any():
            discounts = (np.arange(len(gain)) < 10) / np.log2(np.arange(len(gain)) + 2)
            shared = [gain[score == each].mean() for each in np.sort(score)[::-1]]
            ndcgs.append(shared @ discounts / (np.sort(gain)[::-1] @ discounts))
    return {"group_auc": areas and np.average(areas, weights=sizes), "ndcg_at_10": np.mean(ndcgs)}


@pytest.mark.parametrize("seed", range(5))
def test_group_scores_follow_their_definitions(seed):
    random = np.random.default_rng(seed)
    groups = random.zipf(1.5, 300).astype(np.uint64)
    gains = random.choice([0.0, 0, 0, 1, 2], 300)
    rows = groups, gains, random.integers(8, size=300) / 2, random.uniform(0.5, 2, 300)
    assert group_scores(*rows, None) == pytest.approx(by_definition(*rows))
    assert np.isnan(list(group_scores(*(each[:0] for each in rows), None).values())).all()


def click_log(rows, seed):
    """The site matters most, then the pair of the device and the slot, and the noise not at all."""
    random = np.random.default_rng(seed)
    site, device, slot = random.integers([6, 2, 2], size=(rows, 3)).T
    margins = -3.5 + 0.6 * site + 0.8 * (device == slot)
    columns = {"site": site, "device": device, "slot": slot, "noise": random.integers(5, size=rows)}
    log = "v" + pd.DataFrame(columns).astype(str)
    log["user"] = np.char.add("u", random.integers(40, size=rows).astype(str))
    log.loc[::50, "user"] = None
    return log.assign(click=draw_classes(random, margins))


def test_sampled_negatives_groups_and_importance_on_two_nodes(tmp_path):
    log, test = click_log(20_000, 0), click_log(20_000, 1)
    files = tmp_path / "train.csv", tmp_path / "test.csv"
    log[(log.click == 1) | (log.index % 5 == 0)].to_csv(files[0], index=False)
    test.to_csv(files[1], index=False)
    flags = ["--label", "click", "--ignore", "user", "--group", "user", "--batch-size", 100]
    sampled = [*flags, "--negative-rate", 0.2, "--valid-share", 0.3, "--epochs", 4]
    sampled += ["--consistency", "bsp"]
    commands = [train(files, tmp_path / kind, *sampled, model=kind) for kind in ("linear", "fm")]
    commands.append(train(files, tmp_path / "darlin", *flags[:-2], "--solver", "darlin"))
    commands += [["inspect", tmp_path / "fm"], ["inspect", tmp_path / "fm", "--json"]]
    printed = run_commands(commands, ranks=2, nodes=2).stdout

    known = test.user.notna().to_numpy()
    for kind in "linear", "fm":
        model, summary = mpips.load(tmp_path / kind), summary_of(tmp_path / kind)
        predicted, scores = model.predict(test), summary["test"]
        assert scores["calibration"] == pytest.approx(predicted.mean() / test.click.mean())
        assert scores["calibration"] == pytest.approx(1, abs=0.05)
        assert summary["valid"]["calibration"] == pytest.approx(1, abs=0.1)
        rows = test.user.to_numpy(), test.click.to_numpy(), predicted, np.ones(len(test))
        expected = by_definition(*(each[known] for each in rows))
        assert {name: scores[name] for name in expected} == pytest.approx(expected)
        assert model.evaluate(test) == pytest.approx(scores)
    assert model.evaluate(test, group="site")["group_auc"] < scores["group_auc"] - 0.05
    assert summary_of(tmp_path / "darlin")["test"]["calibration"] > 2

    importance = json.loads(printed[printed.index("{\n") :])["importance"]
    assert list(importance)[::3] == ["site", "noise"]
    assert importance["device"] == pytest.approx(0.2, abs=0.08)  # half of the pair's 0.4
    assert f"{importance['site']:.4g}" in printed.split("moves a row's margin:\n")[1].split("\n")[0]
    exact = mpips.load(tmp_path / "darlin")._asked("importance")
    assert exact["site"] == pytest.approx(0.6 * np.arange(6).std(), rel=0.15)
    assert exact["device"] < 0.05


@pytest.mark.parametrize(
    ("kind", "solver", "size"), [("linear", "ftrl", 1), ("linear", "sgd", 30), ("fm", "ftrl", 3000)]
)
def test_poisson_loss_finds_planted_rates(kind, solver, size):
    random = np.random.default_rng(0)
    shop, price = random.integers(10, size=6000), random.normal(size=6000).round()
    rates = size * np.exp(0.2 * shop - 1.5 - 0.5 * price)
    sales = pd.DataFrame({"shop": shop, "price": price, "sold": random.poisson(rates)})
    options = {"label": "sold", "categorical": "shop", "loss": "poisson", "solver": solver}
    model = mpips.train(kind, sales[:4000], epochs=8, batch_size=50, quiet=True, **options)
    predicted, sold = model.predict(sales[4000:]), sales.sold[4000:].to_numpy()
    assert np.median(np.abs(np.log(predicted / rates[4000:]))) < 0.1
    deviance = 2 * np.mean(sold * np.log(np.maximum(sold, 1) / predicted) - sold + predicted)
    expected = {"deviance": deviance, "calibration": predicted.sum() / sold.sum()}
    assert model.evaluate(sales[4000:]) == pytest.approx(expected, rel=1e-5)
    expected["ndcg_at_10"] = by_definition(shop[4000:], sold, predicted, sold**0)["ndcg_at_10"]
    assert model.evaluate(sales[4000:], group="shop") == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "change", "loss": "poisson"}, "the label -1, and --loss poisson is for counts"),
        ({"label": "town", "loss": "poisson"}, "'a'"),
        ({"label": "town", "negative_rate": 0.5}, "--negative-rate is for two classes"),
        ({"label": "change", "negative_rate": 0}, "above 0 and up to 1"),
        ({"label": "town", "group": "change"}, "other than softmax"),
        ({"label": "change", "group": "twon"}, "twon"),
    ],
)
def test_what_does_not_suit_is_refused(options, message):
    rows = pd.DataFrame({"town": list("abc") * 4, "change": [-1, 1] * 6})
    with pytest.raises(InputError, match=message):
        mpips.train("linear", rows, quiet=True, **options)
