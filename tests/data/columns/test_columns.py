"""How the named columns of a table become labels, weights and keys."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from column_rows import named, whole

from mpips.data import Batch, Columns, hash_strings, read, split_words
from mpips.errors import InputError


@pytest.fixture
def frame():
    rng, rows = np.random.default_rng(0), 400
    return pd.DataFrame(
        {
            "bought": rng.choice(["yes", "no"], rows),
            "age": rng.integers(18, 90, rows),
            "spent": np.where(rng.random(rows) < 0.6, 0, rng.lognormal(5, 2, rows).round(2)),
            "rooms": np.where(rng.random(rows) < 0.2, np.nan, rng.integers(1, 6, rows)),
            "city": rng.choice(["Köln", 'the "Hub", MA', "two\nlines", None], rows),
            "member": rng.random(rows) < 0.5,
            "since": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, rows), "D"),
            "note": rng.choice(["Call me", "don't call", ""], rows),
            "share": rng.random(rows).round(2),
        }
    )


def test_every_way_to_store_a_table_gives_the_same_batch(tmp_path, frame):
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.to_csv(tmp_path / "numbered.csv.gz", lineterminator="\r\n")
    frame[frame.columns[::-1]].to_csv(tmp_path / "reversed.tsv", sep="\t", index=False)
    german = frame.to_csv(sep=";", decimal=",", date_format="%d.%m.%Y", index=False)
    (tmp_path / "german.csv").write_text("\ufeffSales 2024;;;;;;;;\n\n" + german + ";;;;;;;;\n")
    frame.astype({"city": "category"}).to_parquet(tmp_path / "a.parquet", row_group_size=70)
    (tmp_path / "parts").mkdir()
    frame[:150].to_parquet(tmp_path / "parts" / "0.parquet")
    frame[150:][frame.columns[::-1]].to_csv(tmp_path / "parts" / "1.csv", index=False)
    options = {"label": "bought", "weight": "share", "text": "note", "cross": "city:age"}
    expected = whole(frame, Columns(**options))
    assert expected.labels.tolist() == (frame.bought == "yes").tolist()
    assert expected.weights.tolist() == frame.share.astype(np.float32).tolist()
    for path in tmp_path.iterdir():
        batch = whole(path, Columns(**options))
        for part in ("labels", "weights", "offsets", "keys", "values"):
            assert np.array_equal(getattr(batch, part), getattr(expected, part)), (path.name, part)


def test_text_that_looks_the_same_is_one_value():
    cities = ["Köln, l'île", "Ko\u0308ln,\u00a0l\u2019île", "\uff2böln, l'île ", "", "KÖLN, L'ÎLE"]
    columns = Columns(label="y")
    batch = whole(pd.DataFrame({"y": ["é", "e\u0301", "é", "a", "a"], "city": cities}), columns)
    assert batch.keys[:3].tolist() == hash_strings([f"city={cities[0]}"] * 3).tolist()
    assert columns.classes == ("a", "é")
    assert "count as two values" in columns.report()[1][0]


def test_keys_are_the_hashes_of_documented_names():
    frame = pd.DataFrame(
        {
            "y": [0, 1],
            "job": [" nurse", None],
            "x": [0, 0.5],
            "n": [7, None],
            "say": ["Go go on", ""],
        }
    )
    first, second = named(frame, Columns(label="y", text="say", cross="job:x"))
    terms = {"say=go", "say=on", "say=go go", "say=go on"}
    assert set(first) == {"job=nurse", "x=(-inf, 0]", "n=7", "job=nurse & x=(-inf, 0]", *terms}
    assert set(second) == {"job=", "x=(0, inf)", "n=", "job= & x=(0, inf)"}
    assert np.linalg.norm([first[term] for term in terms]) == pytest.approx(3)


def test_bins_hold_their_numbers_and_set_a_spike_apart():
    rng = np.random.default_rng(0)
    amounts = np.where(rng.random(20000) < 0.6, 0, rng.lognormal(5, 2, 20000).round(2))
    frame = pd.DataFrame({"y": rng.integers(0, 2, 20000), "spent": amounts})
    rows = named(frame[:2000], Columns(label="y").fit(frame))
    for spent, row in zip(amounts, rows, strict=False):
        assert list(row) == ["spent=(-inf, 0]"] if spent == 0 else len(row) >= 2
        for name in row:
            low, high = map(float, name.removeprefix("spent=")[1:-1].split(","))
            assert low <= spent <= high
    assert len({next(iter(row)) for row in rows}) > 50


def test_with_few_rows_or_a_number_to_predict_the_value_counts_too(frame):
    for label in ("bought", "share"):
        columns = Columns(label=label)
        rows = named(frame[[label, "spent"]], columns)
        mean, deviation, low, high = columns.scales["spent"]
        expected = (frame.spent.clip(low, high) - mean) / deviation
        np.testing.assert_allclose([row["spent"] for row in rows], expected, rtol=1e-6)


def test_whole_numbers_give_their_own_key_and_bins_whatever_their_name(frame):
    table = pd.DataFrame({"y": frame.bought} | dict.fromkeys(["user_id", "a", "b", "c"], frame.age))
    table = table.assign(d=pd.Categorical(frame.age))
    columns = Columns(label="y", numeric="b", categorical="c", cross="a:c")
    names, age = named(table, columns)[0], frame.age[0]
    own = {name for name in names if name.endswith(f"={age}") and "[" not in name}
    assert own == {f"{it}={age}" for it in ("user_id", "a", "c", "d", f"a={age} & c")}
    assert {name.split("=")[0] for name in names if ", " in name} == {"user_id", "a", "b"}
    assert sum(" & " in name for name in names) == 2
    keys = whole(table, columns).column("user_id").keys
    assert keys.tolist() == hash_strings(f"user_id={age}" for age in frame.age).tolist()


def test_the_labels_show_whether_whole_numbers_are_mainly_ids_or_amounts():
    rng = np.random.default_rng(0)
    shop, age, other = rng.integers(0, 200, (3, 8000))
    label = rng.normal(size=200)[shop] + age / 60 + rng.normal(size=8000)
    table = pd.DataFrame({"y": label, "shop": shop, "age": age, "other": other})
    (row,) = named(table[:1], Columns(label="y").fit(table))
    damped = {name.split("=")[0] + " bin" * (", " in name) for name in row if row[name] == 0.25}
    assert damped == {"shop bin", "age"}


def test_numbers_come_raw_as_a_matrix(frame):
    columns = Columns(ignore="share", raw_numbers=True)
    batch = whole(frame, columns)
    assert columns.number_columns == ("age", "member", "rooms", "since", "spent")
    seconds = (frame.since - pd.Timestamp(0)).dt.total_seconds()
    expected = frame.assign(since=seconds)[list(columns.number_columns)].to_numpy(float)
    np.testing.assert_array_equal(batch.numbers, expected)
    rows, places, values = batch.entries()
    assert len(rows) == np.count_nonzero(~np.isnan(expected))
    assert values[:, 0].tolist() == expected[rows, places].tolist()
    assert columns.unused == ("share",)


def test_a_batch_is_cut_and_joined_whole(frame):
    options = {"weight": "share", "text": "note", "keep": "city", "raw_numbers": True}
    batch = whole(frame, Columns(label="bought", **options))
    taken, joined = batch.take(np.array([5, 6, 1])), Batch.concatenate([batch[5:7], batch[1:2]])
    for part in ("labels", "weights", "offsets", "keys", "values", "numbers", "fields"):
        np.testing.assert_array_equal(getattr(taken, part), getattr(joined, part))
    assert taken.kept["city"].to_pylist() == joined.kept["city"].to_pylist()
    assert {batch.columns[field] for field in batch.fields} == {*frame} - {"bought", "share"}


def test_the_first_data_decides_for_all_later_data(frame):
    columns = Columns(label="bought")
    expected = whole(frame, columns)[:5]
    later = frame[:5].assign(extra=1).rename(columns={"age": "Age"})
    assert whole(later, columns).keys.tolist() == expected.keys.tolist()
    saved = Columns.from_json(columns.to_json())
    assert saved == columns
    batch = whole(later.drop(columns="bought"), saved.for_prediction(keep="extra,city"))
    assert batch.keys.tolist() == expected.keys.tolist()
    assert batch.kept["extra"].to_pylist() == [1] * 5


def test_each_column_comes_apart_for_embeddings(frame):
    batch = whole(frame, Columns(label="bought", categorical="age", text="note"))
    assert batch.column("age").keys.tolist() == hash_strings(f"age={n}" for n in frame.age).tolist()
    assert len(batch.column("spent").keys) == len(frame)
    assert np.diff(batch.column("note").offsets).tolist() == (3 * (frame.note != "")).tolist()


def test_the_report_warns_of_ids_and_of_copies_of_the_label(frame):
    assert Columns(label="bought").fit(frame).report()[1] == ()
    frame = frame.assign(row=range(len(frame)), paid=(frame.bought == "yes") * 2)
    lines, warnings = Columns(label="bought", ignore="note").fit(frame).report()
    assert all(any(repr(name) in line for line in lines) for name in frame)
    assert "'row' looks like an id" in warnings[0]
    users = frame[["bought"]].assign(user_id=[f"u{row % 390}" for row in range(len(frame))])
    assert Columns(label="bought").fit(users).report()[1] == ()
    assert "'paid' looks like a copy of the label" in warnings[1]


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({"label": "bougth"}, {}, "did you mean 'bought'"),
        ({"label": "bought", "text": "bought"}, {}, "both as label and as text"),
        ({"numeric": "age", "categorical": "age"}, {}, "both as categorical and as numeric"),
        ({"same_ids": "age"}, {}, "--same-ids 'age' needs different columns"),
        ({"list": "note", "cross": "note:age"}, {}, "given as list, so --cross cannot use it"),
        ({"label": "bought"}, {"age": "old"}, "line 9: 'old' in column 'age' is not a number"),
        ({"label": "bought"}, {"bought": ""}, "line 9: the label in column 'bought' is missing"),
        ({"weight": "share"}, {"share": -1}, "line 9: the weight '-1' is negative"),
    ],
)
def test_mistakes_are_named(tmp_path, frame, options, change, message):
    frame = frame.drop(columns="city").astype(object)
    frame.loc[7, list(change)] = list(change.values())
    frame.to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(InputError, match=message):
        whole(tmp_path / "a.csv", Columns(**options))
    if change:
        reader = read(tmp_path / "a.csv", format=Columns(**options), skip_bad_lines=True)
        assert (sum(map(len, reader)), reader.skipped_lines) == (len(frame) - 1, 1)


@pytest.mark.parametrize(
    ("rows", "message"),
    [("a,kg\nb,1.5\n", "line 2: 'kg' in column"), ("a,1\nb,2\nTotal,3\n", "line 4: .* totals")],
)
def test_rows_of_units_or_totals_get_no_prediction(tmp_path, rows, message):
    columns = Columns(label="y").fit({"y": [0, 1], "name": ["a", "b"], "mass": [1.5, 2]})
    (tmp_path / "new.csv").write_text("name,mass\n" + rows)
    with pytest.raises(InputError, match=message):
        whole(tmp_path / "new.csv", columns.for_prediction())


@pytest.mark.parametrize("kind", [np.array, scipy.sparse.coo_matrix])
def test_a_matrix_is_read_as_numbered_features(kind):
    batch = whole((kind([[0, 2.5, 1], [0, 0, 0], [3, 0, 0]]), ["b", "a", "b"]))
    assert (batch.labels.tolist(), batch.offsets.tolist()) == ([1, 0, 1], [0, 2, 2, 3])
    assert (batch.keys.tolist(), batch.values.tolist()) == ([1, 2, 0], [2.5, 1, 3])
    assert [it.tolist() for it in batch.entries()] == [[0, 0, 2], [1, 2, 0], [[2.5], [1], [3]]]


def test_words_are_found_in_any_script():
    texts = {
        "Don\u2019t STOP, 'now'!": ["don't", "stop", "now"],
        "": [],
        "Straße cafe\u0301 €5": ["strasse", "café", "€", "5"],
        "Привет, हिन्दी": ["привет", "हिन्दी"],
        "東京に go": ["東", "京", "に", "go"],
        "\u0301Rock''n'roll' $$9": ["rock", "n'roll", "$", "$", "9"],
        "PLAIN, it's": ["plain", "it's"],
        "😀\u20dd😀a": ["😀\u20dd", "😀", "a"],
    }
    offsets, words = split_words(list(texts))
    assert [it.tolist() for it in np.split(words.to_pylist(), offsets[1:-1])] == [*texts.values()]
