"""The one detection: telling which format input has, from its name and its first lines."""

import os
import re
from typing import Any

from mpips.data.files.blocks import Block, first_block, quote
from mpips.data.formats.criteo import names_criteo
from mpips.data.formats.pair_columns import names_columns
from mpips.data.tables.dialect import Hints, find_dialect
from mpips.data.tables.header import is_number
from mpips.data.tables.inputs import Input, as_input
from mpips.data.tables.names import is_row_index
from mpips.data.tables.table import Table
from mpips.errors import InputError

_AS_COLUMNS = "to read a table of named columns, give format=Columns(label=...)"
_MOST_RATING_COLUMNS = 4  # a wider table is more likely one of features


class UnknownFormat(InputError):
    @property
    def problem(self) -> str:
        """The message without its advice, for a caller that has other choices to offer."""
        return str(self).rpartition("; ")[0]


def detect_format(data: Any) -> str | None:
    """Return "libsvm", "criteo", "ratings" or "table"; None if the input holds no text.

    A pipe is looked into only if it comes as ``Files``, which keeps what was read for the reader.
    """
    found = as_input(data)
    if found is not data and any(file.kind == "pipe" for file in found.find()):
        return None
    return detect_among(found, tables=True)


def detect_among(data: Input, tables: bool) -> str | None:
    """As ``detect_format``. It allows no ``tables`` where nothing says what their label is."""
    for file in data.find():
        if not file.is_text:
            names = Table(data).names
            if names_columns(names) and not (tables and len(names) > _MOST_RATING_COLUMNS):
                return "ratings"
            if not tables and file.kind == "memory":
                raise InputError(f"{data} has no user and item; {_AS_COLUMNS}")
            return "table" if tables else "ratings"
        if (head := first_block(file)) and not (head.text.isspace() and head.is_last):
            return _of_text(head, tables)
    return None


def _of_text(head: Block, tables: bool) -> str:
    suffixes = set(os.path.basename(head.file.path).lower().split(".")[1:])
    lines = [line.partition(b"#")[0][:4096] for line in head.text.split(b"\n", 200)[:200]]
    if (
        suffixes & {"svm", "libsvm", "svmlight"}
        or any(re.match(rb"\s*[-+.\deE]+\s+(qid|\d+):[^\s:]+(\s|$)", line) for line in lines)
        or all(re.fullmatch(rb"[-+.\deE]*", line.strip()) for line in lines)  # labels alone
    ):
        return "libsvm"
    if tables and (table := find_dialect(head, Hints())).has_names:
        if names_criteo(table.names):
            return "criteo"
        if not names_columns(list(table.names)):
            return "table"
    if any(38 <= line.count(separator) <= 40 for line in lines for separator in b"\t,;"):
        return "criteo"
    listed = find_dialect(head, Hints(is_header=names_columns))
    names = [name for name in listed.names if not is_row_index(name)]
    is_narrow = len(names) <= _MOST_RATING_COLUMNS and any(map(is_number, listed.first_row))
    if len(names) >= 3 and (is_narrow or names_columns(names)):
        return "ratings"
    if tables and table.has_names:
        return "table"
    raise UnknownFormat(
        f"cannot tell the format of {head.file.path}, which starts with "
        f"{quote(next(line for line in lines if line.strip()))}; name it with --format (format=), "
        f"or, {_AS_COLUMNS}"
    )
