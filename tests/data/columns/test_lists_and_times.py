"""Lists are bags of ids, and a time gives nothing that only the last hours of training had."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from column_rows import named, whole

from mpips.data import Columns, hash_strings
from mpips.errors import InputError


@pytest.mark.parametrize(
    ("stored", "options"),
    [
        ([[7, 8, 7, 2**62], [], None, [None, 5]], {}),
        ([f"7|8| 7|{2**62}", "", "NA", "5|"], {"list": "seen"}),
        ([f"7,8,7,{2**62}", "", None, "5"], {"list": "seen:,"}),
        ([f"[7, 8, 7, {2**62}]", "[]", "", "[None 5]"], {"list": {"seen": ";"}}),
    ],
)
def test_a_list_is_a_bag_of_exact_ids(stored, options):
    seen = whole({"seen": stored, "x": list("abcd")}, Columns(**options)).column("seen")
    names = [f"seen={name}" for name in (7, 8, 7, 2**62, "", "", 5)]
    assert seen.keys.tolist() == hash_strings(names).tolist()
    assert (seen.offsets.tolist(), seen.values.tolist()) == ([0, 4, 5, 6, 7], [0.5] * 4 + [1] * 3)


def test_columns_with_the_same_ids_share_their_keys_and_keep_their_fields():
    table = {"history": ["007|012", "012"], "item": [7, 12], "last": [12.0, None]}
    batch = whole(table, Columns(list="history", same_ids="history:item,last:history"))
    seven, twelve, empty = hash_strings(["item=007", "item=012", "item="]).tolist()
    assert batch.column("history").keys.tolist() == [seven, twelve, twelve]
    assert batch.column("item").keys.tolist() == [seven, twelve]
    assert batch.column("last").keys.tolist() == [twelve, empty]


@pytest.mark.parametrize(
    ("stored", "message"),
    [([[0.5, 0.25]], "which are no ids"), ([{"a": 1}], "flatten it"), ([[[1]]], "flatten it")],
)
def test_other_nested_columns_are_refused(stored, message):
    with pytest.raises(InputError, match=message):
        Columns().fit(pa.table({"x": stored}))


def hours(days):
    return pd.Series(pd.date_range("2026-03-02", periods=24 * days, freq="h"))


def test_the_future_falls_in_a_bin_of_a_whole_week():
    columns = Columns().fit({"t": hours(60)})
    rows = named({"t": hours(61)}, columns)
    assert {"t=hour 23", "t=Friday"} < set(rows[-1])
    narrowest = [next(iter(row)) for row in rows]
    assert set(narrowest[-24 * 8 :]) == {"t=[2026-04-24T00:00:00, inf)"}
    assert len(set(narrowest)) > 20


def test_a_short_log_gives_only_the_cycles_that_it_goes_through():
    tomorrow = {"t": hours(4)[-1:]}
    assert list(named(tomorrow, Columns().fit({"t": hours(3)}))[0]) == [
        "t=(-inf, inf)",
        "t=hour 23",
    ]
    assert list(named(tomorrow, Columns().fit({"t": hours(3)[:5]}))[0]) == ["t=(-inf, inf)"]
    columns = Columns()
    for day in range(7):
        columns = columns.grow({"t": hours(7)[24 * day : 24 * day + 24]})
    assert "t=Thursday" in named(tomorrow, columns)[0]


@pytest.mark.parametrize("ticks", [1, 10**3, 10**9])
def test_a_unix_time_is_a_time_too(ticks):
    seconds = hours(7).astype("datetime64[s]").astype(np.int64)
    columns = Columns().fit({"t": seconds})
    for given in (seconds * ticks, hours(7)):
        assert list(named({"t": given}, columns)[-1])[1:] == [
            "t=(-inf, inf)",
            "t=hour 23",
            "t=Sunday",
        ]


def test_any_date_of_a_file_settles_the_order_of_day_and_month(tmp_path):
    columns = Columns().fit({"t": hours(200)})
    for last, day in (("25/03/2026", "2026-08-03"), ("03/25/2026", "2026-03-08")):
        (tmp_path / "a.csv").write_text(
            "t,x\n" + f"03/08/2026,{'x' * 200}\n" * 30_000 + f"{last},x\n"
        )
        found = whole(tmp_path / "a.csv", columns)[:1].keys
        assert found.tolist() == whole({"t": [day]}, columns).keys.tolist()
    with pytest.raises(InputError, match="may have the day or the month first"):
        whole({"t": ["03/08/2026"]}, columns)
