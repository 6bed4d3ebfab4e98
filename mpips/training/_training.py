"""A training run from its plan to its summary, for the command line and for Python alike."""

from __future__ import annotations

import logging
from contextlib import closing
from pathlib import Path

import mpips
from mpips._answers.model import load
from mpips._answers.saved import chosen_tag, run_record
from mpips._checkpoint import Snapshot
from mpips._checkpoint import load as load_newest
from mpips._checkpoint.lineage import require_continued
from mpips._files import RunFiles
from mpips._launcher import start_mpi
from mpips._signals import StopSignals
from mpips.errors import CheckpointError, InputError, Preempted
from mpips.training import _inputs as inputs
from mpips.training import _ranks as ranks
from mpips.training import _records as records
from mpips.training._application import Metrics
from mpips.training._formats import training_format
from mpips.training._loop import Loop
from mpips.training._options import Plan
from mpips.training._position import Position
from mpips.training._progress import Progress

log = logging.getLogger("mpips")


def run_training(plan: Plan) -> tuple[Metrics | None, bool]:
    """Train to the end, resuming if need be. Collective.

    Return the summary on one rank, and whether the run had been finished before.
    """
    with StopSignals():
        start_mpi()
        return _run_training(plan)


def _run_training(plan: Plan) -> tuple[Metrics | None, bool]:
    job = plan.job
    start, summary = ranks.on_first(lambda: _prepare(plan))
    if summary is not None:
        return summary if ranks.is_first() else None, True
    old = job.continue_from and ranks.on_first(lambda: _checkpoint_to_continue(plan))
    try:
        with closing(Progress(plan)) as progress:
            summary = mpips.run(
                lambda ps: Loop(ps, plan, start, progress).run(),
                servers=job.servers,
                server_memory=job.server_memory,
                seed=job.seed,
                checkpoint_dir=job.out,
                checkpoint_every=job.checkpoint_every,
                keep_checkpoints=job.keep_checkpoints,
                time_limit=job.time_limit,
                incremental=job.incremental,
                continue_from=old,
            )
    except Preempted:
        if ranks.is_first():
            log.warning("stopped early and saved in %s; the same command resumes", job.out)
        raise
    # Written only now, so that a summary always has its model beside it.
    summary = ranks.on_all(lambda: summary and plan.kind.named(summary, job.out))
    ranks.on_all(lambda: records.write_summary(job.out, summary) if summary else None)
    return summary, False


def _checkpoint_to_continue(plan: Plan) -> Path | None:
    """Return the one with the old run's model, which is its best epoch's if it was validated."""
    folder = plan.job.continue_from
    tag = chosen_tag(folder) if folder and folder.exists() else None
    return folder / "tags" / tag if folder and tag else folder


def _prepare(plan: Plan) -> tuple[Position, Metrics | None]:
    """Return the start of the run, and its summary if it has nothing left to do. Needs no MPI."""
    job = plan.job
    if job.init_from and job.init_from.resolve() == job.out.resolve():
        raise InputError("--init-from and --out are one folder; a run resumes without --init-from")
    if job.continue_from and job.continue_from.resolve() == job.out.resolve():
        raise InputError("--continue-from and --out are one folder; give a new --out")
    RunFiles(job.out).require_free(records.METRICS, records.SUMMARY)
    try:
        start = Position.at_start(plan)
        summary = records.read_summary(job.out)
    except OSError as error:
        raise InputError(f"cannot use {error.filename}: {error.strerror}") from None
    try:
        record = run_record((newest := load_newest(job.out)).states[0], job.out)
    except CheckpointError:
        # The run is new; or mpips.run says what is wrong, or falls back to an older checkpoint.
        if job.reads_features and job.continue_from:
            old = load(job.continue_from)._position
            start.format, start.columns = old.format or training_format(job), old.columns
        elif job.reads_features:
            start.format = training_format(job)
        return start, None
    position = start.resumed(record, plan)
    if position.keeps_best:
        load(job.out)._verify()
    if job.continue_from:
        require_continued(Snapshot.open(newest.path), job.continue_from)
    if done := position.finished(plan) and record["test"] == start.test:
        inputs.check_content(None, job, position)
    return start, summary if done else None
