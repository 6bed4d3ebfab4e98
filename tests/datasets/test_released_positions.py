"""Positions that 0.2.0 saved lead to the very batches that it went on to give."""

import json
import zlib
from pathlib import Path

import pandas as pd
import pytest
from simulated_workers import Job, epochs

from mpips._datasets import layout
from mpips.data import Columns, _sources
from mpips.data.files import blocks

FOLDER = Path(__file__).parents[1] / "fixtures" / "datasets-0.2.0"


@pytest.fixture(autouse=True)
def sizes_they_were_saved_with(monkeypatch):
    sizes = {"STRIPED_CHUNK": 900, "SEQUENTIAL_CHUNK": 1500, "TABLE_CHUNK": 1000}
    for name, size in {**sizes, "SMALLEST_STRIPED": 300}.items():
        monkeypatch.setattr(layout, f"{name}_BYTES", size)
    monkeypatch.setattr(layout, "STRIPES", 4)
    monkeypatch.setattr(_sources, "SMALL_INPUT_BYTES", 300)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 256)


@pytest.mark.parametrize("case", json.loads((FOLDER / "stopped.json").read_text()))
def test_a_stopped_job_goes_on_as_it_would_have(case):
    data, format = FOLDER / case["name"], case["format"]
    if case["name"] == "frame":
        frame = pd.read_csv(FOLDER / "ratings.csv")
        data = frame.assign(new=frame.rating > 2, kind=frame.item.astype("category"))
    format = Columns.from_json(format) if isinstance(format, dict) else format
    options = {"format": format, "subset": (0.1, 1), "ordered": True, "batch_size": 20}
    job = Job(data, 2, saved=case["saved"], **options).run(epochs(2))
    assert zlib.crc32(repr([worker.batches for worker in job.workers]).encode()) == case["checksum"]
