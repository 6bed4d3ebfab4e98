"""Datasets and the work pool, with threads for workers so that many cases run quickly."""

import gzip
import random
import time

import numpy as np
import pytest
from simulated_workers import Job, Stopped, epochs

from mpips._datasets import layout
from mpips._datasets.spans import CHUNK
from mpips._datasets.work_pool import WorkPool
from mpips._transport.messages import TakePiece
from mpips.data import _sources, read
from mpips.data.files import blocks, checksums
from mpips.errors import CheckpointError, InputError


def write(path, rows, positives=0):
    text = "".join(f"{int(row < positives)} {row}:1\n" for row in rows).encode()
    path.write_bytes(gzip.compress(text, 1) if path.suffix == ".gz" else text)
    return path


@pytest.fixture
def small_chunks(monkeypatch):
    """Makes a few thousand rows behave as many gigabytes do."""
    monkeypatch.setattr(layout, "STRIPED_CHUNK_BYTES", 900)
    monkeypatch.setattr(layout, "STRIPES", 4)
    monkeypatch.setattr(layout, "SEQUENTIAL_CHUNK_BYTES", 1500)
    monkeypatch.setattr(layout, "SMALLEST_STRIPED_BYTES", 300)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 256)


def random_files(folder, rng):
    total = 0
    for index in range(rng.choice([1, 1, 2, 6])):
        size = rng.choice([0, 1, 7, 150, 900])
        write(folder / f"{index}.svm{rng.choice(['', '.gz'])}", range(total, total + size))
        total += size
    return total


@pytest.mark.parametrize("seed", range(60))
def test_each_row_comes_once_across_stops_and_other_counts(tmp_path, small_chunks, seed):
    rng = random.Random(seed)
    total, shuffle = random_files(tmp_path, rng), rng.random() < 0.8
    saved, seen = None, [[], []]
    for stop_after in (rng.randrange(9), rng.randrange(20), None, None):
        job = Job(
            tmp_path,
            rng.randint(1, 5),
            ordered=rng.random() < 0.4,
            saved=saved,
            budget=rng.choice([0, 3000, 1 << 30]),
            batch_size=rng.choice([3, 16, 100]),
            shuffle=shuffle,
        ).run(epochs(2, stop_after, rng.choice([Stopped, None]), peeks=seed % 2))
        saved = job.saved
        for epoch in range(2):
            seen[epoch] += job.rows(epoch)
    assert sorted(seen[0]) == sorted(seen[1]) == list(range(total))
    assert job.rows(0) == job.rows(1) == []
    assert (saved["finished"], saved["unfinished"]) == ([0, 1], [])


@pytest.mark.parametrize("seed", range(20))
def test_an_ordered_job_resumes_with_identical_batches(tmp_path, small_chunks, seed):
    rng = random.Random(seed)
    random_files(tmp_path, rng)
    options = {"workers": rng.randint(1, 4), "ordered": True, "batch_size": 16}
    whole = Job(tmp_path, **options).run(epochs(3))
    first = Job(tmp_path, **options).run(epochs(3, rng.randrange(30), peeks=seed % 2))
    second = Job(tmp_path, saved=first.saved, budget=0, **options).run(epochs(3))
    for expected, before, after in zip(whole.workers, first.workers, second.workers, strict=True):
        assert before.batches + after.batches == expected.batches


@pytest.mark.parametrize("name", ["sorted.svm", "sorted.svm.gz"])
@pytest.mark.parametrize("rows", [2000, 150_000])
@pytest.mark.parametrize("workers", [1, 3, 4])
def test_one_sorted_file_gives_mixed_batches_and_fair_shares(tmp_path, name, rows, workers):
    path = write(tmp_path / name, range(rows), positives=rows // 2)
    job = Job(path, workers, batch_size=rows // 20).run(epochs(2))
    for worker in job.workers:
        assert len(worker.rows()) > rows / workers / 3
        for _, batch in worker.batches:
            assert len(batch) < 50 or 0.25 < np.mean(np.array(batch) < rows // 2) < 0.75
    assert job.rows(0) != job.rows(1)


def test_alternating_labels_do_not_line_up_with_workers(tmp_path):
    job = Job(write(tmp_path / "a.svm.gz", range(2000)), 2, ordered=True).run(epochs(1))
    assert 0.4 < np.mean(np.array(job.workers[0].rows()) % 2) < 0.6


@pytest.mark.parametrize("name", ["a.svm", "a.svm.gz"])
@pytest.mark.parametrize("rows", [160, 3000])
def test_a_slow_worker_is_relieved(tmp_path, small_chunks, name, rows):
    def work(worker):
        for batch in worker.data.epoch(0):
            worker.train(0, batch)
            while worker.rank == 0 and not worker.job.waiting:
                time.sleep(0.001)

    job = Job(write(tmp_path / name, range(rows)), 2, batch_size=4).run(work)
    assert sorted(job.rows()) == list(range(rows))
    assert len(job.workers[0].rows()) < 0.3 * rows


@pytest.mark.parametrize("ordered", [False, True])
def test_the_share_of_a_worker_that_never_reads_goes_to_the_others(tmp_path, ordered):
    job = Job(write(tmp_path / "a.svm", range(500)), 3, ordered=ordered, batch_size=200)
    job.run(lambda worker: worker.rank == 1 or epochs(2)(worker))
    assert sorted(job.rows(0)) == sorted(job.rows(1)) == list(range(500))


@pytest.mark.parametrize("breakers", [{0}, {0, 1, 2}])
def test_breaking_out_of_an_epoch_neither_hangs_nor_revives_it(tmp_path, breakers):
    def work(worker):
        for epoch in range(2):
            for batch in worker.data.epoch(epoch):
                worker.train(epoch, batch)
                if epoch == 0 and worker.rank in breakers:
                    break

    job = Job(write(tmp_path / "a.svm", range(600)), 3, batch_size=10).run(work)
    assert len(job.rows(0)) == len(set(job.rows(0))) == (30 if len(breakers) == 3 else 600)
    assert sorted(job.rows(1)) == list(range(600))
    assert job.saved["finished"] == [0, 1]


def test_the_same_epoch_continues_after_a_break(tmp_path):
    def work(worker):
        if worker.rank == 0:
            worker.train(0, next(worker.data.epoch(0)))
        epochs(1)(worker)

    job = Job(write(tmp_path / "a.svm", range(100)), 2, batch_size=10).run(work)
    assert sorted(job.rows()) == list(range(100))


def test_without_clocks_batches_are_consumed_at_the_closing_barrier(tmp_path):
    path = write(tmp_path / "a.svm", range(100))

    def work(worker):
        list(worker.data.epoch(0))
        next(worker.data.epoch(1))

    saved = Job(path, 2, batch_size=10).run(work).saved
    job = Job(path, 1, saved=saved).run(epochs(2))
    assert (job.rows(0), sorted(job.rows(1))) == ([], list(range(100)))


def test_unshuffled_rows_reach_one_worker_in_file_order(tmp_path, small_chunks):
    for index, name in enumerate(["a.svm", "b.svm.gz", "c.svm", "d.svm"]):
        write(tmp_path / name, range(400 * index, 400 * (index + 1)))
    job = Job(tmp_path, 1, shuffle=False, batch_size=64).run(epochs(1))
    assert job.rows() == list(range(1600))
    assert {len(batch) for _, batch in job.workers[0].batches} == {64}


@pytest.mark.parametrize(("options", "parses_again"), [({}, False), ({"budget": 2000}, True)])
def test_later_epochs_reuse_what_fits_the_budget(
    tmp_path, small_chunks, monkeypatch, options, parses_again
):
    parse, calls, counts = _sources.ByteSource.parse, [], []
    monkeypatch.setattr(_sources.ByteSource, "parse", lambda *args: calls.append(1) or parse(*args))

    def work(worker):
        for epoch in range(2):
            list(worker.data.epoch(epoch))
            counts.append(len(calls) - sum(counts))

    Job(write(tmp_path / "a.svm", range(500)), 1, **options).run(work)
    assert counts[0] > counts[1] and bool(counts[1]) == parses_again


@pytest.mark.parametrize("name", ["a.svm", "a.svm.gz"])
def test_progress_rises_to_one(tmp_path, small_chunks, name):
    shown = []

    def work(worker):
        shown.extend(worker.data.progress for _ in worker.data.epoch(0))

    Job(write(tmp_path / name, range(2000)), 1, batch_size=20).run(work)
    assert shown == sorted(shown) and shown[0] < 0.1 and shown[-1] > 0.95


@pytest.mark.parametrize("name", ["a.svm", "a.svm.gz"])
def test_a_bad_line_is_named_or_counted_once(tmp_path, small_chunks, name):
    path = tmp_path / name
    text = b"".join(b"1 %d:1\n" % row if row != 700 else b"1 x\n" for row in range(900))
    path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)
    with pytest.raises(InputError, match=f"{name}, line 701: 'x'"):
        Job(path, 3).run(epochs(1))
    job = Job(path, 3, batch_size=5, skip_bad_lines=True).run(epochs(2, peeks=True))
    assert len(job.rows(1)) == 899
    assert sum(worker.data.skipped_lines for worker in job.workers) == 1


def test_other_input_is_refused_but_moved_input_is_not(tmp_path):
    path = write(tmp_path / "a.svm", range(100))
    saved = Job(path, 1, batch_size=10).run(epochs(1, 3)).saved
    moved = path.rename(tmp_path / "b.svm")
    assert len(Job(moved, 1, saved=saved).run(epochs(1)).rows()) == 70
    with pytest.raises(CheckpointError, match="shuffle=True"):
        Job(moved, 1, saved=saved, shuffle=False)
    with pytest.raises(CheckpointError, match=r"a\.svm has changed \(other content"):
        Job(write(path, range(100), positives=1), 1, saved=saved)
    with pytest.raises(CheckpointError, match=r"1 files .* 2 now \(b\.svm"):
        Job(tmp_path, 1, saved=saved)


def test_any_edit_of_a_large_file_is_refused_but_a_copy_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr(checksums, "_FINGERPRINT_BYTES", 64)
    monkeypatch.setattr(checksums, "_SAMPLE_BYTES", 16)
    monkeypatch.setattr(checksums, "_SEGMENT_BYTES", 100)
    saved = Job(write(tmp_path / "a.svm", range(100), 50), 1, batch_size=10).run(epochs(1, 3)).saved
    copy = write(tmp_path / "copy.svm", range(100), 50)
    assert len(Job(copy, 1, saved=saved).run(epochs(1)).rows()) == 70
    with pytest.raises(CheckpointError, match="other content"):
        Job(write(tmp_path / "edited.svm", range(100), 51), 1, saved=saved)
    del saved["input"]["checksums"], saved["input"]["subset"]  # as the first release saved it
    assert len(Job(copy, 1, saved=saved).run(epochs(1)).rows()) == 70


def test_a_file_edited_during_the_job_is_an_error(tmp_path):
    job = Job(write(tmp_path / "a.svm", range(100)), 1)
    write(tmp_path / "a.svm", range(101))
    with pytest.raises(InputError, match="changed from"):
        job.run(epochs(1))


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("rows", [600, 4000])
@pytest.mark.parametrize("names", [["a.gz"], ["a.gz", "b.gz"], ["a", "b.gz"]])
def test_long_sorted_compressed_input_is_mixed(tmp_path, small_chunks, names, rows, workers):
    for name, share in zip(names, np.array_split(range(rows), len(names)), strict=True):
        write(tmp_path / name, share, positives=rows // 2)
    job = Job(tmp_path, workers, batch_size=60, ordered=True).run(epochs(1))
    assert sorted(job.rows()) == list(range(rows))
    for _, batch in (it for worker in job.workers for it in worker.batches):
        assert len(batch) < 60 or 0.2 < np.mean(np.array(batch) < rows // 2) < 0.8
    held = [key for batch in read(tmp_path, subset=(0, 0.3)) for key in batch.keys.tolist()]
    first = Job(tmp_path, workers, batch_size=20, subset=(0.3, 1)).run(epochs(1, 3))
    rest = Job(tmp_path, 2, saved=first.saved, subset=(0.3, 1)).run(epochs(1))
    assert sorted(held + first.rows() + rest.rows()) == list(range(rows))


def test_other_compressed_input_is_spared_the_pass_that_mixing_needs(tmp_path, small_chunks):
    path = tmp_path / "a.svm.gz"
    for labels in ([1] * 900, random.Random(0).choices([0, 1], k=900)):
        path.write_bytes(gzip.compress("".join(f"{label} 7:1\n" for label in labels).encode()))
        assert "text_sizes" not in Job(path, 1).description


def test_a_slow_worker_among_many_is_found_by_thieves():
    workers = 100
    description = {"files": [["a.svm", workers << 26, "plain", 0]], "shuffle": True}
    pool, taken = WorkPool("rows", description, workers, 0, None), [0] * workers
    for worker in [*range(70), *range(71, workers), 70]:
        while piece := pool.answer(TakePiece("rows", worker, 0, 0, True, None)):
            taken[worker] += piece.span.end - piece.span.begin
    assert (sum(taken), taken[70]) == (8 * workers * CHUNK, CHUNK)
