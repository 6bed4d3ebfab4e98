"""Writes tables as delimited text that is safe to open in a spreadsheet."""

from typing import IO, Any

import numpy as np

from mpips.data.tables.arrow import cells_from, pa, pc, scalar_of, strings_of
from mpips.errors import InputError

_FORMULA = r"^([\t\r]|\s*[-=+@])"
_NUMBER = r"^ *[-+]?[0-9][0-9.,]*([eE][-+]?[0-9]+)?$|^ *[-+]?\.[0-9]+$"
# Every usual delimiter counts, since a spreadsheet splits at the one of its own locale.
_NEEDS_QUOTES = r'[,;\t"\r\n]'
# Lines with tabs are often read by simple tools, so a comma counts only before a formula.
_NEEDS_QUOTES_BETWEEN_TABS = r'[\t"\r\n]|[,;]\s*[-=+@]'


def write_csv(table: Any, file: IO[bytes], header: bool, delimiter: str = ",") -> None:
    """Write the rows of an Arrow table, after its column names if ``header``.

    Text that a spreadsheet would run as a formula gets an apostrophe in front. A null is an
    empty cell.
    """
    for field in table.schema:
        if field.type.num_fields:
            raise InputError(
                f"column {field.name!r} has the type {field.type}, which a cell of text cannot "
                "hold; leave it out"
            )
    if header:
        _write_lines([strings_of(cells_from([n])) for n in table.column_names], file, delimiter)
    for batch in table.to_batches():
        if len(batch):
            _write_lines(batch.columns, file, delimiter)


def _write_lines(columns: list[Any], file: IO[bytes], delimiter: str) -> None:
    needs_quotes = _NEEDS_QUOTES_BETWEEN_TABS if delimiter == "\t" else _NEEDS_QUOTES
    cells = [_cells(column, needs_quotes) for column in columns]
    cells[-1] = _between("", cells[-1], "\n")
    lines = pc.binary_join_element_wise(*cells, _text(delimiter))
    _, offsets, text = lines.buffers()
    file.write(text[: np.frombuffer(offsets, np.int64)[len(lines)]])


def _cells(column: Any, needs_quotes: str) -> Any:
    if pa.types.is_dictionary(column.type):
        return _cells(column.dictionary, needs_quotes).take(column.indices).fill_null(_text(""))
    is_number = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
    if "binary" not in str(column.type):
        column = column.cast(pa.large_string())
    cells = column.cast(pa.large_binary()).fill_null(_text(""))
    if is_number:
        return cells
    risky = pc.match_substring_regex(cells, _FORMULA)
    if risky.true_count:
        risky = pc.and_not(risky, pc.match_substring_regex(cells, _NUMBER))
        cells = pc.if_else(risky, _between("'", cells, ""), cells)
    quoted = pc.match_substring_regex(cells, needs_quotes)
    if quoted.true_count:
        cells = pc.if_else(
            quoted, _between('"', pc.replace_substring(cells, '"', '""'), '"'), cells
        )
    return cells


def _between(before: str, cells: Any, after: str) -> Any:
    return pc.binary_join_element_wise(_text(before), cells, _text(after), _text(""))


def _text(text: str) -> Any:
    return scalar_of(text, pa.large_binary())
