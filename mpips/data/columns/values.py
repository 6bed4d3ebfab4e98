"""A column, of text cells or of any Arrow type, as text, numbers, times or lists."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.readers.cells import (
    AMBIGUOUS,
    EMPTY,
    INVALID,
    TRIM,
    Cells,
    concatenate,
    duration_cells,
)
from mpips.data.columns import typed
from mpips.data.columns.unicode import plain, rewritten
from mpips.data.files.blocks import quote
from mpips.data.tables.arrow import cells_from, nulls_of, pc, values_of, whole, without_views

# Each cell's value, or NaN, and its state: GOOD, EMPTY, INVALID or AMBIGUOUS.
Read: TypeAlias = tuple[NDArray[np.float64], NDArray[np.uint8]]

_UNIX_SECONDS = 3e8, 4.2e9  # from 1979 to 2103


def as_column(values: Any) -> Any:
    """Return ``Cells`` or one Arrow array, given either, a chunked array or a list."""
    if isinstance(values, Cells):
        return values
    if isinstance(values, Sequence | np.ndarray):
        return cells_from(["" if value is None else str(value) for value in values])
    return without_views(whole(values))


def stored_kind(column: Any) -> str:
    """Return what a column's type says that it holds; see ``typed.kind_of``."""
    return "text" if isinstance(column, Cells) else typed.kind_of(column.type)


def cells_of(column: Any) -> Cells:
    """Return a column's values as text, one for each row."""
    cells, indices = typed.coded_cells(as_column(column))
    return cells if indices is None else cells.take(indices)


def numbers_of(column: Any, thousands: str) -> Read:
    return values_as("number", column, thousands)


def values_as(kind: str, column: Any, notation: str) -> Read:
    """Read a column as a "number", or in seconds as a "time" or a "duration".

    The ``notation`` of numbers is their mark between thousands. That of times is "d" or "m" for
    what comes first in 01/02/2024, or "?".
    """
    stored = stored_kind(column)
    if stored == kind and (values := typed.floats_of(column)) is not None:
        return values, np.isnan(values).view(np.uint8) * np.uint8(EMPTY)
    cells, indices = typed.coded_cells(column)
    values, states = cells.read(kind, "" if stored == kind == "number" else notation)
    return (values, states) if indices is None else (values[indices], states[indices])


def clock_cells(kind: str, column: Any, order: str) -> Cells:
    """Return cells in which each "time" or "duration" has one notation, and the rest is kept."""
    seconds, states = values_as(kind, column, order)
    written = typed.time_cells(seconds) if kind == "time" else duration_cells(seconds)
    places = np.arange(len(column)) + len(column) * (states > EMPTY)
    return concatenate([written, cells_of(column)]).take(places)


def empty_cells(count: int) -> Cells:
    return Cells(np.zeros(count, np.int32), np.zeros(count, np.int32), np.empty(0, np.uint8))


def without_word(column: Any, word: str) -> Any:
    """Return a column in which the cells that hold only ``word`` are empty."""
    if not word or stored_kind(column) != "text":
        return column
    cells, trimmed = cells_of(column), (TRIM, 0, 0, "")
    is_word = rewritten(cells, plain).hash(b"", trimmed) == cells_from([word]).hash()
    return typed.blanked(cells, is_word)


def date_order(cells: Cells) -> str:
    """Return the order of day and month in which more of the cells are dates, or "?"."""
    day, month = (np.count_nonzero(cells.read("time", order)[1] == INVALID) for order in "dm")
    return "?" if day == month else "d" if day < month else "m"


def items_of(column: Any, separator: str) -> tuple[NDArray[np.int64], Any]:
    """Return where the items of each row's list begin, and a column of the items."""
    stored = stored_kind(column)
    if stored == "list":
        lengths = pc.list_value_length(column)
        counts = np.where(nulls_of(lengths), 0, values_of(lengths))  # a null is an empty list
        return np.append(0, np.cumsum(counts, dtype=np.int64)), column.flatten()
    if stored == "text":
        return cells_of(column).split(separator.encode())
    return np.arange(len(column) + 1), column


def shown(column: Any, row: int) -> str:
    """Return a cell as a message shows it."""
    cell = column.take([row]) if isinstance(column, Cells) else column.slice(row, 1)
    return quote(cells_of(cell).joined().text.tobytes().strip())


def is_mostly_read(states: NDArray[np.uint8], share: float) -> bool:
    if not np.count_nonzero(states):
        return len(states) > 0
    filled = int(np.count_nonzero(states != EMPTY))
    return filled > 0 and int(np.count_nonzero(states == INVALID)) <= (1 - share) * filled + 1e-9


def measure_in(column: Any, thousands: str) -> str:
    """Return "whole", "fraction" or "time" if all cells that are not empty are such, or "text"."""
    cells = cells_of(column)
    numbers, states = cells.numbers(thousands)
    if (states == EMPTY).all():
        return "text"
    if (states == INVALID).any():
        return "text" if (cells.read("time", "?")[1] == INVALID).any() else "time"
    numbers, (first, last) = numbers[states != EMPTY], _UNIX_SECONDS
    if any(((numbers >= first * 1e3**n) & (numbers < last * 1e3**n)).all() for n in range(4)):
        return "time"
    return "whole" if (numbers == np.floor(numbers)).all() else "fraction"


def why_not(kind: str, state: int) -> str:
    """Return what is wrong with a cell that should be a "number", a "time" or a "duration"."""
    if state != AMBIGUOUS:
        return "is missing" if state == EMPTY else f"is not a {kind.replace('time', 'date')}"
    if kind == "time":
        return "may have the day or the month first; write dates as 2024-01-31"
    return "has a comma that may mark decimals or thousands; write numbers as 1234.5"
