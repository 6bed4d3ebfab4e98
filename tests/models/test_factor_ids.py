"""Users and items keep their ids, and pairs that were trained on are not scored as held out."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from commands import run_commands
from planted import summary_of
from planted_pairs import draw_pairs
from pyarrow import csv

import mpips

USERS, ITEMS = draw_pairs(4000, users=200, items=80, tastes=8)
STARS = 1 + (USERS + ITEMS) % 5
IS_TEST = ~np.isin(USERS * 80 + ITEMS, (USERS * 80 + ITEMS)[:3000])


def table_of(rows=slice(None), padded=False):
    users = [f"{user:05d}" for user in USERS[rows]] if padded else USERS[rows]
    return pa.table({"user": users, "item": ITEMS[rows], "rating": STARS[rows]})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ids")
    twins = [
        (user, item, 5 if user == "007" else 1) for user in ("7", "007", "07") for item in "ab"
    ]
    files = {
        "padded": table_of(padded=True),
        "twins": pa.table(list(zip(*twins * 30, strict=True)), ["user", "item", "rating"]),
        "log": pa.concat_tables([table_of(~IS_TEST)] * 4),
        "all": table_of(),
    }
    for name, table in files.items():
        csv.write_csv(table, folder / f"{name}.csv")
    pq.write_table(table_of(), folder / "plain.parquet")
    implicit = "--implicit", "--rank", 6, "--alpha", 5, "--l2", 10, "--count-power", 0
    runs = {
        "padded": ["padded.csv", "--epochs", 2, "--test", "plain.parquet"],
        "plain": ["plain.parquet", "--epochs", 2],
        "twins": ["twins.csv", "--epochs", 20],
        "lost": ["plain.parquet", "--continue-from", "padded"],
        "gained": ["padded.csv", "--continue-from", "plain"],
        "validated": ["log.csv", *implicit, "--valid-share", 0.1, "--test", "all.csv"],
    }
    commands = [["train", "mf", *flags, "--out", run] for run, flags in runs.items()]
    run_commands(commands, cwd=folder)
    return folder


@pytest.mark.parametrize("run", ["padded", "plain", "lost", "gained"])
def test_zeros_that_pandas_drops_change_no_answer(folder, run):
    model = mpips.load(folder / run)
    expected = model.predict(folder / "padded.csv")
    for data in (table_of(), folder / "all.csv"):
        np.testing.assert_array_equal(model.predict(data), expected)
    written = table_of(padded=run in ("padded", "lost"))["user"].cast("string")
    assert sorted(model.recommend(top=1)["user"].to_pylist()) == sorted(set(written.to_pylist()))
    assert model.recommend(7)["item"] == model.recommend("00007")["item"]


def test_nor_a_test_score(folder):
    expected = mpips.load(folder / "padded").evaluate(folder / "padded.csv")
    assert summary_of(folder / "padded")["test"] == pytest.approx(expected)


def test_ids_that_differ_in_training_never_merge(folder):
    model = mpips.load(folder / "twins")
    scores = model.recommend(top=1).to_pydict()
    assert dict(zip(scores["user"], np.round(scores["score"]), strict=True)) == {
        "7": 1,
        "007": 5,
        "07": 1,
    }


def test_only_a_surprising_share_of_unknown_ids_is_warned_of(folder, caplog):
    model = mpips.load(folder / "plain")
    model.predict(table_of().set_column(0, "user", pa.array(USERS + 10)))
    assert not caplog.text
    for ask in (model.predict, model.evaluate):
        caplog.clear()
        ask(table_of().set_column(1, "item", pa.array(ITEMS + 80)))
        assert "the item is unknown in 100%" in caplog.text and "the user" not in caplog.text


def test_repeated_pairs_are_set_aside_whole(folder):
    summary = summary_of(folder / "validated")
    assert summary["valid"]["recall_at_20"] > 0.5 and "trained_pairs" not in summary["valid"]


def test_training_pairs_are_no_misses(folder, caplog):
    model, found = mpips.load(folder / "validated"), summary_of(folder / "validated")["test"]
    trained = len(np.unique((USERS * 80 + ITEMS)[~IS_TEST]))
    assert found == pytest.approx(model.evaluate(table_of(IS_TEST)) | {"trained_pairs": trained})
    assert model.evaluate(folder / "log.csv")["recall_at_20"] > 0.6
    assert "its scores are those of the training pairs" in caplog.text
