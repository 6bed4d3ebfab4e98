"""The training loop that every model shares."""

from __future__ import annotations

import time
from contextlib import closing
from dataclasses import astuple
from typing import Any

import numpy as np
from numpy.typing import NDArray

import mpips
from mpips.errors import InputError
from mpips.training import _reports as reports
from mpips.training._model import Metrics, Model
from mpips.training._plan import Plan
from mpips.training._progress import log_epoch, showing_progress
from mpips.training._record import Record
from mpips.training._setup import set_up, start
from mpips.training._stored import open_run
from mpips.training._stragglers import Stragglers
from mpips.training._summary import summarize
from mpips.training._validation import BEST_TAG, LEAST_GAIN, Validation


def train(ps: mpips.Worker, plan: Plan, record: Record) -> Metrics | None:
    """Train from ``record``, or from where the job resumes. Worker 0 returns the summary."""
    began = time.monotonic()
    with ps.unsaved():
        model = set_up(ps, plan, record)
    run, record = model.run, model.run._record
    if ps.rank == 0:
        reports.rewind(run.folder, record.epochs_done)
        for table in run._sparse_tables()[:1]:
            for at, keys in enumerate(table.ranges()):
                run.log.info("server %d holds [%d, %d) of %s", at, keys.begin, keys.end, table.name)
    stragglers, setup_seconds = Stragglers(ps), time.monotonic() - began
    while not record.finished(plan):
        if record.validation and record.search_epochs and not record.validation.restarted:
            _start_again(model, record.validation)
        _end_epoch(model, *_take_steps(model, stragglers))
        if record.epochs_done.bit_count() == 1:  # early, and then seldom
            stragglers.ranks()
    return summarize(model, setup_seconds, stragglers.ranks())


def _start_again(model: Model, validation: Validation) -> None:
    run, best, folder = model.run, validation.best_epoch, model.settings.init_from
    run.log.info("epoch %d was the best; starting again, for that many on all rows", best)
    with run.ps.unsaved():
        model.reset()
        start(model, folder and open_run(folder, run._plan.kind))
    validation.restarted, run._record.watched = True, None


def _take_steps(model: Model, stragglers: Stragglers) -> tuple[int, float, NDArray[Any]]:
    """Return an epoch's rows, summed loss and ``RowCounts``, over all workers."""
    run, ps, record = model.run, model.run.ps, model.run._record
    passed_over, skipped = record.epoch_passed_over, record.epoch_skipped

    def count() -> int:
        counts = (run._dataset or run.training.last).counts
        record.epoch_passed_over = passed_over + counts.passed_over
        record.epoch_skipped = skipped + counts.skipped
        return record.epoch_rows if run._dataset else counts.read

    steps = model.steps(record.epochs_done - record.search_epochs)
    with closing(showing_progress(run, steps)) as steps:
        for rows, loss in steps:
            record.epoch_rows += int(rows)
            record.epoch_loss += float(loss)
            stragglers.rows += int(rows)
            count()
            ps.clock()
    counts = count(), record.epoch_passed_over, record.epoch_skipped
    ps.barrier()
    sums = ps.allreduce(np.array([record.epoch_rows, record.epoch_loss, *counts]))
    if not sums[0]:
        advice = "; lower --valid-share" if run.given.valid_share else ""
        raise InputError(f"there is nothing to train on in {run.data}{advice}")
    return int(sums[0]), float(sums[1]), sums[2:].astype(np.int64)


def _end_epoch(model: Model, rows: int, loss: float, counts: Any) -> None:
    """Score the epoch, record it, report it, and save it if it is the best."""
    run, ps, record = model.run, model.run.ps, model.run._record
    validation, searching = record.validation, record.searching
    epoch = record.epochs_done - record.search_epochs
    is_judged = validation and (searching or epoch + 1 == validation.best_epoch)
    with ps.unsaved():  # so that no resumed job ends this epoch a second time
        metrics = model.end_epoch(epoch, rows, loss)
        valid = reports.plain(model.evaluate(run.valid, ps)) if is_judged else {}
        if valid and model.criterion not in valid:
            raise InputError(f"the model's `criterion` must be one of: {', '.join(valid)}")
        if searching:
            metrics["valid"] = valid
        if searching and searching.share:
            aside = ps.allreduce(np.array(astuple(run.valid.last.counts)))
            # Rows are drawn by identity only once they are read, so both sides meet every bad one.
            counts += aside * ([1, 0, 0] if getattr(run.valid.format, "by_identity", False) else 1)
        if run.test and model.tests_epoch:
            metrics["test"] = model.evaluate(run.test, ps)
    metrics = reports.plain(metrics)

    # No checkpoint can fall between these lines, so every saved record is a whole one.
    record.epochs_done += 1
    record.rows_done += rows
    record.counts = counts.tolist()
    record.begin_sums()
    record.converged, record.last_metrics = _has_converged(model, metrics), metrics
    is_best = validation and valid and _is_best(model, validation, valid[model.criterion])
    if is_best and searching:
        with ps.unsaved():
            searching.best_report = metrics | reports.plain(model.summary())
    if ps.rank == 0:
        line: Metrics = {"epoch": record.epochs_done, "rows_seen": record.rows_done}
        line |= {"seconds": record.elapsed(), **reports.reported(metrics)}
        reports.append_metrics(run.folder, line)
        log_epoch(run, line)
    if searching and searching.refits and searching.best_epoch and record.finished(run._plan):
        searching.search_epochs, record.converged = record.epochs_done, False
        run.training, run._dataset = run.data, None
    if is_best:
        ps.checkpoint(BEST_TAG)


def _has_converged(model: Model, metrics: Metrics) -> bool:
    record, tol = model.run._record, model.settings.tol
    if "converged" in metrics:
        return bool(metrics.pop("converged"))
    before, now = record.watched, next(iter(metrics.values()), None)
    if not isinstance(now, float):
        return False
    record.watched = now
    return tol is not None and before is not None and abs(before - now) <= tol * abs(before)


def _is_best(model: Model, validation: Validation, score: float | None) -> bool:
    """Note the model's held-out ``score``, and return whether it is the one to keep."""
    run, best = model.run, validation.best_epoch
    gain = 0 if score is None else (score - validation.best_score) * (1 if model.maximizes else -1)
    if not run._record.searching:
        # It has been trained on these rows. If it is worse even there, it is worse.
        validation.refit_was_worse = score is None or gain < 0
        if validation.refit_was_worse:
            run.log.info("the second start ended worse; keeping epoch %d", best)
        return not validation.refit_was_worse
    if validation.automatic and score is not None:
        validation.first_score = first = validation.first_score or score
        run.choose(min_gain=max(model.settings.min_gain or 0, LEAST_GAIN * abs(first)))
    validation.follow(model.settings)
    if score is None or (best and gain <= validation.min_gain):
        return False
    validation.best_epoch, validation.best_score = run._record.epochs_done, score
    return True
