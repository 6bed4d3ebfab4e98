"""``predict`` for dicts gives what it gives for a file, to the last bit."""

import datetime as dt
import enum
import logging
import random
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from types import MappingProxyType

import numpy as np
import pandas as pd
import pytest
import served_tables as tables
from launcher import FIXTURES
from numpy.testing import assert_array_equal

import mpips
from mpips.errors import InputError

ROWS = tables.rows(150, seed=1)
MODELS = {
    "linear": {},
    "fm": {"kind": "fm", "loss": "squared"},
    "classes": {"kind": "fm", "loss": "softmax"},
    "crossed": {"loss": "poisson", "cross": ("age:city", "seen:zip", "height:flag")},
    "text": {"text": "city"},
    "deep": {"kind": "deep", "loss": "squared"},
}


def numbers(model, data):
    return model.predict(data, top=3)[1] if len(model.classes or ()) > 2 else model.predict(data)


@pytest.mark.parametrize("options", MODELS.values(), ids=MODELS)
def test_dicts_get_the_answers_of_a_file(options, tmp_path):
    model, file = tables.model(**options), tables.write(tmp_path / "rows.csv", ROWS)
    expected = numbers(model, file)
    sparse = [{name: it for name, it in reversed(row.items()) if it is not None} for row in ROWS]
    texts = [{name: tables.text_of(it) for name, it in row.items()} for row in ROWS]

    assert len(np.unique(expected)) >= len(ROWS)
    for rows in ROWS, sparse, tuple(texts):
        assert_array_equal(numbers(model, rows), expected)
    assert_array_equal(np.concatenate([numbers(model, row) for row in ROWS[:30]]), expected[:30])
    assert_array_equal(model.predict(ROWS), model.predict(file))
    assert model.predict([]).shape == (0,)


class City(enum.Enum):
    OSLO = "Oslo"


SPELLINGS = [
    ("age", "33", [33.0, np.int8(33), np.float32(33), np.float64(33), Decimal("33.0"), " 33 "]),
    ("age", "", [None, np.nan, np.float32("nan"), pd.NA, Decimal("NaN"), "NA", np.ma.masked]),
    ("age", "1", [True, np.True_]),
    ("height", "1.7", [np.float32(1.7), Decimal("1.70"), "170%"]),
    ("height", "inf", [np.inf, 10**30]),
    ("city", "Oslo", [" Oslo\u00a0", b"Oslo", np.str_("Oslo"), City.OSLO]),
    ("city", "São Paulo", ["Sa\u0303o\u00a0Paulo", "São Paulo".encode()]),
    ("city", "", [np.nan, pd.NaT, "null"]),
    ("zip", "01006", [1006, 1006.0, np.uint16(1006), Decimal(1006), "1006"]),
    ("price code", "0.50", [0.5, Decimal("0.5"), np.float32(0.5)]),
    ("flag", "True", [np.True_, 1, 1.0, "TRUE"]),
    ("visitor", "08000000-0000-0000-0000-000000000000", [(1 << 123).to_bytes(16)]),
    (
        "seen",
        "2024-02-01 23:00:00",
        [
            np.datetime64("2024-02-01T23"),
            pd.Timestamp("2024-02-01 23:00:00.000000001"),
            dt.datetime(2024, 2, 2, 1, tzinfo=dt.timezone(dt.timedelta(hours=2))),
        ],
    ),
    ("seen", "", [np.datetime64("NaT"), pd.NaT]),
    ("stay", "26:00:00", [np.timedelta64(26, "h"), pd.Timedelta(hours=26)]),
    ("stay", "08:30", [dt.time(8, 30)]),
    (
        "tags",
        "7;red",
        [(7, "red"), np.array(["7", "red"]), {"red", 7}, [7.0, None, "red"], "[7, red]"],
    ),
    ("tags", "7", [7, np.array([7])]),
    ("tags", "", [[], [None], np.nan]),
]


@pytest.mark.parametrize("name", ["linear", "crossed"])
def test_a_value_may_be_of_any_type(name, tmp_path):
    model = tables.model(**MODELS[name])
    written = [ROWS[0] | {column: text} for column, text, values in SPELLINGS for _ in values]
    given = [ROWS[0] | {column: it} for column, _, values in SPELLINGS for it in values]
    expected = model.predict(tables.write(tmp_path / "rows.csv", written))

    assert [row for row, it in zip(given, expected, strict=True) if model.predict(row) != it] == []
    assert_array_equal(model.predict(given), expected)


def test_one_text_has_the_words_of_a_column():
    model, draw = tables.model(**MODELS["text"]), random.Random(0)
    words = [*tables.CITIES, "OSLO", "st", "john's", "$", "NA", "\u00ad", ",", "\n", "東"]
    texts = [" ".join(draw.choices(words, k=draw.randint(0, 6))) for _ in range(60)]
    rows = [ROWS[0] | {"city": text} for text in [*texts, "oslo 7up " * 600, None, 7]]

    assert [model.predict(row) for row in rows] == list(model.predict(rows))
    with pytest.raises(InputError, match="is a list"):
        model.predict(ROWS[0] | {"city": ["Oslo"]})


def test_a_time_in_a_column_of_unix_times_is_read_as_in_a_frame():
    row = ROWS[0] | {"unix": dt.datetime(2023, 12, 1, 5)}
    frame = pd.DataFrame([{name: tables.text_of(it) for name, it in row.items()}])

    assert tables.model().predict(row) == tables.model().predict(frame.assign(unix=row["unix"]))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"age": "old"}, "row 2: 'old' in column 'age' is not a number"),
        ({"seen": 5}, "row 2: '5' in column 'seen' is not a date"),
        ({"shop": 3e17}, "in column 'shop' has lost digits"),
        ({"age": 3e17}, "in column 'age' has lost digits"),
        ({"tags": ["1.23457E+15"]}, "row 2: .* in column 'tags' has lost digits"),
        ({"city": ["Oslo"]}, "in column 'city' is a list; give one dict for each row"),
        ({"tags": [{}]}, "in column 'tags' is a dict"),
        ({"city": "\ud800"}, "surrogate"),
        ({"AGE": 30, "Age": 50}, "a dict has 2 columns named 'age'"),
        (7, "holds a int"),
    ],
)
def test_a_bad_value_is_refused_by_its_column(row, message):
    with pytest.raises(InputError, match=message):
        tables.model().predict([ROWS[0], row])


def test_keys_are_matched_as_a_header_is(caplog):
    model, row = tables.model(), {"age": 30, "price code": "0.50"}
    same = [{"AGE": 30, "price_code": "0.50"}, row | {"Age": 70, 5: 6}, OrderedDict(row)]

    with caplog.at_level(logging.WARNING, "mpips"):
        assert {*model.predict([*same, MappingProxyType(row), row])} == {model.predict(row)[0]}
        assert not caplog.messages
        assert model.predict({"heigth": 2, "age": 30}) == model.predict({"age": 30})
    assert caplog.messages == ["the model has no column 'heigth', and counts 'height' as empty"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"instances": ROWS}, "'instances' that are none of the model's columns"),
        (dict(enumerate(ROWS)), "none of the model's columns"),
        ({name: {0: it} for name, it in ROWS[0].items()}, "must give each column a list"),
    ],
)
def test_rows_within_a_dict_do_not_pass_for_one_empty_row(given, message):
    with pytest.raises(InputError, match=message):
        tables.model().predict(given)


def test_a_dict_of_columns_is_still_a_table():
    model = tables.model()
    columns = {name: [tables.text_of(row[name]) for row in ROWS] for name in ROWS[0]}

    assert_array_equal(model.predict(columns), model.predict(ROWS))
    assert model.predict({"tags": ["red", "blue"]}) == model.predict({"tags": "red;blue"})
    assert model.predict({}).shape == (1,)


@pytest.mark.parametrize("name", ["fm", "text", "deep"])
def test_threads_and_long_lists_get_the_same_answers(name):
    model = tables.model(**MODELS[name])
    expected = model.predict(ROWS)

    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(model.predict, [ROWS[i::8] for i in range(8)] * 4))
    for i, answer in enumerate(answers):
        assert_array_equal(answer, expected[i % 8 :: 8])
    assert_array_equal(model.predict(ROWS * 15), np.tile(expected, 15))


def test_a_model_of_0_2_0_takes_dicts():
    folder = FIXTURES / "columns-0.2.0"
    model = mpips.load(folder / "run")
    frame = pd.read_parquet(folder / "table.parquet")
    rows = [row | {"height": np.float32(row["height"])} for row in frame.to_dict("records")]
    texts = pd.read_csv(folder / "table.csv", dtype=str, keep_default_na=False).assign(waited="1")

    # The last bit of NumPy's exp depends on the processor, so only the file's answers are exact.
    stored = np.load(folder / "expected.npz")["predictions"]
    np.testing.assert_allclose(model.predict(rows), stored, rtol=1e-15)
    assert_array_equal(model.predict(rows), model.predict(folder / "table.parquet"))
    assert_array_equal(model.predict(texts.to_dict("records")), model.predict(texts))
    assert [model.predict(it) for it in texts.to_dict("records")] == list(model.predict(texts))
    assert [model.predict(row) for row in rows[:5]] == list(model.predict(rows[:5]))


def test_numbered_features_of_0_1_0_come_as_dicts_too():
    folder = FIXTURES / "linear-0.1.0"
    model, lines = mpips.load(folder / "ftrl"), (folder / "rows.svm").read_text().splitlines()
    entries = ((entry.split(":") for entry in line.split()[1:]) for line in lines)
    rows = [{int(key): float(value) for key, value in row} for row in entries]

    assert_array_equal(model.predict(rows), model.predict(folder / "rows.svm"))
    assert model.predict(rows[0]) == model.predict(rows)[0]
    for key in "age", 1.5:
        with pytest.raises(InputError, match="numbered"):
            model.predict({key: 3})


def test_ratings_come_as_dicts_too():
    rows = [{"user": f"u{i % 7}", "item": i % 5, "rating": i % 4 + 1} for i in range(35)]
    frame = pd.DataFrame(rows)
    model = mpips.train("mf", frame, epochs=1, quiet=True)

    assert_array_equal(model.predict(rows), model.predict(frame))
    assert model.predict({"user": "u1", "item": 1}) == model.predict(frame)[1]
