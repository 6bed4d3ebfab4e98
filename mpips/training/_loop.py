"""The training loop that every application shares."""

from __future__ import annotations

import logging
import time
from dataclasses import replace
from typing import Any

import numpy as np

import mpips
from mpips._answers.model import load
from mpips._answers.saved import is_run, run_record
from mpips.errors import InputError
from mpips.training import _inputs as inputs
from mpips.training import _records as records
from mpips.training._application import Metrics
from mpips.training._options import Plan
from mpips.training._position import Position, differences
from mpips.training._progress import Progress
from mpips.training._summary import summarize
from mpips.training._validation import BEST_TAG, Validation

log = logging.getLogger("mpips")


class Loop:
    """One worker's part in a run, from ``start`` or from the checkpoint that the job resumed."""

    def __init__(self, ps: mpips.Worker, plan: Plan, start: Position, progress: Progress) -> None:
        began = time.monotonic()
        start.start_timer()
        self._ps, self._plan, self._progress = ps, plan, progress
        self._position = position = self._resumed(start) if ps.restored else start
        job = inputs.with_listed_files(ps, plan.job)
        inputs.check_content(ps, job, position)
        job = inputs.settle_columns(ps, job, position)
        if not ps.restored:
            position.validation = inputs.settle_validation(ps, job, plan.kind, position.validation)
        epochs = position.last_epoch(plan)
        test = job.test.cached() if epochs > 1 else job.test
        self._job = job = replace(job, epochs=epochs, test=test)

        ps.state["run"] = position
        self._app = ps.state["app"] = plan.kind(ps, job, plan.settings)
        self._open_data()
        if ps.rank == 0:
            records.rewind(job.out, position.epochs_done)
            self._log_ranges(self._app.tables[0])
        if ps.continued and ps.rank == 0:
            for override in job.overrides:
                log.warning("%s in %s", override, job.continue_from)
        if not ps.restored:
            self._warm_start()
            if (validation := position.validation) and validation.automatic:
                validation.least_gain = self._app.least_gain(validation.rows)
                validation.foresees = self._app.gains_dwindle and not job.patience
        self._setup_seconds = time.monotonic() - began

    def run(self) -> Metrics | None:
        """Train to the end; worker 0 returns the summary. Collective."""
        position = self._position
        while not position.finished(self._plan):
            validation = position.validation
            if validation and validation.search_epochs and not validation.restarted:
                self._restart(validation)
            self._run_epoch()
        return summarize(self._app, position, self._setup_seconds)

    def _resumed(self, start: Position) -> Position:
        ps = self._ps
        position = start.resumed(run_record(ps.restored[0], self._plan.job.out), self._plan)
        if self._plan.kind.resumes_mid_epoch:
            # Each old worker's sums go to exactly one new worker.
            for old in range(ps.rank, len(ps.restored), ps.size):
                record = ps.restored[old]["run"]
                position.epoch_rows += record["epoch_rows"]
                position.epoch_loss += record["epoch_loss"]
                position.epoch_skipped += record["epoch_skipped"]
        return position

    def _open_data(self) -> None:
        app, job, searching = self._app, self._job, self._position.searching
        name, rows, valid = "train", job.data, job.valid
        if searching and searching.share:
            name, (valid, rows) = "train-without-valid", job.data.split(searching.share)
        self._valid = valid.cached()
        if app.batch_size:
            app.dataset = rows.dataset(self._ps, name, app.batch_size, cache=job.epochs > 1)

    def _warm_start(self) -> None:
        if directory := self._job.init_from:
            self._app.warm_start(old := load(directory))
            self._ps.barrier()
            if self._ps.rank == 0:
                log.info("starting from the model in %s", directory)
                self._warn_of_other_settings(old.states[0])
        if path := self._job.init_vectors:
            self._app.start_from_vectors(path)

    def _warn_of_other_settings(self, old: dict[str, Any]) -> None:
        validation = self._position.validation
        if is_run(old) and not (validation and validation.search_epochs):
            before, now = dict(old["run"]["settings"]), dict(self._position.settings)
            for name in ("max_rows", "expire_after", "consistency"):
                before[name] = old["run"].get("options", {}).get(name)
                now[name] = self._position.options[name]
            for change in differences(before, now):
                log.warning(
                    "%s was trained with %s; --init-from takes only its model, and "
                    "--continue-from its settings too",
                    self._job.init_from,
                    change,
                )

    def _restart(self, validation: Validation) -> None:
        """Begin the refit. A job that resumes from within this does all of it again."""
        if self._ps.rank == 0:
            best = validation.best_epoch
            log.info("epoch %d was the best; starting again, for that many on all rows", best)
        self._app.restart()
        self._warm_start()
        validation.restarted = True

    def _run_epoch(self) -> None:
        ps, job, app, position = self._ps, self._job, self._app, self._position
        validation, searching = position.validation, position.searching
        epoch = position.epochs_done - (validation.search_epochs if validation else 0)
        rows, loss, skipped = self._take_steps(epoch)
        metrics = app.end_epoch(epoch, rows, loss)
        if searching:
            metrics["valid"] = app.score(self._valid)
        if job.test and app.is_tested(epoch):
            metrics["test"] = app.score(job.test)
        metrics = records.plain(metrics)
        previous = position.last_metrics if epoch else None
        converged = job.tol is not None and app.converged(previous, metrics, job.tol)

        # No checkpoint can fall between these lines, so every saved position is a whole one.
        position.epochs_done += 1
        position.rows_done += rows
        position.skipped_lines = skipped
        position.clear_epoch()
        position.last_metrics, position.converged = metrics, bool(converged)
        is_best = self._judge_epoch(metrics)
        if ps.rank == 0:
            self._record_epoch(metrics)
        if searching and searching.refits and position.finished(self._plan):
            searching.search_epochs, position.converged = position.epochs_done, False
            self._open_data()
        if is_best:
            ps.checkpoint(BEST_TAG)

    def _take_steps(self, epoch: int) -> tuple[int, float, int]:
        """Return the epoch's rows, summed loss and skipped lines, over all workers."""
        ps, app, position = self._ps, self._app, self._position
        skipped_before = position.epoch_skipped
        for rows, loss in app.steps(epoch):
            position.epoch_rows += int(rows)
            position.epoch_loss += float(loss)
            position.epoch_skipped = skipped_before + app.skipped_lines()
            ps.clock()
            if ps.rank == 0:
                self._progress.step(position, ps.size, app.dataset and app.dataset.progress)
        position.epoch_skipped = skipped_before + app.skipped_lines()
        ps.barrier()
        sums = np.array([position.epoch_rows, position.epoch_loss, position.epoch_skipped])
        total_rows, total_loss, skipped = ps.allreduce(sums)
        if not total_rows:
            advice = "; lower --valid-share" if self._job.valid_share else ""
            raise InputError(f"there is nothing to train on in {self._job.data}{advice}")
        return int(total_rows), float(total_loss), int(skipped)

    def _judge_epoch(self, metrics: Metrics) -> bool:
        """Return whether the model of the epoch that has just ended is the one to keep."""
        position, validation = self._position, self._position.validation
        if validation is None:
            return False
        if not position.searching:
            return position.epochs_done == validation.refit_end
        score = metrics["valid"][self._app.criterion]
        if not validation.observe(position.epochs_done, score, self._app.maximizes):
            return False
        validation.best_report = metrics | records.plain(self._app.summary())
        return True

    def _record_epoch(self, metrics: Metrics) -> None:
        position = self._position
        record = {
            "epoch": position.epochs_done,
            "rows_seen": position.rows_done,
            "seconds": position.elapsed(),
            **records.reported(metrics),
        }
        records.append_metrics(self._job.out, record)
        self._progress.epoch(position, record)

    def _log_ranges(self, table: mpips.Table) -> None:
        for server, keys in enumerate(table.ranges()):
            log.info("server %d holds [%d, %d) of %s", server, keys.begin, keys.end, table.name)
