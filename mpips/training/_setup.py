"""Brings a worker from the plan of a run to a model that is ready for its next step."""

from __future__ import annotations

import logging
from contextlib import suppress
from dataclasses import replace

import mpips
from mpips.errors import InputError
from mpips.training import _inputs as inputs
from mpips.training._model import Model
from mpips.training._option import Role, Settings
from mpips.training._plan import Plan, asks_to_stop_early
from mpips.training._record import Record, upgrade
from mpips.training._run import Run
from mpips.training._shared_options import INPUTS, READING
from mpips.training._stored import Stored, open_run, read_run
from mpips.training._validation import RULE, Validation

log = logging.getLogger("mpips")

_LEFT_TO_EACH_RUN = ("epochs", "tol", "format", "incremental", *(option.name for option in READING))


def set_up(ps: mpips.Worker, plan: Plan, record: Record) -> Model:
    """Return the model of a run that starts at ``record``, unless the job resumes. Collective."""
    plan = replace(plan, settings=Settings(**vars(plan.settings)))
    settings, old, earlier, initial = plan.settings, None, None, None
    if ps.restored:
        old, earlier = read_run(ps.restored, plan.kind, settings.out)
        record = _resumed(ps, plan, record.resumed(old, plan))
    elif ps.continued:
        old, earlier = read_run(ps.continued, plan.kind, settings.continue_from)
    elif settings.init_from:
        old, initial = open_run(settings.init_from, plan.kind)
    _open_inputs(ps, plan, record, old, earlier)

    run = Run(ps, plan, record, earlier)
    run.initial = initial
    if earlier:
        defining = (name for name, option in plan.options.items() if option.role is Role.DEFINES)
        run._fix(**{n: getattr(earlier.settings, n) for n in defining if n in earlier.chosen})
    run._fix(epochs=plan.epochs)
    _settle_validation(run, plan, record)
    if ps.rank == 0 and ps.continued:
        for override in plan.inherited.overrides:
            log.warning("%s", override)
    if ps.rank == 0 and initial and old:
        _warn_of_other_settings(plan, record, old)

    model = plan.model(run._settings, run.tables)
    model.run = run
    ps.state.update(run=record, app=model)
    model.setup(run)
    run._tell_dialect(run.training._account.dialect)
    if ps.continued and old and old.format == "table":
        _warn_of_drift(model, old)
    if not earlier:
        start(model, initial)
    return model


def start(model: Model, initial: Stored | None) -> None:
    """Begin to train, from nothing or from the run of --init-from. Collective."""
    model.start(initial)
    if initial:
        model.run.ps.barrier()
        if model.run.ps.rank == 0:
            log.info("starting from the model in %s", initial.folder)


def _resumed(ps: mpips.Worker, plan: Plan, record: Record) -> Record:
    """Each old worker's sums of the epoch under way go to exactly one new worker."""
    for old in range(ps.rank, len(ps.restored), ps.size) if plan.model.resumes_mid_epoch else ():
        theirs = upgrade(ps.restored[old]["run"])
        record.epoch_rows += theirs.epoch_rows
        record.epoch_loss += theirs.epoch_loss
        record.epoch_skipped += theirs.epoch_skipped
        record.epoch_passed_over += theirs.epoch_passed_over
    return record


def _open_inputs(
    ps: mpips.Worker, plan: Plan, record: Record, old: Record | None, earlier: Stored | None
) -> None:
    """Check the inputs, and settle their format."""
    settings = plan.settings
    inputs.check_content(ps, settings, record)
    record.files = [] if ps.rank else inputs.files_of(plan)
    if plan.reads_features and not ps.restored:
        inputs.fit_columns(ps, plan, record, old)
    format = None if plan.reads_features else plan.model.format_for(settings, earlier)
    for name in INPUTS:
        source = getattr(settings, name)
        source = (
            inputs.as_trained(source, record) if plan.reads_features else source.read_as(format)
        )
        is_read_again = name == "valid" or (name == "test" and plan.epochs != 1)
        setattr(settings, name, source._cached() if is_read_again else source)


def _settle_validation(run: Run, plan: Plan, record: Record) -> None:
    settings, model = plan.settings, plan.model
    if not run.ps.restored:
        can_score = (model.score, model.evaluate) != (Model.score, Model.evaluate)
        unasked = model.validates and can_score and not plan.epochs
        is_open = record.validation is None and settings.valid_share is None
        if is_open and (unasked or settings.refit or asks_to_stop_early(settings)):
            may_refit = unasked and not record.continues
            record.validation = chosen = Validation.chosen_for(run.rows, may_refit)
            if chosen and settings.refit is not None:
                chosen.refits = settings.refit

    validation = record.validation
    # The model has no say in the parts of the rule that the user has settled in another way.
    if validation is None:
        run._fixed.update(RULE)
        return
    if settings.patience:
        run._fixed.add("min_epochs")
    if not validation.automatic:
        run._fixed.update(("patience", "min_gain"))
    if validation.automatic:
        if run.ps.rank == 0 and not run.ps.restored:
            share = 100 * validation.share
            log.info("%.3g%% of the rows are set aside, to tell when to stop", share)
        run._fix(valid_share=validation.share, refit=validation.refits)
    if validation.share:
        valid, rest = run.data.split(validation.share)
        run.valid, run.training = valid._cached(), rest if record.searching else run.data


def _warn_of_drift(model: Model, old: Record) -> None:
    data = inputs.as_trained(model.run.data._subset(0, 1).read_as(None), old)
    # A column that was empty or constant may no longer fit its old kind. Training meets bad lines.
    with inputs.watching_drift(data, model) as rows, suppress(InputError):
        for _ in rows.read() if rows._watch and model.run.ps.rank == 0 else ():
            if rows._watch.full:
                break
    model.run.ps.barrier()  # before any step teaches the model the new values


def _warn_of_other_settings(plan: Plan, record: Record, old: Record) -> None:
    names = (name for name in record.settings if name not in _LEFT_TO_EACH_RUN)
    for change in record.differences(old, names):
        log.warning(
            "%s was trained with %s; --init-from takes only its model, and "
            "--continue-from its settings too",
            *(plan.settings.init_from, change),
        )
