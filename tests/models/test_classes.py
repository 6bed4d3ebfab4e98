"""Labels that are words or many classes, and rows with weights."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from commands import run_commands, train
from planted import one_hot, split, summary_of

import mpips
from mpips.errors import InputError
from mpips.training._classes import loss_for


def softmax(margins):
    odds = np.exp(margins - margins.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def test_softmax_finds_planted_classes_in_a_file_sorted_by_them(tmp_path):
    random = np.random.default_rng(0)
    keys, names = one_hot(random, 3000, fields=3, values=6), np.array([-2, 0, 0.1, 70])
    margins = random.normal(0, 1, (18, 4))[keys].sum(axis=1)
    drawn = (margins + random.gumbel(size=margins.shape)).argmax(axis=1)
    order = np.r_[:1000, 1000 + drawn[1000:].argsort()]
    files = split(tmp_path, names[drawn[order]], keys[order], np.ones(keys.shape), 1000)
    runs = {"linear-ftrl": [], "linear-sgd": ["--solver", "sgd", "--l1", 0.1], "fm": ["--rank", 2]}
    common = ["--loss", "softmax", "--epochs", 4, "--batch-size", 50]
    commands = [
        train(files, tmp_path / name, *common, *flags, model=name.split("-")[0])
        for name, flags in runs.items()
    ]
    run_commands(commands, ranks=2, nodes=2)

    keys, true = keys[:1000], (np.arange(1000), drawn[:1000])
    best = -np.log(softmax(margins)[true]).mean()
    for name in runs:
        saved = mpips.load(tmp_path / name)
        found = saved["weights"].pull(keys).sum(axis=1) + saved["bias"].pull([0])
        if name == "fm":
            factors = saved["factors"].pull(keys, default=0).reshape(1000, 3, 4, 2)
            found += (factors.sum(axis=1) ** 2 - (factors**2).sum(axis=1)).sum(axis=2) / 2
        scores = {
            "logloss": -np.log(softmax(found)[true]).mean(),
            "accuracy": np.mean(found.argmax(axis=1) == true[1]),
        }
        assert summary_of(tmp_path / name)["test"] == pytest.approx(scores, abs=1e-5)
        assert scores["logloss"] < best + 0.04, name
    assert saved.predict(files[1]).tolist() == names[found.argmax(axis=1)].tolist()


def test_a_row_counts_by_its_weight_and_positive_turns_the_probability_round(tmp_path):
    # Unweighted, each colour is half "no". Rows of weight 0 would make red all "yes".
    rows = [("red", "yes", 3), ("red", "no", 1), ("blue", "yes", 0.5), ("blue", "no", 4.5)]
    table = pd.DataFrame((rows + [("red", "yes", 0)] * 3) * 200, columns=["colour", "bought", "n"])
    table.to_csv(path := tmp_path / "rows.csv", index=False)
    runs = {
        "linear-ftrl": ["--epochs", 3],
        "linear-darlin": ["--solver", "darlin", "--tol", 1e-6],
        "fm-no": ["--epochs", 3, "--positive", "NO"],
    }
    # Under ASP the order of the last few steps moves a probability by as much as the bound below.
    common = ["--label", "bought", "--weight", "n", "--consistency", "bsp"]
    commands = [
        train([path, path], tmp_path / name, *common, *flags, model=name.split("-")[0])
        for name, flags in runs.items()
    ]
    done = run_commands(commands, ranks=2)
    assert "label 'no' is negative and 'yes' positive" in done.stderr
    assert "label 'yes' is negative and 'no' positive" in done.stderr
    chances = np.array([0.75, 0.25, 0.1, 0.9])
    best = -np.average(np.log(chances), weights=[3, 1, 0.5, 4.5])
    for name in runs:
        saved, summary = mpips.load(tmp_path / name), summary_of(tmp_path / name)
        expected = chances[1::2] if name == "fm-no" else chances[::2]
        assert saved.predict(table[1:3]) == pytest.approx(expected, abs=0.04), name
        assert summary["test"]["logloss"] == pytest.approx(best, abs=0.005), name
        assert summary["loss"] == pytest.approx(best, abs=0.02), name
        assert summary["test"]["accuracy"] == pytest.approx(7.5 / 9), name
        assert saved.names(mpips.data.hash_strings(["colour=red"])) == ["colour=red"]


def chosen_loss(labels, loss=None, positive=None):
    """Return the loss for a file of these numbers, or a table of these words."""
    words = sorted(labels) if labels and isinstance(labels[0], str) else None
    batch = SimpleNamespace(labels=None if words else np.float32(labels))
    source = SimpleNamespace(format=SimpleNamespace(classes=words), read=lambda part=None: [batch])
    alone = SimpleNamespace(rank=0, size=1, comm=SimpleNamespace(allreduce=lambda seen, op: seen))
    source.head = lambda: next(iter(source.read()))
    return loss_for(alone, source, loss, positive)


@pytest.mark.parametrize(
    ("labels", "settings", "name", "classes"),
    [
        (["spam", "ham"], {}, "logistic", ["ham", "spam"]),
        (["spam", "ham"], {"positive": " Ham"}, "logistic", ["spam", "ham"]),
        (["c", "a", "b"], {}, "softmax", ["a", "b", "c"]),
        ([1, -1], {"positive": "+1.0"}, "logistic", [-1, 1]),
        ([0.1, 0.2], {"positive": "0.1"}, "logistic", [0.2, 0.1]),
        ([1, 1], {}, "logistic", [0, 1]),
        ([3, 1, 2], {"loss": "softmax"}, "softmax", [1, 2, 3]),
    ],
)
def test_the_loss_follows_the_labels(labels, settings, name, classes):
    loss = chosen_loss(labels, **settings)
    assert (loss.name, loss.classes) == (name, classes)


@pytest.mark.parametrize(
    ("labels", "settings", "message"),
    [
        ([0, 1, 2], {}, "for more classes give --loss softmax; for numeric targets"),
        (["a", "b", "c"], {"loss": "logistic"}, "give --loss softmax$"),
        (["a", "b"], {"loss": "squared"}, "are words"),
        (["a", "b", "c"], {"positive": "a"}, "--positive is for two classes"),
        (["spam", "ham"], {"positive": "spma"}, "did you mean 'spam'"),
        ([0, 1], {"positive": "yes"}, "are 0 and 1; name one of them"),
        (["a"], {}, "every row has 'a'"),
        (list(range(10_001)), {"loss": "softmax"}, "over 10,000 different labels"),
        ([1, 2, 2**24 + 1], {"loss": "softmax"}, "too large to be told apart"),
    ],
)
def test_labels_that_do_not_suit_are_refused(labels, settings, message):
    with pytest.raises(InputError, match=message):
        chosen_loss(labels, **settings)


def test_darlin_refuses_many_classes():
    with pytest.raises(InputError, match="darlin fits only two classes"):
        mpips.train("linear", (np.eye(3), ["a", "b", "c"]), solver="darlin")
