"""The training loop that every model shares."""

from __future__ import annotations

import logging
import time
from dataclasses import astuple
from typing import Any

import numpy as np
from numpy.typing import NDArray

import mpips
from mpips.errors import InputError
from mpips.training import _reports as reports
from mpips.training._model import Metrics
from mpips.training._plan import Plan
from mpips.training._progress import Progress
from mpips.training._record import Record
from mpips.training._setup import set_up, start
from mpips.training._stored import open_run
from mpips.training._stragglers import Stragglers
from mpips.training._summary import summarize
from mpips.training._validation import BEST_TAG, Validation

log = logging.getLogger("mpips")


class Loop:
    """One worker's part in a run, from ``record`` or from the checkpoint that the job resumed."""

    def __init__(self, ps: mpips.Worker, plan: Plan, record: Record, progress: Progress) -> None:
        began = time.monotonic()
        record.start_timer()
        self._ps, self._plan, self._progress = ps, plan, progress
        with ps.unsaved():
            self._model = set_up(ps, plan, record)
        self._run, self._record = self._model.run, self._model.run._record
        if ps.rank == 0:
            reports.rewind(self._run.folder, self._record.epochs_done)
            self._log_ranges()
        self._stragglers = Stragglers(ps)
        self._setup_seconds = time.monotonic() - began

    def run(self) -> Metrics | None:
        """Train to the end; worker 0 returns the summary. Collective."""
        record = self._record
        while not record.finished(self._plan):
            validation = record.validation
            if validation and validation.search_epochs and not validation.restarted:
                self._start_again(validation)
            self._run_epoch(record.epochs_done - record.search_epochs)
            if record.epochs_done.bit_count() == 1:  # early, and then seldom
                self._stragglers.ranks()
        ranks = self._stragglers.ranks()
        summary = summarize(self._model, self._plan, record, self._setup_seconds)
        return summary and summary | {"ranks": ranks}

    def _start_again(self, validation: Validation) -> None:
        if self._ps.rank == 0:
            best = validation.best_epoch
            log.info("epoch %d was the best; starting again, for that many on all rows", best)
        folder = self._plan.settings.init_from
        with self._ps.unsaved():
            self._model.reset()
            start(self._model, folder and open_run(folder, self._plan.kind)[1])
        validation.restarted, self._record.watched = True, None

    def _run_epoch(self, epoch: int) -> None:
        ps, run, model, record = self._ps, self._run, self._model, self._record
        validation, searching = record.validation, record.searching
        rows, loss, counts = self._take_steps(epoch)
        ends_refit = validation and not searching and epoch + 1 == validation.best_epoch
        with ps.unsaved():  # so that no resumed job ends this epoch a second time
            metrics = model.end_epoch(epoch, rows, loss)
            valid = reports.plain(model.evaluate(run.valid, ps)) if searching or ends_refit else {}
            if searching:
                metrics["valid"] = valid
                counts += self._count_rows_set_aside() if searching.share else 0
            if run.test and model.tests_epoch:
                metrics["test"] = model.evaluate(run.test, ps)
        metrics = reports.plain(metrics)

        # No checkpoint can fall between these lines, so every saved record is a whole one.
        record.epochs_done += 1
        record.rows_done += rows
        record.counts = counts.tolist()
        record.clear_epoch()
        record.converged, record.last_metrics = self._has_converged(metrics), metrics
        is_best = bool(valid) and self._judge(metrics, valid[model.criterion])
        if ps.rank == 0:
            self._report(metrics)
        if searching and searching.refits and searching.best_epoch and record.finished(self._plan):
            searching.search_epochs, record.converged = record.epochs_done, False
            run.training, run._dataset = run.data, None
        if is_best:
            ps.checkpoint(BEST_TAG)

    def _take_steps(self, epoch: int) -> tuple[int, float, NDArray[Any]]:
        """Return the epoch's rows, summed loss and ``RowCounts``, over all workers."""
        ps, run, record = self._ps, self._run, self._record
        passed_over, skipped = record.epoch_passed_over, record.epoch_skipped

        def count() -> int:
            counts = (run._dataset or run.training).counts
            record.epoch_passed_over = passed_over + counts.passed_over
            record.epoch_skipped = skipped + counts.skipped
            return record.epoch_rows if run._dataset else counts.read

        for rows, loss in self._model.steps(epoch):
            record.epoch_rows += int(rows)
            record.epoch_loss += float(loss)
            self._stragglers.rows += int(rows)
            count()
            ps.clock()
            if ps.rank == 0:
                self._progress.step(record, ps.size, getattr(run._dataset, "progress", None))
        counts = count(), record.epoch_passed_over, record.epoch_skipped
        ps.barrier()
        sums = ps.allreduce(np.array([record.epoch_rows, record.epoch_loss, *counts]))
        if not sums[0]:
            advice = "; lower --valid-share" if run.given.valid_share else ""
            raise InputError(f"there is nothing to train on in {run.data}{advice}")
        return int(sums[0]), float(sums[1]), sums[2:].astype(np.int64)

    def _count_rows_set_aside(self) -> NDArray[Any]:
        valid = self._run.valid
        counts = self._ps.allreduce(np.array(astuple(valid.counts)))
        # Rows are drawn by identity only once they are read, so both sides meet every bad one.
        return counts * [1, 0, 0] if getattr(valid.format, "by_identity", False) else counts

    def _has_converged(self, metrics: Metrics) -> bool:
        record, tol = self._record, self._model.settings.tol
        if "converged" in metrics:
            return bool(metrics.pop("converged"))
        before, now = record.watched, next(iter(metrics.values()), None)
        if not isinstance(now, float):
            return False
        record.watched = now
        return tol is not None and before is not None and abs(before - now) <= tol * abs(before)

    def _judge(self, metrics: Metrics, score: float | None) -> bool:
        """Return whether the model with this held-out ``score`` is the one to keep."""
        model, record, validation = self._model, self._record, self._record.validation
        assert validation is not None
        if not record.searching:
            # It has been trained on these rows. If it is worse even there, it is worse.
            is_worse = score is None or validation.gain(score, model.maximizes) < 0
            validation.refit_was_worse = is_worse
            if is_worse and self._ps.rank == 0:
                log.info("the second start ended worse; keeping epoch %d", validation.best_epoch)
            return not is_worse
        if validation.automatic and score is not None:
            validation.first_score = validation.first_score or score
            least = max(model.settings.min_gain or 0, validation.default_min_gain)
            self._run.choose(min_gain=least)
        validation.follow(model.settings)
        if not validation.observe(record.epochs_done, score, model.maximizes):
            return False
        with self._ps.unsaved():
            validation.best_report = metrics | reports.plain(model.summary())
        return True

    def _report(self, metrics: Metrics) -> None:
        record = self._record
        line = {
            "epoch": record.epochs_done,
            "rows_seen": record.rows_done,
            "seconds": record.elapsed(),
            **reports.reported(metrics),
        }
        reports.append_metrics(self._run.folder, line)
        self._progress.epoch(record, line)

    def _log_ranges(self) -> None:
        for table in self._run._sparse_tables()[:1]:
            for server, keys in enumerate(table.ranges()):
                log.info("server %d holds [%d, %d) of %s", server, keys.begin, keys.end, table.name)
