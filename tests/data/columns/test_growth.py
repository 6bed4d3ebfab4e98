"""Columns that come or begin to vary later are learned, and real drift is told by column."""

import numpy as np
import pandas as pd
import pytest
from column_rows import named, whole

from mpips.data import Columns
from mpips.errors import InputError


def day(number, rows=200):
    rng, is_later = np.random.default_rng(number), number > 1
    frame = pd.DataFrame(
        {
            "y": rng.integers(0, 2, rows),
            "price": rng.random(rows) * number,
            "site": rng.choice(list("abc"), rows),
            "promo": rng.integers(0, 2, rows) * is_later,
            "rebate": rng.random(rows) * is_later,
            "rating": rng.random(rows) if is_later else None,
        }
    )
    return frame.assign(region=rng.choice(["north", "south"], rows)) if is_later else frame


def distinct_keys(data, columns):
    batch = whole(data, columns)
    return {name: len(np.unique(batch.column(name).keys)) for name in batch.columns}


def test_a_continued_day_adds_to_the_schema_and_changes_no_meaning():
    first = Columns(label="y", ignore="Note").fit(day(1).assign(note="x"))
    grown = Columns.from_json(first.grow(day(2, 300).rename(columns={"site": "Site"})).to_json())
    counts = distinct_keys(day(3), grown)
    assert (counts["promo"], counts["region"], grown.rows) == (2, 2, 300)
    assert 3 < counts["rebate"] < 70
    assert 3 < counts["rating"] < 70
    for name in ("price", "site", "promo"):
        before, after = (whole(day(1), it).column(name).keys for it in (first, grown))
        assert before.tolist() == after.tolist()
    with pytest.raises(InputError, match="has no column 'site'"):
        grown.grow(day(3).drop(columns="site"))


@pytest.mark.parametrize("rows", [200, 100_000])
def test_a_column_of_a_later_file_is_learned(tmp_path, rows):
    day(1, rows).to_parquet(tmp_path / "1.parquet")
    day(2).to_csv(tmp_path / "2.csv", index=False)
    day(1, rows).to_parquet(tmp_path / "3.parquet")
    columns = Columns(label="y").fit(tmp_path)
    assert distinct_keys(day(3), columns)["region"] == 2
    assert distinct_keys(day(3), columns)["rebate"] > 3
    assert 3 < distinct_keys(day(3), columns)["rating"] < 70
    assert "region=" in named(day(1), columns)[0]
    assert any("'region': new" in line for line in columns.report()[0])


def test_only_more_unknown_values_than_training_expects_are_drift():
    def log(seed):
        rng = np.random.default_rng(seed)
        users, texts = rng.integers(0, 4000, 2000), rng.zipf(1.3, (2000, 3))
        text = [" ".join(f"w{word}" for word in words) for words in texts]
        return day(2, 2000).assign(user=users, text=text)

    columns = Columns(label="y", text="text")
    known = whole(log(0), columns).keys

    def drifted(frame):
        watch = columns.watch(lambda keys: np.isin(keys, known))
        watch.add(whole(frame, columns))
        return [warning.split("'")[1] for warning in watch.warnings()]

    assert drifted(log(1)) == drifted(log(1)[:3].assign(site="z")) == []
    moved = log(1).assign(site=lambda it: it.site.replace("a", "A"), price=None)
    assert drifted(moved.assign(user=moved.user + 4000)) == ["price", "user", "site"]


def test_stored_lists_are_refused_where_one_value_is_needed():
    lists = day(1).assign(site=[["a", "b"]] * 200)
    with pytest.raises(InputError, match="'site' was a category, and is now lists"):
        Columns(label="y").fit(day(1)).grow(lists)
    with pytest.raises(InputError, match="'site' holds lists, so --cross cannot"):
        Columns(label="y", cross="site:price").fit(lists)


def test_a_column_that_was_one_word_becomes_numbers_and_the_word_a_gap():
    def day(*cells):
        return {"y": [0, 1] * 50, "size": [cells[row % len(cells)] for row in range(100)]}

    first, sizes = Columns(label="y").fit(day("unknown")), ["0.5", "1.5", "2.5", "unknown"]
    rows = named(day(*sizes), first.grow(day(*sizes)))
    assert "size=[1, 2)" in rows[1] and "size=" in rows[3]
    assert first.grow(day("unknown")).grow(day(*sizes)).number_columns == ("size",)
    assert first.grow(day("unknown", "large")).grow(day(*sizes)).number_columns == ()


def test_later_times_and_new_row_ids_are_no_drift():
    def log(first):
        rows = np.arange(first, first + 4000)
        return day(1, 4000).assign(at=1_700_000_000 + rows // 9, row=rows.clip(first + 20))

    columns = Columns(label="y")
    known = whole(log(0), columns).keys
    watch = columns.watch(lambda keys: np.isin(keys, known))
    watch.add(whole(log(9000), columns))
    assert watch.warnings() == [] and columns.unused == ("rating",)  # which is empty
