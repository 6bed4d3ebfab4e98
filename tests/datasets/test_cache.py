"""Parsed rows that wait in a file for later epochs."""

import errno
import os
import re
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from simulated_workers import Job

from mpips._datasets import cache_file, chunks, layout
from mpips.data import Columns

ROWS = 3000


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The temporary folder. It counts as a disk, and every chunk is due to go there."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(cache_file, "_is_disk", lambda device: True)
    monkeypatch.setattr(chunks, "RESIDENT_BYTES", 0)
    for name in "STRIPED_CHUNK_BYTES", "SMALLEST_STRIPED_BYTES", "TABLE_CHUNK_BYTES":
        monkeypatch.setattr(layout, name, 10_000)
    return tmp_path


def write_rows(folder, kind):
    if kind == "columns":
        rows = (f"{n % 2},{1 + n % 3},c{n % 7},{n / 8},a{n % 5} b{n % 3},{n}" for n in range(ROWS))
        text = "\n".join(["y,w,c,x,t,id", *rows])
        format = Columns("y", "w", text=["t"], keep=["id"], raw_numbers=True)
    else:
        rows = (f"1 {n}:{n % 3 + 1}" + f" {2**40 + n}:1 # é" * (n % 2) for n in range(ROWS))
        text, format = "\n".join(rows), kind
    (path := folder / "rows.txt").write_text(text + "\n")
    return path, format


def contents(batch):
    if isinstance(batch, list):
        return batch
    arrays = batch.labels, batch.offsets, batch.keys, batch.values, batch.weights, batch.numbers
    return [np.asarray(each).tolist() for each in arrays], batch.kept and batch.kept.to_pydict()


def two_epochs(path, format, **options):
    batches = []

    def work(worker):
        for epoch in range(2):
            batches.extend(map(contents, worker.data.epoch(epoch)))

    cache = Job(path, 1, format=format, **options).run(work).workers[0].data._rows._loader._cache
    return batches, cache


@pytest.mark.parametrize("kind", ["libsvm", "lines", "columns"])
def test_rows_from_the_file_equal_those_parsed_anew(folder, kind):
    path, format = write_rows(folder, kind)
    batches, cache = two_epochs(path, format)
    assert batches == two_epochs(path, format, cache=False)[0]
    assert len(cache._kept) > 2 and all(span for _, span in cache._kept.values())
    assert list(folder.iterdir()) == [path]


@pytest.mark.parametrize("trouble", ["full", "filling", "short", "failing", "slow", "missing"])
def test_rows_stay_in_memory_if_the_disk_does_not_take_them(folder, monkeypatch, trouble):
    path, format = write_rows(folder, "columns")
    expected, whole = two_epochs(path, format)
    write, usage, calls = os.pwrite, shutil.disk_usage(folder), iter(range(10**6))

    def failing(*arguments):
        if next(calls) % 3 == 2:
            raise OSError(errno.EDQUOT, "over the quota")
        return write(*arguments)

    def free(step, start):
        return lambda _: usage._replace(free=start - step * next(calls))

    monkeypatch.setattr(
        *{
            "full": (shutil, "disk_usage", free(0, 0)),
            "filling": (shutil, "disk_usage", free(10**7, 10**9)),
            "short": (os, "pwrite", lambda file, content, at: write(file, content[:-1], at)),
            "failing": (os, "pwrite", failing),
            "slow": (cache_file, "perf_counter", lambda: 1000.0 * next(calls)),
            "missing": (tempfile, "tempdir", str(folder / "missing")),
        }[trouble]
    )
    batches, cache = two_epochs(path, format)
    assert batches == expected and cache._kept.keys() == whole._kept.keys()
    assert cache._file is None or cache._file.used < whole._file.used


def test_a_tmpfs_is_no_disk(monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "/dev/shm")
    with pytest.raises(OSError, match="no local disk"):
        cache_file.CacheFile(1000)


def test_a_worker_holds_only_the_chunk_that_it_reads(folder):
    def parse():
        (chunk := chunks.Chunk()).append(["x" * (4 << 20)])
        return chunk

    cache = chunks.ChunkCache(1 << 30)
    for key in 2 * list(range(8)):
        assert len(cache.get(key, parse).lines[0]) == 4 << 20
    maps = Path("/proc/self/smaps").read_text()
    (kilobytes,) = re.findall(rf"{re.escape(str(folder))}/.*?\nRss:\s*(\d+)", maps, re.DOTALL)
    assert 4 << 10 <= int(kilobytes) <= 9 << 10
