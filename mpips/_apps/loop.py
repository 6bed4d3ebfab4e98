"""The training loop that every application shares."""

from __future__ import annotations

import json
import logging
import time
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

import mpips
from mpips._apps import records
from mpips._apps.application import Application, Metrics
from mpips._apps.job import Job
from mpips._apps.position import Position
from mpips._apps.saved import run_record
from mpips._apps.summary import summarize
from mpips.errors import CheckpointError, InputError

log = logging.getLogger("mpips")


class Progress(Protocol):
    """Shows worker 0's view of the run."""

    def step(self, position: Position, workers: int, fraction: float | None) -> None: ...
    def epoch(self, record: Metrics, last: bool) -> None: ...


def finished_summary(job: Job, start: Position) -> Metrics | None:
    """Return the summary in ``job.out`` if this very run has nothing left to do. Needs no MPI."""
    path = job.out / records.SUMMARY
    if not path.exists():
        return None
    try:
        record = run_record(mpips.load(job.out).states[0], job.out)
    except CheckpointError:
        return None  # mpips.run says what is wrong, or falls back to an older checkpoint
    if start.continued(record, job.out).finished(job.epochs) and record["test"] == start.test:
        return json.loads(path.read_text())
    return None


def train(
    job: Job, kind: type[Application], settings: Any, start: Position, progress: Progress
) -> Metrics | None:
    """Train to the end, resuming if need be; worker 0 returns the summary. Collective."""
    summary = mpips.run(
        partial(_work, job=job, kind=kind, settings=settings, position=start, progress=progress),
        servers=job.servers,
        server_memory=job.server_memory,
        seed=job.seed,
        checkpoint_dir=job.out,
        checkpoint_every=job.checkpoint_every,
        keep_checkpoints=job.keep_checkpoints,
        time_limit=job.time_limit,
    )
    # Written only now, so that a summary always has its model beside it.
    if summary is not None:
        records.write_summary(job.out, summary)
    return summary


def _work(
    ps: mpips.Worker,
    job: Job,
    kind: type[Application],
    settings: Any,
    position: Position,
    progress: Progress,
) -> Metrics | None:
    start = time.monotonic()
    position.start_timer()
    if ps.restored:
        position = _resumed(ps, job, kind, position)
    ps.state["run"] = position
    app = ps.state["app"] = kind(ps, job, settings)
    if ps.rank == 0:
        records.rewind(job.out, position.epochs_done)
    _log_ranges(ps, app.tables[0])
    if job.init_from and not ps.restored:
        _warm_start(app, job.init_from)
    setup_seconds = time.monotonic() - start

    if position.finished(job.epochs) and position.last_metrics:
        # Only the test data can be new.
        position.last_metrics |= records.plain(app.test_scores())
    while not position.finished(job.epochs):
        _run_epoch(app, position, progress)
    return summarize(app, position, setup_seconds)


def _resumed(ps: mpips.Worker, job: Job, kind: type[Application], start: Position) -> Position:
    position = start.continued(run_record(ps.restored[0], job.out), job.out)
    if kind.resumes_mid_epoch:
        # Each old worker's sums go to exactly one new worker.
        for old in range(ps.rank, len(ps.restored), ps.size):
            record = ps.restored[old]["run"]
            position.epoch_rows += record["epoch_rows"]
            position.epoch_loss += record["epoch_loss"]
            position.epoch_skipped += record["epoch_skipped"]
    return position


def _warm_start(app: Application, directory: Path) -> None:
    saved = mpips.load(directory)
    app.warm_start(saved)
    app.ps.barrier()
    if app.ps.rank == 0:
        log.info("starting from the model in %s", directory)


def _run_epoch(app: Application, position: Position, progress: Progress) -> None:
    ps, job, epoch = app.ps, app.job, position.epochs_done
    shows_progress = ps.rank == 0
    skipped_before = position.epoch_skipped
    for rows, loss in app.steps(epoch):
        position.epoch_rows += int(rows)
        position.epoch_loss += float(loss)
        position.epoch_skipped = skipped_before + app.skipped_lines()
        ps.clock()
        if shows_progress:
            progress.step(position, ps.size, app.dataset and app.dataset.progress)
    position.epoch_skipped = skipped_before + app.skipped_lines()
    ps.barrier()
    sums = np.array([position.epoch_rows, position.epoch_loss, position.epoch_skipped])
    total_rows, total_loss, skipped = ps.allreduce(sums)
    if not total_rows:
        raise InputError(f"there is nothing to train on in {job.data}")
    metrics = records.plain(app.end_epoch(epoch, int(total_rows), float(total_loss)))
    converged = job.tol is not None and app.converged(position.last_metrics, metrics, job.tol)

    # No checkpoint can fall between these lines, so every saved position is a whole one.
    position.epochs_done += 1
    position.rows_done += int(total_rows)
    position.skipped_lines = int(skipped)
    position.clear_epoch()
    position.last_metrics, position.converged = metrics, bool(converged)
    if shows_progress:
        record = {
            "epoch": position.epochs_done,
            "rows_seen": position.rows_done,
            "seconds": position.elapsed(),
            **metrics,
        }
        records.append_metrics(job.out, record)
        progress.epoch(record, position.finished(job.epochs))


def _log_ranges(ps: mpips.Worker, table: mpips.Table) -> None:
    if ps.rank == 0:
        for server, keys in enumerate(table.ranges()):
            log.info("server %d holds [%d, %d) of %s", server, keys.begin, keys.end, table.name)
