"""Tables and subsets, shared out among workers."""

import gzip
import random

import numpy as np
import pandas as pd
import pytest
from simulated_workers import Job, epochs

from mpips._datasets import layout
from mpips.data import Columns, _sources, hash_strings, read
from mpips.data.files import blocks
from mpips.data.tables import delimited, table
from mpips.errors import CheckpointError

ROWS = 300
KEYS = hash_strings(f"row={row}" for row in range(ROWS)).tolist()


def columns():
    return Columns(label="label", categorical="row", ignore="note")


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(layout, "TABLE_CHUNK_BYTES", 1000)
    monkeypatch.setattr(layout, "STRIPES", 4)
    monkeypatch.setattr(delimited, "_LARGE_BLOCK_BYTES", 700)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 700)


@pytest.fixture
def stored(tmp_path):
    """One table, sorted by its label, whose quoted cells hold lines that look like rows."""
    notes = random.Random(0).choices(["", "a", '\n1,7,"x"\n', "\n0,8,b\n" * 4, '"'], k=ROWS)
    frame = pd.DataFrame({"label": np.arange(ROWS) * 2 // ROWS, "row": range(ROWS), "note": notes})
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.to_csv(tmp_path / "a.csv.gz", index=False)
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=70)
    return [tmp_path / "a.csv", tmp_path / "a.csv.gz", tmp_path / "a.parquet", frame]


def keys_of(data, **options):
    return [key for batch in read(data, **options) for key in batch.keys.tolist()]


@pytest.mark.parametrize("workers", [1, 3])
def test_a_table_gives_the_same_batches_however_it_is_stored(stored, workers):
    options = {"ordered": True, "batch_size": 30}
    jobs = [Job(data, workers, format=columns(), **options).run(epochs(1)) for data in stored]
    assert sorted(jobs[0].rows()) == sorted(KEYS)
    assert all(job.rows() == jobs[0].rows() for job in jobs)
    assert 5 < len(set(jobs[0].rows()[:30]) & set(KEYS[: ROWS // 2])) < 25


def test_a_small_table_is_dealt_out(stored, monkeypatch):
    monkeypatch.setattr(layout, "TABLE_CHUNK_BYTES", 1 << 20)
    job = Job(stored[1], 3, format=columns(), ordered=True).run(epochs(1))
    assert sorted(job.rows()) == sorted(KEYS)
    assert [len(worker.rows()) for worker in job.workers] == [ROWS // 3] * 3


def test_a_table_resumes_on_other_workers_and_only_with_the_same_columns(stored):
    for data in stored:
        first = Job(data, 3, format=columns(), batch_size=7).run(epochs(1, stop_after=4))
        rest = Job(data, 2, format=columns(), batch_size=7, saved=first.saved).run(epochs(1))
        assert sorted(first.rows() + rest.rows()) == sorted(KEYS)
    with pytest.raises(CheckpointError, match="other Columns"):
        Job(data, 2, format=Columns(label="label"), saved=first.saved)
    with pytest.raises(CheckpointError, match="other content"):
        Job(data.replace({"row": {5: 6}}), 2, format=columns(), saved=first.saved)


@pytest.mark.parametrize("segment", [97, 401, 1500])
def test_a_split_inside_a_quoted_cell_changes_nothing(stored, monkeypatch, segment):
    monkeypatch.setattr(table, "_segment_bytes", lambda total, workers: segment)
    fitted = columns().fit(stored[0])
    assert fitted.rows == ROWS
    shares = [keys_of(stored[0], format=fitted, part=(index, 7)) for index in range(7)]
    assert [key for share in shares for key in share] == KEYS


def test_a_subset_of_a_table_is_the_same_rows_however_it_is_stored(stored):
    held = keys_of(stored[0], format=columns(), subset=(0, 0.2))
    assert 40 < len(held) < 80
    for data in stored:
        rest = Job(data, 2, format=columns(), subset=(0.2, 1)).run(epochs(1)).rows()
        assert sorted(held + rest) == sorted(KEYS)


@pytest.mark.parametrize("name", ["small.svm", "large.svm", "a.svm.gz"])
def test_a_subset_of_lines_is_the_same_for_any_workers(tmp_path, monkeypatch, name):
    if name == "large.svm":
        monkeypatch.setattr(layout, "SMALLEST_STRIPED_BYTES", 300)
        monkeypatch.setattr(_sources, "SMALL_INPUT_BYTES", 300)
    ends = random.Random(0).choices(["\n", "\r\n", "\n\n", "\r"], k=ROWS)
    text = "".join(f"1 {row}:1{end}" for row, end in enumerate(ends)).encode()
    (path := tmp_path / name).write_bytes(gzip.compress(text) if "gz" in name else text)
    held = keys_of(path, subset=(0, 0.2))
    assert 40 < len(held) < 80
    shares = [keys_of(path, subset=(0, 0.2), part=(index, 5)) for index in range(5)]
    assert [key for share in shares for key in share] == held
    for workers in (1, 3):
        rest = Job(path, workers, subset=(0.2, 1)).run(epochs(1)).rows()
        assert sorted(held + rest) == list(range(ROWS))
