"""What programs respell keeps its key, and what differs in the training data stays apart."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from column_rows import named, whole

from mpips.data import Columns
from mpips.errors import InputError


def names_after(trained, given, **options):
    columns = Columns(**options).fit({"x": trained})
    return [next(iter(row)) for row in named(pa.table({"x": given}), columns)]


@pytest.mark.parametrize("options", [{}, {"categorical": "x"}])
@pytest.mark.parametrize(
    ("trained", "given", "expected"),
    [
        (["01007", "99501"], [1007, 99501, None], ["01007", "99501", ""]),
        (["01007", "99501"], ["1007.0", "01007"], ["01007", "01007"]),
        ([1007, 99501], ["01007"], ["1007"]),
        (["007", "7"], ["007", "7", "7.0"], ["007", "7", "7"]),
        ([True, False], [1, 0], ["1", "0"]),
        ([1, 0], ["TRUE", "false", "NA"], ["1", "0", ""]),
        (["a", "None"], ["a", None], ["a", ""]),
        (["NA", "", "DE"], ["NA", None], ["NA", ""]),
        (["true", "1", "maybe"], ["true", "1"], ["true", "1"]),
        (["m\u00b2", "m2"], ["m\u00b2", "m2"], ["m\u00b2", "m2"]),
        ([2**60, 2**60 + 1], [str(2**60 + 1)], [str(2**60 + 1)]),
    ],
)
def test_values_keep_the_name_that_training_gave_them(trained, given, expected, options):
    assert names_after(trained, given, **options) == [f"x={name}" for name in expected]


def test_decimals_of_categories_keep_their_zeros():
    assert names_after(["3.10", "4.00"], [3.1, 4.0], categorical="x") == ["x=3.10", "x=4.00"]
    versions = ["3.1", "3.10", "3", "3.0"]
    assert names_after(versions, versions, categorical="x") == [f"x={it}" for it in versions]


@pytest.mark.parametrize(
    ("trained", "given", "message"),
    [
        (["007", "7"], [7], "its zeros told the ids apart"),
        ([2**60, 2**61], [2.0**60], "has lost digits"),
        ([2**60, 2**61], ["1.15292E+18"], "has lost digits"),
        ([2**25, 5], np.float32([2**25]), "has lost digits"),
        ([2.0**60, 2.0**61], [2.0**60], "if they are amounts, train with --numeric x"),
        ([[2**60], []], [[1.0, 2.0**60]], "has lost digits"),
        (pd.to_timedelta([1, 2], "s"), [1], "is not a duration"),
        (["a"], [["a"]], "was a category, and is now list"),
    ],
)
def test_a_value_that_cannot_be_known_is_refused(trained, given, message):
    with pytest.raises(InputError, match=message):
        names_after(trained, given)


def test_large_amounts_are_not_taken_for_rounded_ids():
    assert names_after([2.0**60, 2.0**61], [2.0**60], numeric="x") == ["x=(-inf, 2e+18)"]
    columns = Columns().fit({"x": np.float32([1, 2, 2**25])})
    assert "counts as amounts" in columns.report()[1][0]


@pytest.mark.parametrize(("usual", "odd"), [("00007", "7"), ("7", "007")])
def test_a_rare_id_that_the_sample_misses_does_not_merge(usual, odd):
    codes = [usual] * 100_000
    codes[50_001] = odd
    keys = whole({"x": codes}, Columns()).column("x").keys
    assert keys[50_000] != keys[50_001]


def test_padding_is_restored_for_a_table_larger_than_the_sample():
    codes = [f"{row:06}" for row in range(50_000)]
    assert names_after(codes, [20_001]) == ["x=020001"]


@pytest.mark.parametrize(
    ("labels", "wanted", "classes"),
    [
        (["3.1", "3.10", "3.2"], None, ("3.1", "3.10", "3.2")),
        (["3.1", "3.10", "3.2"], "numbers", None),
        (["3.10", "3.20"], "classes", ("3.10", "3.20")),
        (["3.10", "3.20"], None, None),
        (["007", "010"], None, ("007", "010")),
        ([2**24, 2**24 + 1], "classes", ("16777216", "16777217")),
        ([True, False], None, ("False", "True")),
        (["false", "True", "TRUE"], None, ("false", "True")),
        (["True", "0", "1", "False"], None, None),
        (["a", "7", "7.0"], None, ("7", "a")),
    ],
)
def test_classes_are_as_written(labels, wanted, classes):
    table = {"y": labels, "x": ["a"] * len(labels)}
    assert Columns(label="y").fit(table, labels=wanted).classes == classes


def test_a_label_finds_its_class_by_value_unless_that_is_unsure():
    def places(trained, given):
        columns = Columns(label="y").fit({"y": trained, "x": ["a"] * len(trained)})
        return whole({"y": given, "x": ["a"] * len(given)}, columns).labels.tolist()

    assert places(["007", "010"], [10, 7]) == places([True, False], [1, 0]) == [1, 0]
    assert places([0, 1], [True, False]) == places(["no", "yes"], ["YES", "No"]) == [1, 0]
    assert places(["3.1", "3.10"], ["3.10", "3.1"]) == [1, 0]
    with pytest.raises(InputError, match="may be one of several classes"):
        places(["3.1", "3.10"], [3.1])


@pytest.mark.parametrize(
    ("written", "wanted"),
    [
        (["0", "1000", "1e3"], None),
        (["1e3", "2E1"], "classes"),
        ([*"123456789", "X"], "classes"),
    ],
)
def test_classes_that_only_look_like_numbers_come_back_as_written(written, wanted):
    columns = Columns(label="y").fit({"y": written * 2, "x": written * 2}, labels=wanted)
    assert columns.classes == tuple(written)


def test_a_slip_among_two_classes_is_no_third():
    table = {"y": ["0", "1"] * 20 + ["l"] * 2, "x": ["a"] * 42}
    assert Columns(label="y").fit(table, labels="classes").classes is None


def test_ids_that_a_spreadsheet_has_grouped_are_their_numbers():
    grouped, plain = ({"id": ids} for ids in (["1,137", "137", "1,000,000"], [1137, 137, 10**6]))
    columns = Columns(categorical="id").fit(grouped)
    assert named(grouped, columns) == named(plain, columns)
    lists = {"id": ["1,137", "11,37", "1137"]}
    assert len({name for row in named(lists, Columns(categorical="id")) for name in row}) == 3


def test_objects_in_a_frame_have_the_keys_of_their_text(tmp_path):
    months = pd.Series(pd.PeriodIndex(["2024-01", None, "2024-03"], freq="M"))
    spans = pd.cut([1, 15, np.nan], [0, 10, 20])
    frame = pd.DataFrame({"month": months, "cut": spans, "span": pd.interval_range(0, 3)})
    frame.to_csv(tmp_path / "frame.csv", index=False)
    columns = Columns().fit(frame)
    assert named(frame, columns) == named(tmp_path / "frame.csv", columns)

    lists = {"a": [["x", "y"], []], "b": [["1", "y"], ["z"]], "c": [["x"], ["y"]], "d": ["x", "1"]}
    objects = {"a": [("x", "y"), ()], "b": [(1, "y"), {"z"}], "d": [b"x", 1]}
    objects["c"] = [frozenset("x"), frozenset("y")]
    columns = Columns().fit(lists)
    assert named(pd.DataFrame(objects), columns) == named(lists, columns)


def test_a_last_row_of_totals_is_a_bad_line(tmp_path):
    path, rows = tmp_path / "table.csv", "city,kind,total\nOslo,a,1.5\nLima,b,2\n"
    path.write_text(rows + "Total,,3.5\n\n")
    with pytest.raises(InputError, match="line 4: the last row looks like the totals"):
        named(path, Columns())
    for data in ("Total,a,1\n", "sum,,1\nsum,,2\n", "Totally,,1\n"):
        path.write_text(rows + data)
        assert len(named(path, Columns())) == 2 + data.count("\n")
