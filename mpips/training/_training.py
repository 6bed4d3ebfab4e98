"""A training run from its plan to its summary, for the command line and for Python alike."""

from __future__ import annotations

import logging
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import mpips
from mpips._checkpoint import SavedModel, Snapshot, load
from mpips._checkpoint.lineage import require_continued
from mpips._files import RunFiles
from mpips._launcher import start_mpi
from mpips._signals import StopSignals
from mpips.errors import CheckpointError, InputError, Preempted
from mpips.training import _inputs as inputs
from mpips.training import _ranks as ranks
from mpips.training import _reports as reports
from mpips.training._loop import Loop
from mpips.training._model import Metrics
from mpips.training._option import Settings
from mpips.training._plan import Plan
from mpips.training._progress import Progress
from mpips.training._record import Record
from mpips.training._shared_options import INPUTS, RUN
from mpips.training._stored import kept_tag, open_kept, read_run
from mpips.training._summary import saved_model
from mpips.training._validation import Validation

log = logging.getLogger("mpips")


class Outcome(NamedTuple):
    summary: Metrics
    lines: list[str]
    """What the model has to say of it."""
    was_finished: bool
    """Whether the run had nothing left to do."""


def run_training(plan: Plan) -> Outcome | None:
    """Train to the end, resuming if need be. One rank returns the outcome. Collective."""
    with StopSignals():
        start_mpi()
        return _run_training(plan)


def _run_training(plan: Plan) -> Outcome | None:
    settings = Settings(**vars(plan.settings))
    plan = replace(plan, settings=settings)
    record, files, finished = ranks.on_first(lambda: prepare(plan))
    if finished is not None:
        return ranks.on_all(lambda: _outcome(plan, finished, True) if ranks.is_first() else None)
    for name, found in files.items():  # so that no other rank lists them, or opens them all
        setattr(settings, name, replace(getattr(settings, name), paths=found))
    old = settings.continue_from and ranks.on_first(lambda: checkpoint_to_continue(plan))
    try:
        with closing(Progress(plan)) as progress:
            summary = mpips.run(
                lambda ps: Loop(ps, plan, record, progress).run(),
                seed=settings.seed,
                checkpoint_dir=settings.out,
                continue_from=old,
                **{option.name: getattr(settings, option.name) for option in RUN},
            )
    except Preempted:
        if ranks.is_first():
            log.warning("stopped early and saved in %s; the same command resumes", settings.out)
        raise
    return ranks.on_all(lambda: _outcome(plan, summary, False) if summary else None)


def _outcome(plan: Plan, summary: Metrics, was_finished: bool) -> Outcome:
    """The summary is written only now, so that it always has a model beside it that opens."""
    lines = list(saved_model(plan).report(summary))
    if not was_finished:
        reports.write_summary(plan.settings.out, summary)
    return Outcome(summary, lines, was_finished)


def checkpoint_to_continue(plan: Plan) -> Path:
    """Return the path of the old run's model. One by its tag stays valid while that run saves."""
    folder = plan.settings.continue_from
    tag = folder.exists() and kept_tag(load(folder), folder)
    return folder / "tags" / tag if tag else folder


def prepare(plan: Plan) -> tuple[Record, dict[str, Any], Metrics | None]:
    """Return the start of the run, the files of its inputs, and its summary if it has finished."""
    settings, out = plan.settings, plan.settings.out
    if settings.init_from and settings.init_from.resolve() == out.resolve():
        raise InputError("--init-from and --out are one folder; a run resumes without --init-from")
    if settings.continue_from and settings.continue_from.resolve() == out.resolve():
        raise InputError("--continue-from and --out are one folder; give a new --out")
    RunFiles(out).require_free(reports.METRICS, reports.SUMMARY)
    try:
        saved = read_run((newest := load(out)).states, plan.kind, out)[0]
    except CheckpointError:
        # The run is new; or mpips.run says what is wrong, or falls back to an older checkpoint.
        saved = None
    try:
        settings.data = data = inputs.training_rows(settings, saved.data if saved else None)
        start = Record(plan.kind.name, plan.recorded, data.digest(), settings.test.digest())
        start.validation = Validation.asked_by(settings)
        start.continues = settings.continue_from is not None
        summary = reports.read_summary(out)
    except OSError as error:
        raise InputError(f"cannot use {error.filename}: {error.strerror}") from None
    sources = {name: getattr(settings, name) for name in INPUTS}
    files = {name: source.paths for name, source in sources.items() if not source.in_memory}
    if saved is None:
        if plan.reads_features:
            start.format = plan.inherited.format or inputs.feature_format(plan)
        return start, files, None
    has_new_test = saved.test != start.test
    record = start.resumed(saved, plan)
    if record.keeps_best:
        open_kept(SavedModel, out)._verify()
    if settings.continue_from:
        require_continued(Snapshot.open(newest.path), settings.continue_from)
    if has_new_test or not record.finished(plan):
        return start, files, None
    inputs.check_content(None, settings, record)
    return start, files, summary
