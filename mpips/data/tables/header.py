"""Finding the header among the first rows of a delimited file, and the names of the columns."""

import re
from collections import Counter
from collections.abc import Callable
from typing import TypeAlias

from mpips.data.tables.names import folded, numbered_names

Rows: TypeAlias = list[list[str]]

_MOST_LINES_ABOVE = 50
_NUMBER = re.compile(r"[-+]?(?>\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan|[-+]?inf", re.IGNORECASE)


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def usual_width(rows: Rows) -> tuple[int, int]:
    """Return the commonest count of cells, the later in a tie, and how many rows have it."""
    return Counter(map(len, reversed(rows))).most_common(1)[0] if rows else (0, 0)


def top_of_table(rows: Rows, wanted: set[str]) -> tuple[int, int]:
    """Return the first row that is no title, and how many of the ``wanted`` names it has."""
    width, _ = usual_width(rows)
    candidates = rows[:_MOST_LINES_ABOVE]
    filled = [len(cells) - cells.count("") for cells in candidates]
    merits = []
    for index, (count, cells) in enumerate(zip(filled, candidates, strict=True)):
        # A spreadsheet pads a title with empty cells.
        is_full = count >= min(width, 2) and 2 * count > max(filled) and len(cells) >= width - 1
        named = len(wanted.intersection(map(folded, cells))) if wanted else 0
        if is_full and named == len(wanted):
            return index, named
        merits.append((named * is_full, named, is_full, -index))
    _, named, _, index = max(merits)
    return -index, named


def top_of_list(
    rows: Rows, is_spaced: bool, is_header: Callable[[list[str]], bool]
) -> tuple[int, int]:
    """Return the header, if it names the format's columns, or else the first row that is no title.

    Where a header is optional, a row that may be data is never taken for a title.
    """
    width, _ = usual_width(rows)
    has_numbers = any(map(is_number, rows[-1]))
    top, whole_rows = None, 0
    for index, cells in enumerate(rows[:_MOST_LINES_ABOVE]):
        is_whole = len(cells) == width and sum(map(bool, cells)) >= min(width, 2)
        fits = width - 1 <= len(cells) and (not is_spaced or len(cells) <= width)
        if whole_rows >= 2:
            break
        if fits and is_header(cells):
            return index, 1
        is_numeric = any(map(is_number, cells[:1] if is_spaced else cells))
        is_prose = has_numbers or is_spaced or sum(map(bool, cells)) < 2
        if top is None and (is_whole or is_numeric or not is_prose):
            top = index
        whole_rows += is_whole * (1 + (is_numeric and " " not in cells[0]))  # unlike "May 3, 2024"
    return top or 0, 0


def is_above_numbers(rows: Rows, everywhere: bool = False) -> bool:
    """Say whether the first row is words above a column of numbers, or pandas's ``,0,1,2``."""
    top, *body = rows
    if not everywhere and top == ["", *map(str, range(len(top) - 1))]:
        return True
    body = [row for row in body if len(row) == len(top)]
    if not body or any(map(is_number, top)):
        return False
    numeric = [
        name not in ("", "NA", "null", "?")
        and any(cells)
        and all(map(is_number, filter(None, cells)))
        for name, cells in zip(top, zip(*body, strict=True), strict=True)
    ]
    return all(numeric) or (not everywhere and any(numeric) and (len(body) > 1 or len(top) > 2))


def header_names(header: list[str], body: Rows, separator: str) -> list[str]:
    """Return a name for each cell of a row; that of a cell which the header leaves out is empty."""
    names = [re.sub(r"^# ", "", header[0]), *header[1:]]
    width = usual_width(body)[0] or len(names)
    if width <= len(names):
        return names if any(names[width:]) else names[:width]
    if not any(any(cells[len(names) :]) for cells in body if len(cells) == width):
        return names + [""] * (width - len(names))
    # R writes no name above its row names. With commas, decimal commas would look the same.
    return ["", *names] if width == len(names) + 1 and separator != "," else names


def unnamed_columns(body: Rows, is_list: bool) -> list[str]:
    """Return the names where there is no header. A separator that ends each line makes none."""
    width = usual_width(body)[0] if is_list else len(body[0])
    if is_list and width > 2 and not any(row[-1] for row in body if len(row) == width):
        return [*numbered_names(width - 1), ""]
    return numbered_names(width)
