"""Brings a worker from the plan of a run to a model that is ready for its next step."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from dataclasses import replace

import mpips
from mpips.data.files.checksums import whole_checksums
from mpips.errors import InputError
from mpips.training._inputs import as_trained, fit_columns, watching_drift
from mpips.training._model import Model
from mpips.training._option import READING, Role, Settings
from mpips.training._plan import INPUTS, Plan
from mpips.training._record import Record, upgrade
from mpips.training._run import Run
from mpips.training._stored import Stored, open_run
from mpips.training._validation import RULE, Validation
from mpips.training.values import FILE

_LEFT_TO_EACH_RUN = ("epochs", "tol", "format", "incremental", *(option.name for option in READING))


def set_up(ps: mpips.Worker, plan: Plan, record: Record) -> Model:
    """Return the model of a run that starts at ``record``, unless the job resumes. Collective."""
    settings, earlier, initial = plan.settings, None, None
    if ps.restored:
        earlier = Stored(ps.restored, plan.kind, settings.out)
        record = record.resumed(earlier._record, plan)
        # Each old worker's sums of the epoch under way go to exactly one new worker.
        own = ps.restored[ps.rank :: ps.size] if plan.model.resumes_mid_epoch else ()
        record.begin_sums([upgrade(state["run"]) for state in own])
    elif ps.continued:
        earlier = Stored(ps.continued, plan.kind, settings.continue_from)
    elif settings.init_from:
        initial = open_run(settings.init_from, plan.kind)
    record.began, old = time.monotonic(), earlier or initial
    check_content(ps, settings, record)
    record.files = [] if ps.rank else _files_of(plan)
    if plan.reads_features and not ps.restored:
        fit_columns(ps, plan, record, old._record if old else None)
    format = None if plan.reads_features else plan.model.format_for(settings, earlier)
    for name in INPUTS:
        if source := getattr(settings, name):
            source = as_trained(source, record) if plan.reads_features else source.read_as(format)
        is_read_again = name == "valid" or (name == "test" and plan.epochs != 1)
        setattr(settings, name, replace(source, _kept=[]) if is_read_again else source)

    run = Run(ps, plan, record, earlier, initial)
    if earlier:
        defining = (name for name, option in plan.options.items() if option.role is Role.DEFINES)
        run._fix(**{n: vars(earlier.settings)[n] for n in defining if n in earlier._record.chosen})
    run._fix(epochs=plan.epochs)
    _settle_validation(run, plan, record)
    for override in plan.overrides if ps.continued else ():
        run.log.warning("%s", override)
    names = (name for name in record.settings if name not in _LEFT_TO_EACH_RUN)
    for change in record.differences(initial._record, names) if initial else ():
        advice = "--init-from takes only its model, and --continue-from its settings too"
        run.log.warning("%s was trained with %s; %s", settings.init_from, change, advice)

    model = plan.model(run._settings, run.tables)
    model.run, model.log = run, run.log
    ps.state.update(run=record, app=model)
    model.setup(run)
    run._tell_dialect(run.training.last.dialect)
    if not earlier:
        start(model, initial)
    elif ps.continued and earlier._record.format == "table":
        _warn_of_drift(model, earlier._record)
    return model


def start(model: Model, initial: Stored | None) -> None:
    """Begin to train, from nothing or from the run of --init-from. Collective."""
    model.start(initial)
    if initial:
        model.run.ps.barrier()
        model.run.log.info("starting from the model in %s", initial.folder)


def check_content(ps: mpips.Worker | None, settings: Settings, record: Record) -> None:
    """Refuse to go on with large files that were edited. Collective, unless ``ps`` is None."""
    for role, source in (("training", settings.data), ("--valid", settings.valid)):
        found = whole_checksums(source.files(), ps)
        if found and record.checksums.setdefault(role, found) != found:
            raise InputError(
                f"{settings.out} holds a run with other input (the {role} files have changed). "
                f"Restore them to resume it, or give a new --out (with --continue-from "
                f"{settings.out} to go on from it)"
            )


def _files_of(plan: Plan) -> list[str]:
    """Return the whole path of every file that the run reads."""
    given = vars(plan.settings)
    paths = [file.path for name in INPUTS for file in given[name].files()]
    paths += [given[name] for name, it in plan.options.items() if it.value.parse is FILE.parse]
    return [os.path.abspath(path) for path in paths if path]


def _settle_validation(run: Run, plan: Plan, record: Record) -> None:
    settings, model = plan.settings, plan.model
    can_score = (model.score, model.evaluate) != (Model.score, Model.evaluate)
    unasked = model.validates and can_score and not plan.epochs
    is_open = not (run.ps.restored or record.validation) and settings.valid_share is None
    if is_open and (unasked or settings.refit or plan.asks_to_stop_early):
        may_refit = unasked and not record.continues
        record.validation = Validation.chosen_for(run.rows, may_refit, settings.refit)
        if percent := record.validation and 100 * record.validation.share:
            run.log.info("%.3g%% of the rows are set aside, to tell when to stop", percent)

    # The model has no say in the parts of the rule that the user has settled in another way.
    if (validation := record.validation) is None:
        run._fixed.update(RULE)
        return
    if settings.patience:
        run._fixed.add("min_epochs")
    if validation.automatic:
        run._fix(valid_share=validation.share, refit=validation.refits)
    else:
        run._fixed.update(("patience", "min_gain"))
    if validation.share:
        valid, rest = run.data.split(validation.share)
        run.valid, run.training = replace(valid, _kept=[]), rest if record.searching else run.data


def _warn_of_drift(model: Model, old: Record) -> None:
    data = as_trained(model.run.data._subset(0, 1).read_as(None), old)
    # A column that was empty or constant may no longer fit its old kind. Training meets bad lines.
    with watching_drift(data, model) as rows, suppress(InputError):
        if rows._watch and model.run.ps.rank == 0:
            rows.head()
    model.run.ps.barrier()  # before any step teaches the model the new values
