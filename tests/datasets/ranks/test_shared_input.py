"""Datasets in real jobs. Row i of every file has the single key i, so a table can count rows."""

import gzip
import os
import signal
import time
from functools import partial

import numpy as np
import pytest
from mpi4py import MPI
from subgroups import first_ranks

import mpips
from mpips import metrics
from mpips._datasets import layout
from mpips.data import Columns
from mpips.data.columns import sample
from mpips.data.files import finding
from mpips.data.tables import table as tables
from mpips.errors import InputError
from mpips.optim import SGD

WORLD = MPI.COMM_WORLD
pytestmark = pytest.mark.mpi(min_size=4)
MODELS = [mpips.ASP(), mpips.SSP(1), mpips.BSP(), mpips.SoftSync(2)]


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(layout, "STRIPED_CHUNK_BYTES", 2000)
    monkeypatch.setattr(layout, "STRIPES", 4)
    monkeypatch.setattr(layout, "SMALLEST_STRIPED_BYTES", 3000)


def write(path, rows):
    if WORLD.rank == 0:
        text = "".join(f"{row % 2} {row}:1\n" for row in range(rows)).encode()
        path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)
    WORLD.Barrier()
    return path


def counter(ps, name, model):
    return ps.table(name, optimizer=SGD(1.0), consistency=model)


def count(ps, table, batch):
    table.pull(batch.keys)
    table.push(batch.keys, -batch.values)
    ps.clock()


def counts(table, rows):
    return set(table.pull(np.arange(rows)).ravel().tolist()) if len(table) == rows else None


def interrupt():
    os.kill(os.getpid(), signal.SIGUSR1)


@pytest.mark.parametrize("servers", ["colocated", 1])
def test_uneven_shares_end_and_count_each_row_once(mpi_tmp_path, servers):
    sizes = {"one.svm": 1, "few.svm.gz": 29, "many.svm": 900}
    paths = {rows: write(mpi_tmp_path / name, rows) for name, rows in sizes.items()}

    def work(ps):
        found = []
        for number, model in enumerate(MODELS):
            for rows, path in paths.items():
                table = counter(ps, f"{number}-{rows}", model)
                data = ps.dataset(table.name, path, batch_size=1 + rows // 20)
                for epoch in range(2):
                    for batch in data.epoch(epoch):
                        count(ps, table, batch)
                found.append(counts(table, rows))
        return found

    assert mpips.run(work, servers=servers) in (None, [{2}] * 12)


@pytest.mark.parametrize(
    ("name", "model", "threads"),
    [
        ("a.svm", mpips.ASP(), 0),
        ("a.svm.gz", mpips.BSP(), 0),
        ("a.svm", mpips.SSP(1), 3),
        ("a.svm.gz", mpips.ASP(), 2),
    ],
)
def test_no_row_is_skipped_or_repeated_when_the_job_changes_size(
    mpi_tmp_path, name, model, threads
):
    path, rows, endings = write(mpi_tmp_path / name, 1500), 1500, []

    def work(ps, stop_after):
        table, first = counter(ps, "rows", model), ps.step
        data = ps.dataset("rows", path, batch_size=5 + ps.size)

        def epochs(thread):
            for epoch in range(3):
                for batch in data.epoch(epoch):
                    count(ps, table, batch)
                    if stop_after and ps.step >= first + stop_after:
                        interrupt()
                        time.sleep(0.02)

        ps.threads(epochs, threads) if threads else epochs(0)
        return counts(table, rows)

    for ranks, stop_after in ((3, 4), (4, 45 // max(1, threads)), (1, 9), (2, None)):
        with first_ranks(ranks) as comm:
            try:
                job = partial(work, stop_after=stop_after)
                result = comm and mpips.run(
                    job, servers="colocated", comm=comm, checkpoint_dir=mpi_tmp_path / "run"
                )
            except mpips.Preempted:
                result = "stopped"
            endings.append(result)
    assert WORLD.rank or endings == ["stopped"] * 3 + [{3}]


def test_a_synchronous_job_repeats_itself_whatever_the_timing(mpi_tmp_path):
    path = write(mpi_tmp_path / "a.svm", 700)

    def batches(slow_rank, folder, stop_at=None):
        seen = []

        def work(ps):
            table, data = counter(ps, "rows", mpips.BSP()), ps.dataset("rows", path, batch_size=20)
            for epoch in range(2):
                for batch in data.epoch(epoch):
                    seen.append((ps.step, batch.keys.tolist()))
                    time.sleep(0.002 * (ps.rank == slow_rank))
                    if ps.step == stop_at:
                        interrupt()
                    count(ps, table, batch)

        try:
            mpips.run(work, servers="colocated", checkpoint_dir=mpi_tmp_path / folder)
        except mpips.Preempted:
            return seen + batches(0, folder)
        return seen

    whole, resumed = batches(1, "whole"), batches(2, "resumed", stop_at=3)
    assert len(whole) > 10 and resumed == whole


def test_workers_that_return_or_break_leave_their_rows_to_the_others(mpi_tmp_path):
    path = write(mpi_tmp_path / "a.svm", 900)

    def work(ps):
        table, data = counter(ps, "rows", mpips.SSP(0)), ps.dataset("rows", path, batch_size=16)
        for epoch in range(2):
            for batch in data.epoch(epoch):
                count(ps, table, batch)
                if ps.rank == 0:
                    return {2}
                if ps.rank == 1 and epoch == 0:
                    break
        return counts(table, 900)

    assert mpips.run(work, servers="colocated") == {2}


def test_metrics_cover_all_workers():
    rng = np.random.default_rng(0)
    labels, scores = rng.integers(0, 2, 300), rng.integers(1, 10, 300) / 10
    measures = (metrics.auc, metrics.logloss, metrics.rmse)

    def work(ps):
        mine = slice(*[0, 0, 1, 100, 300][ps.rank :][:2])
        return [measure(labels[mine], scores[mine], ps=ps) for measure in measures]

    with first_ranks(4) as comm:
        found = mpips.run(work, servers="colocated", comm=comm) if comm else None
    assert not found or found == pytest.approx([measure(labels, scores) for measure in measures])


def test_one_worker_lists_the_files_and_each_is_examined_once(mpi_tmp_path, monkeypatch):
    for part in range(8):
        write(mpi_tmp_path / f"{part}.svm", 10)
    calls = []
    for name in ("_expand", "examine"):
        real = getattr(finding, name)
        monkeypatch.setattr(
            finding, name, lambda it, real=real, **more: calls.append(it) or real(it, **more)
        )

    def work(ps):
        data = ps.dataset("rows", mpi_tmp_path)
        rows = ps.allreduce(sum(map(len, data.epoch(0))))
        found = rows, ps.allreduce(len(calls)), ps.allreduce(len(calls), "max")
        with pytest.raises(ValueError, match="disagrees between workers: files"):
            ps.dataset("own", mpi_tmp_path / f"{ps.rank}.svm")
        with pytest.raises(InputError, match="does not exist"):
            ps.dataset("missing", mpi_tmp_path / "nothing")
        if ps.rank == 0:
            return found
        late = ps.dataset("late", mpi_tmp_path)  # after the first worker has returned
        assert ps.allreduce(sum(map(len, late.epoch(0)))) == 80
        return found

    assert mpips.run(work, servers="colocated") == (80, 9, 3)


def test_workers_fit_columns_together_and_name_their_keys(mpi_tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "_SMALLEST_SEGMENT_BYTES", 100)
    monkeypatch.setattr(sample, "_MOST_ROWS", 1024)
    path, out = mpi_tmp_path / "a.csv", mpi_tmp_path / "run"
    if WORLD.rank == 0:
        rows = (f'c{row % 7},"\nc0,x,1\n{row % 3}",{row * row}\n' for row in range(2000))
        path.write_text("label,note,size\n" + "".join(rows))
    WORLD.Barrier()

    def work(ps):
        table = counter(ps, "rows", mpips.ASP())
        data = ps.dataset("rows", path, format=Columns(label="label"))
        for batch in data.epoch(0):
            count(ps, table, batch.column("note"))
        return data.format

    columns = mpips.run(work, servers="colocated", checkpoint_dir=out)
    if WORLD.rank == 0:
        tables._surveys.clear()
        assert columns == Columns(label="label").fit(path)
        saved = mpips.load(out)
        keys, counts = map(np.concatenate, zip(*saved["rows"].scan(), strict=True))
        expected = {f"note=\nc0,x,1\n{value}": 667 - value // 2 for value in range(3)}
        assert dict(zip(saved.names(keys), counts.ravel(), strict=True)) == expected
