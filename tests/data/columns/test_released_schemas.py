"""A schema that 0.2.0 saved gives the very same keys, for every kind of column."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from column_rows import named, whole

import mpips
from mpips.data import Columns

SAVED = Path(__file__).parents[2] / "fixtures" / "columns-0.2.0"
SCHEMAS = json.loads((SAVED / "schemas.json").read_text())


@pytest.mark.parametrize("case", SCHEMAS)
def test_batches_and_checksums_are_unchanged(case):
    columns = Columns.from_json(Columns.from_json(SCHEMAS[case]["columns"]).to_json())
    assert columns._digest() == SCHEMAS[case]["digest"]
    batch = whole(SAVED / case.split()[0], columns)
    with np.load(SAVED / "expected.npz") as expected:
        for part in ("labels", "offsets", "keys", "values"):
            np.testing.assert_array_equal(getattr(batch, part), expected[f"{case} {part}"])


def test_a_model_predicts_as_it_did():
    model, path = mpips.load(SAVED / "run"), SAVED / "table.parquet"
    with np.load(SAVED / "expected.npz") as expected:
        for data in (path, pd.read_parquet(path, dtype_backend="pyarrow")):
            np.testing.assert_allclose(model.predict(data), expected["predictions"], rtol=1e-12)


def test_it_grows_and_keeps_its_old_keys():
    old = Columns.from_json(SCHEMAS["table.csv bought"]["columns"])
    frame = pd.read_csv(SAVED / "table.csv", dtype=str, keep_default_na=False)
    frame = frame.assign(constant=frame.index % 2, empty=frame.index / 7, added="x")
    before, after = set(named(frame, old)[1]), set(named(frame, old.grow(frame))[1])
    assert {name.split("=")[0] for name in before - after} == {"constant", "empty"}
    assert {"constant=1", "added=x"} < after
