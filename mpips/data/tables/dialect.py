"""The one dialect: how a delimited text file is written, worked out from its first lines.

The stages are the separator, the top row, whether that is a header, the names, and the decimal
mark. What the user has said of the file wins at each.
"""

import csv
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from mpips._kernels.readers.text import squeeze_blanks
from mpips.data.files.blocks import NOT_UTF8, Block
from mpips.data.files.file import TextOptions
from mpips.data.tables.header import (
    header_names,
    is_above_numbers,
    is_number,
    top_of_list,
    top_of_table,
    unnamed_columns,
    usual_width,
)
from mpips.data.tables.names import folded, is_numbered

BLANKS = " \t"  # as a separator, any run of spaces and tabs
_NO_SEPARATOR = "\x1f"  # of a table with one column, whose cells may then hold any other
_SEPARATORS = ("\t", ";", ",", "|", "::", " ", BLANKS)  # the likeliest first
_SHOWN = {"\t": "tabs", " ": "spaces", BLANKS: "white space", _NO_SEPARATOR: "nothing"}
_SAMPLED_LINES, _FEW_ROWS = 200, 10
_REMEMBERED_NAMES = 1 << 18
_LONGEST_SAMPLED_CELL = 1 << 16  # Python's csv refuses cells of twice this length
_MOST_WORDS_IN_A_NAME = 5
_COMMENT = re.compile(r"%%|[#%]+( |$)")
# Numbers that show which is the decimal mark, with D for that mark and T for the other.
_SURE_NUMBER = r"[^\w.,]*(\d+D(\d\d?|\d{4,})|(0|\d{4,})D\d+|\d+(T\d{3})+(D\d+|T\d{3}))[^\w.,]*"
_DECIMAL_COMMA = re.compile(_SURE_NUMBER.replace("D", ",").replace("T", "[.]"))
_DECIMAL_POINT = re.compile(_SURE_NUMBER.replace("D", "[.]").replace("T", ","))


@dataclass(frozen=True)
class Hints:
    """What a format knows of its tables, which helps to tell a header from a title or a row."""

    names: frozenset[str] = frozenset()
    """Some of the columns that it should have."""
    label: str | None = None
    """In a file with this column, a row of empty cells is only spacing."""
    is_header: Callable[[list[str]], bool] | None = None
    """Given by a format whose columns have an order, so that a header is optional. Such lists may
    also have comments."""


@dataclass(frozen=True)
class Dialect:
    separator: str = _NO_SEPARATOR
    names: tuple[str, ...] = ()
    header: str | None = None  # the line itself, which files that were joined repeat
    lines_above: int = 0  # of the first row
    quoting: bool = True
    empty_rows: bool = False  # whether a line of separators alone is a row
    thousands: str = "?"  # the mark in 1,234 or 1.234 that is not a decimal mark; "?" if unknown
    is_regular: bool = False  # whether nearly all lines are rows of one width, above 1
    spans_lines: bool = False  # whether a quoted cell has a line break
    first_row: tuple[str, ...] = ()

    def __str__(self) -> str:
        has_header = self.header is not None
        above = self.lines_above - has_header
        return (
            f"divided by {_SHOWN.get(self.separator, repr(self.separator))}, "
            f"{'with a' if has_header else 'with no'} header"
            + f", below {above} other line{'s' * (above > 1)}" * (above > 0)
            + ", with decimal commas" * (self.thousands == ".")
            + ", with quotes as plain text" * (not self.quoting)
        )

    @property
    def mark(self) -> str:
        """The one byte between the cells of ``normalised`` text."""
        return _mark_of(self.separator)

    @property
    def has_names(self) -> bool:
        """Whether this is a regular table whose header is made of short words."""
        names = [name for name in self.names if name and self.header is not None]
        are_words = all(re.search(r"[^\W\d_]", name) for name in names)
        are_short = all(len(name.split()) <= _MOST_WORDS_IN_A_NAME for name in names)
        return self.is_regular and bool(names) and are_words and are_short

    def normalised(self, text: bytes) -> bytes:
        return _normalised(text, self.separator)


class _Row(NamedTuple):
    cells: list[str]
    first_line: int
    end_line: int


class _Reading(NamedTuple):
    """The first lines as one separator divides them, from the top row on."""

    separator: str
    lines: list[str]
    rows: list[_Row]
    named: int  # how many of the names that were hinted at the top row has
    titles: int = 0


# By the hash of a file's first block, since a job opens each file several times.
_found: dict[tuple[int, Hints, TextOptions], Dialect] = {}


def find_dialect(head: Block, hints: Hints) -> Dialect:
    """Return the dialect of the file that starts with ``head``."""
    key = hash(head.text), hints, head.file.options
    if (dialect := _found.get(key)) is None:
        dialect = _find_dialect(head.text, hints, head.file.options)
        if len(_found) * len(dialect.names) > _REMEMBERED_NAMES:
            _found.clear()
        _found[key] = dialect
    if not dialect.names and not head.is_last and len(head.text) > _LONGEST_SAMPLED_CELL:
        raise head.error(0, "the file starts with too many lines that are not rows; remove them")
    if dialect.header and "\ufffd" in dialect.header:
        raise head.error(dialect.lines_above - 1, NOT_UTF8)
    return dialect


def looks_like_table(head: Block) -> bool:
    """Say whether the file has cells, where it might have been sentences with commas in them."""
    dialect = _find_dialect(head.text, Hints(), head.file.options)
    mark = dialect.separator.encode()
    is_prose = mark in b",;" and head.text.count(mark + b" ") >= 0.9 * head.text.count(mark)
    is_terse = dialect.has_names and not any(" " in name for name in dialect.names)
    return dialect.is_regular and bool(dialect.first_row) and (is_terse or not is_prose)


def _find_dialect(head: bytes, hints: Hints, options: TextOptions) -> Dialect:
    is_list = hints.is_header is not None
    comments = re.match(rb"(?:(?:%%.*|[#%]+(?: .*)?)?\n)*+" if is_list else b"", head)
    count = _SAMPLED_LINES + (comments[0].count(b"\n") if comments else 0)
    sample = b"\n".join([*head.split(b"\n", count)[:-1], b""])
    wanted = {folded(name) for name in {*hints.names, hints.label or ""} if name}
    quoting = not _has_stray_quotes(head)
    readings = [
        _read(sample, separator, quoting, wanted, hints)
        for separator in _candidates(head, options.separator, is_list)
    ]
    takes_spaces = is_list or options.header is False or all(map(is_numbered, wanted or [""]))
    reading = max(readings, key=lambda it: _merit(it, takes_spaces, is_list))
    separator, lines, rows, named, titles = reading
    if not rows:
        return Dialect()
    has_header = options.header
    if has_header is None and is_list:
        has_header = named > 0 or is_above_numbers([row.cells for row in rows])
    elif has_header is None:
        has_header = named > 0 or not (wanted and all(map(is_numbered, wanted)))
    if not has_header and _COMMENT.match(lines[rows[0].first_line]) and is_list:
        rows = rows[1:]
    body = [row.cells for row in rows[has_header:]]
    width, regular = usual_width([row.cells for row in rows])
    if has_header:
        names, lines_above = header_names(rows[0].cells, body, separator), rows[0].end_line
    else:
        names, lines_above = unnamed_columns(body, is_list), rows[0].first_line
    if has_header and is_list and len(body) > _FEW_ROWS and is_above_numbers(body, everywhere=True):
        body, lines_above = body[1:], rows[1].end_line  # units, or a second row of names
    is_spaced = hints.label is not None and folded(hints.label) in map(folded, names)
    longer = (row for row in rows if row.end_line > row.first_line + 1)
    return Dialect(
        separator,
        tuple(names),
        header=lines[rows[0].first_line] * (len(names) > 1) if has_header else None,
        lines_above=lines_above,
        quoting=quoting,
        empty_rows=not (is_spaced or is_list),
        thousands=_thousands(body, separator),
        is_regular=width > 1 and regular >= 0.9 * len(rows) and 2 * regular > len(rows) + titles,
        spans_lines=any("".join(lines[a:b]).count('"') % 2 == 0 for _, a, b in longer),
        first_row=tuple(body[0] if body else ()),
    )


def _candidates(head: bytes, given: str | None, is_list: bool) -> list[str]:
    spaces = [BLANKS] if is_list else [" ", BLANKS]
    if given:
        return spaces if given == " " else [given]
    marks = [mark for mark in _SEPARATORS[:-2] if mark.encode() in head]
    return [*marks, *spaces * (b" " in head), _NO_SEPARATOR]


def _mark_of(separator: str) -> str:
    return " " if separator == BLANKS else separator if len(separator.encode()) == 1 else "\x1e"


def _normalised(text: bytes, separator: str) -> bytes:
    """Return the same lines with one byte between their cells."""
    if separator != BLANKS:
        mark = _mark_of(separator)
        return text if mark == separator else text.replace(separator.encode(), mark.encode())
    return squeeze_blanks(text)


def _has_stray_quotes(text: bytes) -> bool:
    """Say whether this is tab-separated text that was written with no regard to quotes."""
    if b'"' not in text or text.count(b"\t") < text.count(b"\n") // 2:
        return False
    quoted = re.finditer(rb'(?m)(?:^|(?<=\t))"(?:[^"]|"")*+" *(.?)', text)
    return any(cell[1] not in (b"", b"\t") for cell in quoted)


def _read(sample: bytes, separator: str, quoting: bool, wanted: set[str], hints: Hints) -> _Reading:
    lines = _normalised(sample, separator).decode(errors="replace").split("\n")[:-1]
    mark = _mark_of(separator)
    if hints.is_header is None:
        rows = _rows(lines, mark, quoting)
        top, named = top_of_table([row.cells for row in rows], wanted) if rows else (0, 0)
        return _Reading(separator, lines, rows[top:], named, top)
    rows = _rows(["" if _COMMENT.match(line) else line for line in lines], mark, quoting)
    # The first numbers of a Matrix Market file are its size.
    rows = rows[sample.startswith(b"%%MatrixMarket") :]
    if not rows:
        return _Reading(separator, lines, rows, 0)
    top, named = top_of_list([row.cells for row in rows], separator == BLANKS, hints.is_header)
    for index in reversed(range(0 if named else rows[top].first_line)):
        if comment := _COMMENT.match(lines[index]):
            text = lines[index][comment.end() :]
            cells = [cell.strip() for cell in text.split(mark if mark in text else None)]
            if len(cells) == len(rows[top].cells) and hints.is_header(cells):
                return _Reading(separator, lines, [_Row(cells, index, index + 1), *rows[top:]], 1)
    return _Reading(separator, lines, rows[top:], named, top)


def _rows(lines: list[str], mark: str, quoting: bool) -> list[_Row]:
    """Return the rows that hold anything."""
    longest = _LONGEST_SAMPLED_CELL
    short = (
        mark.join(cell[:longest] + cell[longest:][-1:] for cell in line.split(mark))
        if len(line) > longest
        else line
        for line in lines
    )
    reader = csv.reader(
        (line + "\n" for line in short),
        delimiter=mark,
        skipinitialspace=mark != " ",
        quoting=csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE,
    )
    rows, line = [], 0
    try:
        for cells in reader:
            if any(cells := list(map(str.strip, cells))):
                rows.append(_Row(cells, line, reader.line_num))
            line = reader.line_num
    except csv.Error:
        pass  # a very long quoted cell; the rows before it are enough
    return rows


def _merit(reading: _Reading, takes_spaces: bool, is_list: bool) -> tuple[float, ...]:
    """Return how well a separator explains the first lines; more is better. The first wins ties."""
    separator, _, rows, named, _ = reading
    if not rows:
        return (-2,)
    top_width = len(rows[0].cells)
    width, count = usual_width([row.cells for row in rows])
    regular = count / len(rows)
    if separator.startswith(" ") and not is_list and (regular < 0.9 or not (named or takes_spaces)):
        return (-1,)
    if (width if is_list else top_width) == 1:
        return (named, 0.5 * (not is_list), 0) if separator == _NO_SEPARATOR else (-1,)
    splits = is_list or abs(top_width - width) <= 1
    are_numbers = is_list and all(map(is_number, filter(None, rows[-1].cells)))
    # A mark that only one line has, such as the semicolon of &amp;, leaves the others whole.
    return named, round(regular, 1) * splits + 0.01, width > 1, are_numbers


def _thousands(body: list[list[str]], separator: str) -> str:
    cells = {cell for row in body for cell in row if "," in cell or "." in cell}
    comma = any(
        _DECIMAL_COMMA.fullmatch(cell) for cell in cells if "," in cell or cell.count(".") > 1
    )
    point = any(map(_DECIMAL_POINT.fullmatch, cells))
    if comma != point:
        return "." if comma else ","
    # Where the decimal mark is a comma, spreadsheets divide cells with semicolons.
    return "?" if comma else {",": ",", ";": ""}.get(separator, "?")
