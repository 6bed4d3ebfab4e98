"""A training run from its plan to its summary, for the command line and for Python alike."""

import logging
from pathlib import Path
from typing import Any

import mpips
from mpips._checkpoint import SavedModel, Snapshot, load
from mpips._checkpoint.lineage import require_continued
from mpips._files import RunFiles
from mpips._launcher import start_mpi
from mpips._signals import StopSignals
from mpips.errors import CheckpointError, InputError, Preempted
from mpips.training import _ranks as ranks
from mpips.training import _reports as reports
from mpips.training._inputs import feature_format
from mpips.training._loop import train
from mpips.training._model import Metrics
from mpips.training._option import RUN, Settings
from mpips.training._plan import INPUTS, Plan
from mpips.training._record import Record
from mpips.training._setup import check_content
from mpips.training._stored import Stored, kept_tag, open_kept, open_run
from mpips.training._validation import Validation

log = logging.getLogger("mpips")


def run_training(plan: Plan) -> tuple[Metrics, list[str], bool] | None:
    """Train to the end, resuming if need be. Collective.

    One rank returns the summary, the model's ``report``, and whether there was nothing left to do.
    """
    out = plan.settings.out

    def conclude(summary: Metrics) -> tuple[Metrics, list[str], bool]:
        lines = list(plan.model.opened(open_run(out, plan.kind)).report(summary))
        if not finished:  # only now, so that a summary always has a model beside it that opens
            reports.write_summary(out, summary)
        return summary, lines, bool(finished)

    with StopSignals():
        start_mpi()
        record, old, finished = prepare(plan)
        summary = finished if ranks.is_first() else None
        job = {option.name: getattr(plan.settings, option.name) for option in RUN}
        job |= {"seed": plan.settings.seed, "checkpoint_dir": out, "continue_from": old}
        try:
            summary = summary if finished else mpips.run(lambda ps: train(ps, plan, record), **job)
        except Preempted:
            if ranks.is_first():
                log.warning("stopped early and saved in %s; the same command resumes", out)
            raise
        return ranks.on_all(lambda: conclude(summary) if summary else None)


def prepare(plan: Plan) -> tuple[Record, Path | None, Metrics | None]:
    """Return a new record, the checkpoint to continue, and the summary if the run has finished.

    Collective. Only the first rank looks at the folders, and tells the others the inputs' files.
    """
    settings = plan.settings

    def look() -> tuple[Any, ...]:
        try:
            record, summary = _find_start(plan)
        except OSError as error:
            raise InputError(f"cannot use {error.filename}: {error.strerror}") from None
        # A checkpoint that is named by its tag stays valid while the old run saves.
        if (old := settings.continue_from) and old.exists() and (tag := kept_tag(load(old), old)):
            old = old / "tags" / tag
        sources = {name: getattr(settings, name) for name in INPUTS}
        return record, old, summary, {name: it for name, it in sources.items() if not it.in_memory}

    record, old, summary, sources = ranks.on_first(look)
    vars(settings).update(sources)
    return record, old, summary


def _find_start(plan: Plan) -> tuple[Record, Metrics | None]:
    settings, out = plan.settings, plan.settings.out
    if settings.init_from and settings.init_from.resolve() == out.resolve():
        raise InputError("--init-from and --out are one folder; a run resumes without --init-from")
    if settings.continue_from and settings.continue_from.resolve() == out.resolve():
        raise InputError("--continue-from and --out are one folder; give a new --out")
    RunFiles(out).require_free(reports.METRICS, reports.SUMMARY)
    try:
        saved = Stored((newest := load(out)).states, plan.kind, out)._record
    except CheckpointError:
        # The run is new; or mpips.run says what is wrong, or falls back to an older checkpoint.
        saved = None
    _leave_out_held_files(settings, saved.data if saved else None)
    start = Record(plan.kind.name, plan.recorded, settings.data.digest(), settings.test.digest())
    start.continues = settings.continue_from is not None
    if settings.valid or settings.valid_share:
        held_out = settings.valid_share or 0, settings.valid.digest() if settings.valid else ""
        start.validation = Validation(*held_out, refits=bool(settings.refit))
    if saved is None:
        start.format = (plan.old_format or feature_format(plan)) if plan.reads_features else None
        return start, None
    has_new_test = saved.test != start.test
    if start.resumed(saved, plan).keeps_best:
        open_kept(SavedModel, out)._verify()
    if settings.continue_from:
        require_continued(Snapshot.open(newest.path), settings.continue_from)
    if has_new_test or not saved.finished(plan):
        return start, None
    check_content(None, settings, saved)
    return start, reports.read_summary(out)


def _leave_out_held_files(settings: Settings, trained_on: str | None) -> None:
    """Take the files of --valid and --test out of DATA.

    A run that resumes has been ``trained_on`` the rows with that digest, and keeps to them.
    """
    for flag, held_out in (("--valid", settings.valid), ("--test", settings.test)):
        if not held_out:
            continue
        data, rest = settings.data, None
        if (digest := data.digest()) != held_out.digest():  # or it is all of DATA, or a copy
            rest = data.files() and held_out.files() and data.paths.without(held_out.paths)
            if not rest or len(rest.find()) == len(data.files()):
                continue
        if digest != trained_on and rest and rest.find():
            log.info("the files of %s are left out of training", flag)
            data.paths = rest
        elif digest != trained_on and flag == "--valid":
            raise InputError(
                f"--valid names all of {data}, which leaves nothing to train on; "
                "give other rows, or set some of these aside with --valid-share 0.1"
            )
        else:
            log.warning("%s scores the training rows, and says little of new ones", flag)
