"""A model gives the same predictions for the same values, whatever holds them."""

import datetime
import decimal
import uuid

import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pytest
from pyarrow import csv, parquet

import mpips

ROWS = 300
START = datetime.datetime(2025, 1, 1)
WORDS = ["red", "K\u00f6ln", "a, b", 'the "Hub"', "two\nlines", "\u6771\u4eac", "x1"]
# For each column: its value given a number from 0 to 29, and the types that can store it.
KINDS = {
    "flag": (lambda n: n % 2 == 0, [pa.bool_(), pa.int8(), pa.float64()]),
    "count": (lambda n: n * n - 50, [pa.int64(), pa.int16(), pa.float32(), pa.string()]),
    "long": (lambda n: 2**62 + 7919 * n, [pa.int64(), pa.uint64(), pa.string()]),
    "padded": (lambda n: f"{37 * n:05}", [pa.string(), pa.large_string()]),
    "float": (lambda n: round(0.37 * n - 3, 2), [pa.float64(), pa.float32()]),
    "price": (lambda n: decimal.Decimal(n * 35).scaleb(-2), [pa.decimal128(9, 4), pa.string()]),
    "word": (lambda n: WORDS[n % 7], [pa.string(), pa.dictionary(pa.int32(), pa.string())]),
    "uuid": (lambda n: uuid.UUID(int=n << 90).bytes, [pa.binary(16)]),
    "time": (
        lambda n: START + datetime.timedelta(hours=37 * n),
        [*map(pa.timestamp, ["ms", "ns"])],
    ),
    "date": (lambda n: START.date() + datetime.timedelta(9 * n), [pa.date32(), pa.timestamp("us")]),
    "slot": (lambda n: datetime.time(n % 24, n), [pa.time32("ms"), pa.time64("ns")]),
    "wait": (lambda n: datetime.timedelta(minutes=97 * n), [*map(pa.duration, ["s", "ns"])]),
    "seen": (
        lambda n: [n, n // 2, 99][: n % 4],
        [pa.list_(pa.int32()), pa.large_list(pa.string())],
    ),
    "note": (lambda n: f"call {WORDS[n % 7]} at {n}", [pa.string()]),
}


def random_values(rng):
    """Return columns of Python values with gaps, and a label that depends on all of them."""
    picks = {name: rng.integers(0, 30, ROWS).tolist() for name in KINDS}
    margins = sum(rng.normal(size=30)[numbers] for numbers in picks.values())
    values = {"y": (margins > 0).tolist()}
    for name, numbers in picks.items():
        gaps = rng.random(ROWS) < rng.choice([0, 0.2])
        values[name] = [
            None if gap else KINDS[name][0](n) for n, gap in zip(numbers, gaps, strict=True)
        ]
    return values


def stored(values, rng):
    """Return the columns in a random order, each with one of its types."""
    columns = {"y": pa.array(values["y"]).cast([pa.bool_(), pa.int64()][rng.integers(2)])}
    for name in rng.permutation(list(KINDS)).tolist():
        types = KINDS[name][1]
        kind, array = types[rng.integers(len(types))], pa.array(values[name])
        columns[name] = (
            array.dictionary_encode() if pa.types.is_dictionary(kind) else array.cast(kind)
        )
    return pa.table(columns)


def containers(values, rng, folder):
    texts = {
        "uuid": [it and str(uuid.UUID(bytes=it)) for it in values["uuid"]],
        "seen": ["|".join(map(str, it or [])) for it in values["seen"]],
        "wait": [None if it is None else str(it) for it in values["wait"]],
    }
    csv.write_csv(stored(values, rng).drop_columns(list(texts)), folder / "typed.csv")
    as_text = pd.read_csv(folder / "typed.csv", dtype=str).assign(**texts)
    as_text.to_csv(folder / "arrow.tsv.gz", sep="\t", index=False, na_rep="NA")
    objects = pd.DataFrame(values, dtype=object).assign(uuid=texts["uuid"])
    objects.assign(wait=pd.to_timedelta(values["wait"])).to_csv(folder / "pandas.csv")
    parquet.write_table(stored(values, rng), folder / "one.parquet", row_group_size=70)
    (folder / "parts").mkdir()
    for part in range(3):
        parquet.write_table(stored(values, rng).slice(100 * part, 100), folder / f"parts/{part}")
    # pandas turns padded codes into numbers, and any whole numbers with gaps into floats.
    read_back = pd.read_csv(folder / "pandas.csv", dtype={"long": "Int64"})
    read_back.to_csv(folder / "twice.csv", index=False)
    return {
        **{name: folder / name for name in ("arrow.tsv.gz", "pandas.csv", "twice.csv")},
        **{name: folder / name for name in ("one.parquet", "parts")},
        "arrow": stored(values, rng),
        "pandas": stored(values, rng).to_pandas(integer_object_nulls=True),
        "polars": polars.from_arrow(stored(values, rng).drop_columns("uuid")).with_columns(
            uuid=polars.Series(texts["uuid"], dtype=polars.Categorical)
        ),
        "dict": values | {"uuid": texts["uuid"]},
        "read back": read_back,
    }


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(n, marks=pytest.mark.slow) for n in range(3, 10))]
)
def test_a_model_predicts_the_same_from_every_container(tmp_path, seed):
    rng = np.random.default_rng(seed)
    tables = containers(random_values(rng), rng, tmp_path)
    scalars = [name for name in KINDS if name not in ("seen", "note")]
    categorical = rng.choice(scalars, rng.integers(0, 7), replace=False).tolist()
    cross = [rng.choice(scalars, 2, replace=False).tolist()]
    options = {"text": "note", "list": "seen", "categorical": categorical, "cross": cross}
    trained_on = list(tables)[7 * seed % len(tables)]
    model = mpips.train("linear", tables[trained_on], label="y", epochs=3, quiet=True, **options)
    expected = model.predict(tables[trained_on])
    for name, table in tables.items():
        np.testing.assert_allclose(model.predict(table), expected, atol=1e-6, err_msg=name)
        assert model.evaluate(table)["auc"] > 0.8, name
