"""Held-out rows are not trained on, the stopping rule, and what the summary accounts for."""

import logging
import shutil

import numpy as np
import pandas as pd
import pytest
from planted import metrics_of

import mpips
from mpips.errors import InputError
from mpips.training import Model

SMALL = {"server_memory": "32M"}


class Scripted(Model):
    """Its held-out score after each epoch is the next of ``scores``, and is what it predicts."""

    scores = ()

    def setup(self, run):
        self.level, self.left = run.table("level"), list(self.scores)

    def steps(self, epoch):
        self.level.put([0], [self.left.pop(0)])
        yield from super().steps(epoch)

    def step(self, batch):
        return 0.0

    def predict(self, batch):
        return self.tables["level"].pull(np.zeros(len(batch), np.uint64))[:, 0]

    def score(self, batch):
        return {"loss": self.predict(batch)}


def scripted(monkeypatch, scores, rows=200, **options):
    monkeypatch.setattr(Scripted, "scores", scores)
    data = np.ones((rows, 1)), np.arange(rows) % 2
    model = mpips.train(Scripted, data, batch_size=10**6, **SMALL, **options)
    return model.summary, model.predict(data[0][:1])[0]


@pytest.mark.parametrize(
    ("options", "epochs", "best"),
    [
        ({"patience": 2}, 7, 5),
        ({"patience": 1}, 4, 3),
        ({"patience": 2, "min_gain": 2.5}, 4, 2),
        ({"patience": 1, "min_epochs": 5}, 6, 5),
    ],
)
def test_the_stopping_rule(monkeypatch, options, epochs, best):
    scores = [20, 10, 9, 9.5, 8, 8, 12, 1]
    summary, kept = scripted(monkeypatch, scores, valid_share=0.1, **options)
    assert (summary["epochs"], summary["best_epoch"], kept) == (epochs, best, scores[best - 1])
    assert summary["validation"].items() >= options.items()


@pytest.mark.parametrize(("last", "kept"), [(7, 7), (9, 8), (np.float32(1e38), 8)])
def test_a_second_start_that_ends_worse_is_not_kept(monkeypatch, last, kept):
    summary, predicted = scripted(monkeypatch, [10, 8, 9, 11, last], patience=1)
    assert (summary["validation"]["refit_epochs"], predicted) == (2, kept)


def test_the_share_falls_smoothly_with_the_rows(monkeypatch):
    shares = [
        scripted(monkeypatch, [1, 2], rows, patience=1, refit=False)[0]["validation"]["share"]
        for rows in (1000, 100_000, 249_000, 251_000)
    ]
    assert shares == [0.2, 0.1, 0.04, 0.04]


@pytest.fixture
def days(tmp_path):
    """Three days of 500 rows, whose labels are noise."""
    random = np.random.default_rng(0)
    for day in range(3):
        (tmp_path / "clicks" / f"day={day}").mkdir(parents=True)
        rows = {"user": random.permutation(500) + 500 * day, "y": random.integers(2, size=500)}
        pd.DataFrame(rows).to_csv(tmp_path / "clicks" / f"day={day}" / "a.csv", index=False)
    return tmp_path / "clicks"


def test_held_out_files_are_left_out_under_any_name(days, tmp_path):
    (tmp_path / "link").symlink_to(days / "day=2")
    options = {"label": "y", "categorical": "user", "lr": 1, **SMALL}
    held_out = {"valid": days / "day=1", "test": tmp_path / "link" / "*.csv"}
    summary = mpips.train("linear", days, tmp_path / "run", **held_out, **options).summary
    assert metrics_of(tmp_path / "run")[0]["rows_seen"] == 500
    assert max(summary["valid"]["auc"], summary["test"]["auc"]) < 0.6


def test_all_the_files_cannot_validate_and_as_a_test_are_called_training_rows(days, caplog):
    with pytest.raises(InputError, match="--valid names all of"):
        mpips.train("linear", days, valid=days / "*", label="y")
    copy = shutil.copy(days / "day=0" / "a.csv", days.parent)
    with pytest.raises(InputError, match="--valid names all of"):
        mpips.train("linear", days / "day=0" / "a.csv", valid=copy, label="y")
    frame = pd.read_csv(days / "day=0" / "a.csv")
    with pytest.raises(InputError, match="--valid names all of"):
        mpips.train("linear", frame, valid=frame.copy(), label="y")
    summary = mpips.train("linear", days, test=days, label="y", epochs=1, **SMALL).summary
    assert summary["rows_seen"] == 1500
    assert "--test scores the training rows" in caplog.text


def test_every_row_and_column_is_accounted_for(tmp_path, caplog):
    rows = [f"Zürich {n % 3}!same!{n % 2}" for n in range(300)] + ["!!"] * 4 + ["one!bad!row!0"] * 2
    (tmp_path / "a.txt").write_text("\n".join(rows), "cp1252")
    reading = {"separator": "!", "header": False, "encoding": "cp1252", "skip_bad_lines": True}
    with caplog.at_level(logging.INFO):
        model = mpips.train(
            "linear",
            tmp_path / "a.txt",
            label="column3",
            ignore="column2",
            refit=False,
            **reading,
            **SMALL,
        )
    account = model.summary["input"]
    assert [account[f"rows_{name}"] for name in ("read", "passed_over", "skipped")] == [300, 4, 2]
    assert account["dialect"] in caplog.text
    assert model.summary["unused_columns"] == ["column2"]
    assert len(model.predict(tmp_path / "a.txt", **reading)) == 300


def test_unknown_values_are_warned_of_by_column(tmp_path, caplog):
    old = pd.DataFrame(
        {"city": ["Oslo", "Lima"] * 100, "shop": list("abcd") * 50, "y": [0, 1, 1, 0, 1] * 40}
    )
    new = old.assign(city=old.city + " City", coupon=["x", "x", "y", "y"] * 50)
    model = mpips.train("linear", old, tmp_path / "old", label="y", epochs=1, **SMALL)

    def continued(rows):
        return mpips.train("linear", rows, continue_from=tmp_path / "old", **SMALL)

    for use in (model.predict, model.evaluate, continued):
        caplog.clear()
        use(old)
        assert "are unknown" not in caplog.text
        result = use(new)
        assert caplog.text.count("are unknown") == caplog.text.count("column 'city': 100%") == 1
    assert "coupon=x" in result.names(next(result["weights"].scan())[0])
    options = {"continue_from": tmp_path / "old", **SMALL}
    assert mpips.train("linear", new, ignore="coupon", **options).summary["unused_columns"] == [
        "coupon"
    ]
    with pytest.raises(InputError, match="--ignore cannot change"):
        mpips.train("linear", new, ignore="coupon,City", **options)
