"""Which format input has: the one that is named, or else the one that its first lines show."""

import re
from pkgutil import resolve_name
from typing import Any

from mpips.data.columns.columns import Columns
from mpips.data.files.blocks import Block, head_of, quote
from mpips.data.formats.lines import names_criteo
from mpips.data.formats.pair_columns import names_columns
from mpips.data.tables.dialect import Hints, find_dialect
from mpips.data.tables.format import Format
from mpips.data.tables.header import is_number
from mpips.data.tables.inputs import Input, MemoryTable, as_input
from mpips.data.tables.names import is_row_index
from mpips.data.tables.table import Table
from mpips.errors import InputError

# The class of each, whose module is imported only when it is needed, and any arguments.
_FORMATS: dict[str, tuple[Any, ...]] = {
    "libsvm": ("lines:Libsvm",),
    "criteo": ("lines:Criteo",),
    "lines": ("lines:Lines",),
    # Users' programs have stored the keys and the subsets of these two, so they stay as in 0.2.0.
    "ratings": ("pairs:Pairs", "rating", False, False),
    "edges": ("edges:Edges", None, 1, False),
    "pairs": ("pairs:Pairs",),
    "vectors": ("vectors:NamedVectors",),
    "documents": ("documents:Documents",),
    **{kind: ("documents:Documents", kind) for kind in ("prose", "text", "ldac", "uci")},
}
_AS_COLUMNS = "to read a table of named columns, give format=Columns(label=...)"
_MOST_RATING_COLUMNS = 4  # a wider table is more likely one of features


class UnknownFormat(InputError):
    @property
    def problem(self) -> str:
        """The message without its advice, for a caller that has other choices to offer."""
        return str(self).rpartition("; ")[0]


def as_format(format: Any) -> Format:
    if isinstance(format, Columns):
        return resolve_name("mpips.data.columns.features:Features")(format)
    if isinstance(format, str) and format in _FORMATS:
        name, *arguments = _FORMATS[format]
        return resolve_name(f"{__package__}.{name}")(*arguments)
    if not isinstance(format, Format):
        choices = ", ".join(_FORMATS)
        raise InputError(f"the format {format!r} is unknown; give Columns(...) or one of {choices}")
    return format


def settled(data: Input, format: Any) -> str | Columns | Format | None:
    """Return the format that was given, or else the one that ``data`` has; None if it is empty."""
    is_labelled = isinstance(data, MemoryTable) and (data.is_matrix or data.label)
    if format == "table" or (is_labelled and format in (None, "libsvm")):
        return Columns()
    return _detect(data, tables=False) if format is None else format


def detect_format(data: Any) -> str | None:
    """Return "libsvm", "criteo", "ratings" or "table"; None if the input holds no text.

    A pipe is looked into only if it comes as ``Files``, which keeps what was read for the reader.
    """
    found = as_input(data)
    is_lost = found is not data and any(file.kind == "pipe" for file in found.find())
    return None if is_lost else _detect(found, tables=True)


def _detect(data: Input, tables: bool) -> str | None:
    """It allows no ``tables`` where nothing says what their label is."""
    for file in data.find():
        if not file.is_text:
            are_pairs = names_columns(names := Table(data).names)
            if not (tables or are_pairs) and file.kind == "memory":
                raise InputError(f"{data} has no user and item; {_AS_COLUMNS}")
            is_table = tables and (not are_pairs or len(names) > _MOST_RATING_COLUMNS)
            return "table" if is_table else "ratings"
        if head := head_of(file):
            return _of_text(head, tables)
    return None


def _of_text(head: Block, tables: bool) -> str:
    lines = [line.partition(b"#")[0][:4096] for line in head.text.split(b"\n", 200)[:200]]
    if (
        head.file.suffixes & {"svm", "libsvm", "svmlight"}
        or any(re.match(rb"\s*[-+.\deE]+\s+(qid|\d+):[^\s:]+(\s|$)", line) for line in lines)
        or all(re.fullmatch(rb"[-+.\deE]*", line.strip()) for line in lines)  # labels alone
    ):
        return "libsvm"
    is_table = tables and (table := find_dialect(head, Hints())).has_names
    if is_table and (names_criteo(table.names) or not names_columns(table.names)):
        return "criteo" if names_criteo(table.names) else "table"
    if any(38 <= line.count(separator) <= 40 for line in lines for separator in b"\t,;"):
        return "criteo"
    listed = find_dialect(head, Hints(is_header=names_columns))
    names = [name for name in listed.names if not is_row_index(name)]
    is_narrow = len(names) <= _MOST_RATING_COLUMNS and any(map(is_number, listed.first_row))
    if len(names) >= 3 and (is_narrow or names_columns(names)):
        return "ratings"
    if is_table:
        return "table"
    raise UnknownFormat(
        f"cannot tell the format of {head.file.path}, which starts with "
        f"{quote(next(line for line in lines if line.strip()))}; name it with --format (format=), "
        f"or, {_AS_COLUMNS}"
    )
