"""Makes sure that rows of features are read in the format that the model was trained on."""

from __future__ import annotations

import logging
from dataclasses import replace
from typing import TYPE_CHECKING

from mpips.data import Columns
from mpips.data._detection import UnknownFormat
from mpips.data._reader import format_of
from mpips.errors import InputError

if TYPE_CHECKING:
    from mpips.training._job import Job
    from mpips.training._position import Position
    from mpips.training._source import Source

log = logging.getLogger("mpips")

_AS_COLUMNS = "name its columns, as in --label rating --categorical user,item"
_NAMES_SHOWN = 20


def training_format(job: Job) -> str | None:
    """Return the format of a new linear model's input; refuse one that would be misread."""
    data = job.data
    if job.columns and not data.is_matrix:
        return "table"
    format = data.format or _detect(data)
    if format == "ratings" and data.format:
        log.warning(
            "a user and an item with the same id share a weight; to keep them apart, %s",
            _AS_COLUMNS,
        )
    elif format == "ratings":
        raise InputError(
            f"{data} looks like a table of user, item and rating. Train on it with "
            f"`mpips train mf`, or {_AS_COLUMNS}, under a header"
        )
    elif format == "table":
        from mpips.data._table_files import column_names

        names = column_names(data.paths)
        shown = ", ".join(names[:_NAMES_SHOWN]) + ", ..." * (len(names) > _NAMES_SHOWN)
        raise InputError(
            f"{data} is a table; say which column to predict with --label COLUMN (it has {shown})"
        )
    return format


def as_trained(source: Source, position: Position) -> Source:
    """Return new rows for the run of ``position``, to be read as its training rows were."""
    if not source:
        return source
    if position.format == "table" and source.format not in (None, "table"):
        raise InputError(
            f"the model was trained on a table, and cannot use --format {source.format}"
        )
    if position.columns and (position.format == "table" or source.is_matrix):
        columns = Columns.from_json(position.columns)
        return replace(source, format=replace(columns, label=source.label or columns.label))
    if position.format and source.format in (None, "table"):
        format = source.format or _detect(source)
        if format not in (None, position.format):
            raise InputError(
                f"{source} is {format} input, but the model is trained on {position.format} input; "
                "give it the same kind, or name the format with --format if that is a misreading"
            )
    return source


def _detect(source: Source) -> str | None:
    if source.is_matrix:
        return "libsvm"  # both number their features
    try:
        return format_of(source.paths)
    except UnknownFormat as error:
        raise InputError(
            f"{error.problem}; give --label COLUMN for a table with a header, "
            "or else --format libsvm or criteo"
        ) from None
