"""Rows of features: their format and columns, which a run settles and every later command uses."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import mpips
from mpips.data import Columns, detect_format
from mpips.data.formats.detection import UnknownFormat
from mpips.data.tables.header import is_number
from mpips.data.tables.table import Table
from mpips.errors import InputError
from mpips.training._model import Model
from mpips.training._option import COLUMN_KINDS, column_options
from mpips.training._plan import Plan
from mpips.training._record import Record
from mpips.training._source import Source

log = logging.getLogger("mpips")

_NAMES_SHOWN = 20


def feature_format(plan: Plan) -> str | None:
    """Return the format of a new run's rows of features; refuse one that would be misread."""
    data = plan.settings.data
    if not (plan.kind.labelled or plan.column_roles):
        return _format_without_labels(data, plan.settings.header)
    format = "table" if plan.column_roles else data.format or _detect(data)
    if format == "ratings":
        raise InputError(
            f"{data} looks like a table of user, item and rating. Train on it with `mpips train "
            "mf`, or name its columns, as in --label rating --categorical user,item, under a header"
        )
    if format == "table" and not plan.column_roles:
        names = Table(data.paths).names
        shown = ", ".join(names[:_NAMES_SHOWN]) + ", ..." * (len(names) > _NAMES_SHOWN)
        raise InputError(
            f"{data} is a table; say which column to predict with --label COLUMN (it has {shown})"
        )
    return format


def fit_columns(ps: "mpips.Worker", plan: Plan, record: Record, old: Record | None) -> None:
    """Settle a new run's ``columns``, from those of the ``old`` run that it starts from, if any.

    Collective. A matrix has them too, which gives its labels their numbers if they are words.
    """
    settings, data = plan.settings, plan.settings.data
    if record.format != "table" and not data.is_matrix:
        return
    of_matrix = data.is_matrix and {"label": data.label, "weight": data.paths.weight}
    roles = of_matrix or plan.column_roles
    columns = Columns(**roles, raw_numbers=plan.model.raw_numbers and not data.is_matrix)
    if old and old.columns and (record.continues or not data.is_matrix):
        changes = record.differences(old, (option.name for option in column_options(plan.kind)))
        if record.continues or not changes:
            columns = Columns.from_json(old.columns)
            for name in (option.name for option in COLUMN_KINDS):  # of columns that are new to it
                new = [it for it in getattr(settings, name) if it not in old.settings.get(name, ())]
                roles = {name: (*getattr(columns, name), *new)}
                columns = replace(columns, **roles)
        elif ps.rank == 0:
            log.warning(
                "%s was trained with %s, so the columns are judged anew; "
                "its weights carry over only where a feature has the same name",
                *(settings.init_from, " and ".join(changes)),
            )
    labels = None if columns.fitted else plan.kind.label_kind(settings)
    columns = columns.grow(data.paths, ps, data.skip_bad_lines, labels)
    record.columns = columns.to_json()
    if ps.rank == 0 and record.format == "table":
        for say, lines in zip((log.info, log.warning), columns.report(), strict=True):
            for line in lines:
                say("%s", line)


def as_trained(source: Source, record: Record) -> Source:
    """Return rows of features for the run of ``record``, to be read as its training rows were."""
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


def _format_without_labels(data: Source, header: bool | None) -> str | None:
    if header is not None:
        return data.format or "table"
    format = data.format or _detect(data, "--header or --no-header for a table")
    if format not in ("table", "ratings"):
        return format
    if any(it.is_text for it in data.files()) and all(map(is_number, Table(data.paths).names)):
        raise InputError(f"{data} starts with a row of numbers; give --header or --no-header")
    return "table"


def _detect(source: Source, advice: str = "--label COLUMN for a table with a header") -> str | None:
    try:
        # A matrix numbers its features, as LIBSVM does.
        return "libsvm" if source.is_matrix else detect_format(source.paths)
    except UnknownFormat as error:
        raise InputError(
            f"{error.problem}; give {advice}, or else --format libsvm or criteo"
        ) from None
