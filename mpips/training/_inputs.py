"""A run's inputs: which files it trains on, and how rows of features are read."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import mpips
from mpips.data import Columns, detect_format
from mpips.data.files.checksums import whole_checksums
from mpips.data.formats.detection import UnknownFormat
from mpips.errors import InputError
from mpips.training import values
from mpips.training._model import Model
from mpips.training._option import Settings
from mpips.training._plan import Plan
from mpips.training._record import Record
from mpips.training._shared_options import COLUMN_KINDS, column_options
from mpips.training._source import Source

log = logging.getLogger("mpips")

_NAMES_SHOWN = 20


def training_rows(settings: Settings, trained_on: str | None) -> Source:
    """Return DATA without the files of --valid and --test.

    A run that resumes has been ``trained_on`` the rows with that digest, and keeps to them.
    """
    data = settings.data
    for flag, held_out in (("--valid", settings.valid), ("--test", settings.test)):
        rest = data._without(held_out) if held_out else data
        if rest is data and held_out and held_out.digest() == data.digest():
            rest = Source()  # a copy
        if rest is data:
            continue
        if rest and data.digest() != trained_on:
            log.info("the files of %s are left out of training", flag)
            data = rest
        elif flag == "--valid" and data.digest() != trained_on:
            raise InputError(
                f"--valid names all of {data}, which leaves nothing to train on; "
                "give other rows, or set some of these aside with --valid-share 0.1"
            )
        else:
            log.warning("%s scores the training rows, and says little of new ones", flag)
    return data


def files_of(plan: Plan) -> list[str]:
    """Return the whole path of every file that the run reads."""
    paths = []
    for name, option in plan.options.items():
        if given := getattr(plan.settings, name):
            paths += [file.path for file in given.files()] if option.value is values.DATA else []
            paths += [given] if option.value.parse is values.FILE.parse else []
    return list(map(os.path.abspath, paths))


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


def feature_format(plan: Plan) -> str | None:
    """Return the format of a new run's rows of features; refuse one that would be misread."""
    data = plan.settings.data
    format = "table" if plan.column_roles else data.format or _detect(data)
    if not plan.kind.labelled:
        return "table" if format == "ratings" else format
    if format == "ratings":
        raise InputError(
            f"{data} looks like a table of user, item and rating. Train on it with `mpips train "
            "mf`, or name its columns, as in --label rating --categorical user,item, under a header"
        )
    if format == "table" and not plan.column_roles:
        from mpips.data.tables.table import Table

        names = Table(data.paths).names
        shown = ", ".join(names[:_NAMES_SHOWN]) + ", ..." * (len(names) > _NAMES_SHOWN)
        raise InputError(
            f"{data} is a table; say which column to predict with --label COLUMN (it has {shown})"
        )
    return format


def fit_columns(ps: mpips.Worker, plan: Plan, record: Record, old: Record | None) -> None:
    """Settle a new run's ``columns``, from those of the ``old`` run that it starts from, if any.

    Collective. A matrix has them too, which gives its labels their numbers if they are words.
    """
    data = plan.settings.data
    if record.format != "table" and not data.is_matrix:
        return
    of_matrix = data.is_matrix and {"label": data.label, "weight": data.paths.weight}
    roles = of_matrix or plan.column_roles
    columns = Columns(**roles, raw_numbers=plan.model.raw_numbers and not data.is_matrix)
    if old and old.columns and (record.continues or not data.is_matrix):
        changes = record.differences(old, (option.name for option in column_options(plan.kind)))
        if record.continues or not changes:
            columns = _with_roles_of_new_columns(old, plan)
        elif ps.rank == 0:
            log.warning(
                "%s was trained with %s, so the columns are judged anew; "
                "its weights carry over only where a feature has the same name",
                *(plan.settings.init_from, " and ".join(changes)),
            )
    labels = None if columns.fitted else plan.kind.label_kind(plan.settings)
    columns = columns.grow(data.paths, ps, data.skip_bad_lines, labels)
    record.columns = columns.to_json()
    if ps.rank == 0 and record.format == "table":
        lines, warnings = columns.report()
        for line in lines:
            log.info("%s", line)
        for warning in warnings:
            log.warning("%s", warning)


def _with_roles_of_new_columns(old: Record, plan: Plan) -> Columns:
    assert old.columns is not None
    columns = Columns.from_json(old.columns)
    for name in (option.name for option in COLUMN_KINDS):
        added = [it for it in getattr(plan.settings, name) if it not in old.settings.get(name, ())]
        roles: dict[str, Any] = {name: (*getattr(columns, name), *added)}
        columns = replace(columns, **roles)
    return columns


@contextmanager
def watching_drift(source: Source, model: Model) -> Iterator[Source]:
    """Give ``source`` to be read, and then warn of columns that the model knows too little of."""
    settings, knows = model.settings, getattr(model, "knows", None)
    forgets = settings.admit_after > 1 or settings.max_rows or settings.expire_after
    watches = knows and not forgets and isinstance(source.format, Columns)
    watch = source.format.watch(knows) if watches else None
    yield replace(source, _watch=watch)
    for warning in watch.warnings() if watch else ():
        log.warning("%s", warning)


def as_trained(source: Source, record: Record) -> Source:
    """Return rows of features for the run of ``record``, to be read as its training rows were."""
    if not source:
        return source
    if record.format == "table" and source.format not in (None, "table"):
        raise InputError(
            f"the model was trained on a table, and cannot use --format {source.format}"
        )
    if record.columns and (record.format == "table" or source.is_matrix):
        columns = Columns.from_json(record.columns)
        return source.read_as(replace(columns, label=source.label or columns.label))
    if record.format == "ratings":
        return source.read_as(source.format or record.format)
    if record.format and source.format in (None, "table"):
        format = source.format or _detect(source)
        if format not in (None, record.format):
            raise InputError(
                f"{source} is {format} input, but the model is trained on {record.format} input; "
                "give it the same kind, or name the format with --format if that is a misreading"
            )
    return source


def _detect(source: Source) -> str | None:
    if source.is_matrix:
        return "libsvm"  # both number their features
    try:
        return detect_format(source.paths)
    except UnknownFormat as error:
        raise InputError(
            f"{error.problem}; give --label COLUMN for a table with a header, "
            "or else --format libsvm or criteo"
        ) from None
