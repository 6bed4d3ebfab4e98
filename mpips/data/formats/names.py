"""Lists of ids: one a line, or a column of a table."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from mpips.data.columns.ids import ROUNDED, read_ids
from mpips.data.columns.values import shown, stored_kind
from mpips.data.files.blocks import read_blocks
from mpips.data.files.counts import Tally
from mpips.data.formats.pair_columns import named
from mpips.data.tables.arrow import pa, pc
from mpips.data.tables.dialect import Hints
from mpips.data.tables.names import folded, is_row_index
from mpips.data.tables.records import Part, Places
from mpips.data.tables.table import Table
from mpips.errors import InputError

_ANY_ID = re.compile(r"(entity|node|word)?(id|name)|entity|node|word")


def read_names(data: Any, role: str, is_known: Callable[[Any], Any]) -> Any:
    """Return the ids of a "user" or an "item" as Arrow text. ``is_known`` marks those of a model.

    An id may hold a separator, so text is a table only if none of its lines is a known id.
    """
    table = Table(data, Hints(is_header=partial(_is_header, role)))
    lines = _lines(table) if all(file.is_text for file in table.files) else None
    if lines is not None and len(lines):
        known = is_known(lines)
        if known.any() or any(file.kind == "pipe" for file in table.files):
            return lines[not known[0] and _is_header(role, [lines[0].as_py()]) :]
    parts = []
    for records in table.cursor(partial(_column, role, is_known)):
        ids = read_ids(records.columns[role])
        if len(rows := np.flatnonzero(ids.rounded)):
            raise records.error(rows[0], f"{shown(records.columns[role], rows[0])} {ROUNDED}")
        parts.append(ids.names(np.flatnonzero(~ids.missing)))
    names = _joined(parts)
    is_plain_list = lines is not None and not (table.first_part.has_header or is_known(names).any())
    return lines if is_plain_list else names


def _lines(table: Table) -> Any:
    blocks = (block.checked(Tally()) for file in table.files for block in read_blocks(file))
    texts = [read_ids(block.lines()).names() for block in blocks]
    lines = pc.replace_substring_regex(_joined(texts), '^"([^"]*)"$', r"\1")
    return lines.filter(pc.binary_length(lines).cast("bool"))


def _joined(arrays: list[Any]) -> Any:
    texts = [array.cast(pa.large_string()) for array in arrays]
    return pa.concat_arrays([pa.nulls(0, pa.large_string()), *texts])


def _places(role: str, names: list[str]) -> list[int]:
    plain = [place for place, name in enumerate(names) if _ANY_ID.fullmatch(folded(name))]
    return named(role, dict(enumerate(names))) or plain[:1]


def _is_header(role: str, cells: list[str]) -> bool:
    return bool(_places(role, cells))


def _column(role: str, is_known: Callable[[Any], Any], part: Part) -> Places:
    """With no header it is the first. Under unknown names it is the only one with known ids."""
    filled = [place for place, name in enumerate(part.names) if not is_row_index(name)]
    places = _places(role, part.names) or (filled if part.has_header else filled[:1])
    if len(places) > 1:
        columns = part.head().columns
        places = [at for at in places if stored_kind(columns[at]) in ("text", "number")]
        places = [at for at in places if is_known(_joined([read_ids(columns[at]).names()])).any()]
    if len(places) != 1:
        raise InputError(f"cannot tell which column of {part} has the ids; name it {role}")
    return {role: places[0]}
