"""The one dialect: how a delimited text file is written, worked out from its first lines.

The stages are the separator, the top row, whether that is a header, the names, and the decimal
mark. What the user has said of the file wins at each.
"""

import csv
import re
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from mpips._kernels.readers.text import squeeze_blanks
from mpips.data.files.blocks import NOT_UTF8, Block
from mpips.data.files.file import TextOptions
from mpips.data.tables import header
from mpips.data.tables.names import folded, is_numbered

BLANKS = " \t"  # as a separator, any run of spaces and tabs
_NO_SEPARATOR = "\x1f"  # of a table with one column, whose cells may then hold any other
_MARKS = ("\t", ";", ",", "|", "::")  # the likeliest first
_SHOWN = {"\t": "tabs", " ": "spaces", BLANKS: "white space", _NO_SEPARATOR: "nothing"}
_SAMPLED_LINES, _FEW_ROWS = 200, 10
_REMEMBERED_NAMES = 1 << 18
_LONGEST_CELL = 1 << 16  # of those sampled; Python's csv refuses cells of twice this length
_MOST_WORDS_IN_A_NAME = 5
_ALL_REGULAR = 1.01  # the merit of a separator that gives all lines one width
_COMMENT = re.compile(r"%%|[#%]+( |$)")
# Numbers that show which is the decimal mark, with D for that mark and T for the other.
_SURE_NUMBER = r"[^\w.,]*(\d+D(\d\d?|\d{4,})|(0|\d{4,})D\d+|\d+(T\d{3})+(D\d+|T\d{3}))[^\w.,]*"


class Hints(NamedTuple):
    """What a format knows of its tables, which helps to tell a header from a title or a row."""

    names: frozenset[str] = frozenset()
    """Some of the columns that it should have."""
    label: str | None = None
    """In a file with this column, a row of empty cells is only spacing."""
    is_header: Callable[[list[str]], bool] | None = None
    """Given for a list, whose columns have an order. It may have comments, and no header."""


class Dialect(NamedTuple):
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
        separator = " " if self.separator == BLANKS else self.separator
        return separator if len(separator.encode()) == 1 else "\x1e"

    @property
    def has_names(self) -> bool:
        """Whether this is a regular table whose header is made of short words."""
        names = [name for name in self.names if name and self.header is not None]
        are_words = all(re.search(r"[^\W\d_]", name) for name in names)
        are_short = all(len(name.split()) <= _MOST_WORDS_IN_A_NAME for name in names)
        return self.is_regular and bool(names) and are_words and are_short

    def normalised(self, text: bytes) -> bytes:
        """Return the same lines with one byte between their cells."""
        if self.separator == BLANKS:
            return squeeze_blanks(text)
        is_normal = self.mark == self.separator
        return text if is_normal else text.replace(self.separator.encode(), self.mark.encode())


# By the hash of a file's first block, since a job opens each file several times.
_found: dict[tuple[int, Hints, TextOptions], Dialect] = {}


def find_dialect(head: Block, hints: Hints) -> Dialect:
    """Return the dialect of the file that starts with ``head``."""
    key = hash(head.text), hints, head.file.options
    if (dialect := _found.get(key)) is None:
        dialect = _best_reading(head, hints).dialect()
        if len(_found) * len(dialect.names) > _REMEMBERED_NAMES:
            _found.clear()
        _found[key] = dialect
    if not dialect.names and not head.is_last and len(head.text) > _LONGEST_CELL:
        raise head.error(0, "the file starts with too many lines that are not rows; remove them")
    if dialect.header and "\ufffd" in dialect.header:
        raise head.error(dialect.lines_above - 1, NOT_UTF8)
    return dialect


def looks_like_table(head: Block, names: frozenset[str]) -> bool:
    """Say whether the file has cells, perhaps under these ``names``, and not just sentences."""
    dialect = (reading := _best_reading(head, Hints(names))).dialect()
    mark = dialect.separator.encode()
    is_prose = mark in b",;" and head.text.count(mark + b" ") >= 0.9 * head.text.count(mark)
    is_terse = dialect.has_names and (reading.named > 0 or " " not in "".join(dialect.names))
    has_cells = dialect.is_regular and (b" " not in mark or b'"' in head.text)  # not just words
    return has_cells and bool(dialect.first_row) and (is_terse or not is_prose)


def _best_reading(head: Block, hints: Hints) -> "_Reading":
    """Try each separator in turn, until one explains everything. The first wins a tie."""
    text, given, is_list = head.text, head.file.options.separator, bool(hints.is_header)
    comments = re.match(rb"(?:(?:%%.*|[#%]+(?: .*)?)?\n)*+" if is_list else b"", text)
    count = _SAMPLED_LINES + (comments[0].count(b"\n") if comments else 0)
    sample = b"\n".join([*text.split(b"\n", count)[:-1], b""])
    spaces, quoting = [BLANKS] if is_list else [" ", BLANKS], not _has_stray_quotes(text)
    present = [*(it for it in _MARKS if it.encode() in text), *spaces * (b" " in text)]
    readings = []
    for separator in spaces if given == " " else [given] if given else [*present, _NO_SEPARATOR]:
        form = Dialect(separator, quoting=quoting)
        readings.append(reading := _Reading(sample, form, hints, head.file.options.header))
        if reading.merit() >= (len(reading.wanted) or is_list, _ALL_REGULAR, True):
            break
    return max(readings, key=_Reading.merit)


class _Reading:
    """The first lines as one separator divides them: the ``rows`` from the top row on.

    Each has the ``spans`` of its lines. The top row has so many of the hinted names: ``named``.
    """

    def __init__(self, sample: bytes, form: Dialect, hints: Hints, has_header: bool | None) -> None:
        self.form, self.hints, self.has_header = form, hints, has_header
        self.wanted = {folded(name) for name in {*hints.names, hints.label or ""} if name}
        self.lines = lines = form.normalised(sample).decode(errors="replace").split("\n")[:-1]
        self.is_list, top, self.named = bool(hints.is_header), 0, 0
        uncommented = ["" if _COMMENT.match(it) else it for it in lines] if self.is_list else lines
        rows, spans = _rows(uncommented, form)
        if self.is_list and sample.startswith(b"%%MatrixMarket"):  # its first numbers are its size
            del rows[:1], spans[:1]
        if rows and hints.is_header:
            top, self.named = header.top_of_list(rows, form.separator == BLANKS, hints.is_header)
        elif rows:
            top, self.named = header.top_of_table(rows, self.wanted)
        self.rows, self.spans, self.titles = rows[top:], spans[top:], top
        if rows and hints.is_header and not self.named:
            self._look_in_comments(hints.is_header)

    def merit(self) -> tuple[float, ...]:
        """Return how well the separator explains the lines; more is better."""
        separator, rows, is_list = self.form.separator, self.rows, self.is_list
        if not rows:
            return (-2,)
        width, count = header.usual_width(rows)
        regular, top_width = count / len(rows), len(rows[0])
        takes_spaces = self.named or self.has_header is False or self._wants_no_header()
        if separator.startswith(" ") and not is_list and (regular < 0.9 or not takes_spaces):
            return (-1,)
        if (width if is_list else top_width) == 1:
            return (self.named, 0.5 * (not is_list), 0) if separator == _NO_SEPARATOR else (-1,)
        splits = is_list or abs(top_width - width) <= 1
        are_numbers = is_list and all(map(header.is_number, filter(None, rows[-1])))
        # A mark that only one line has, such as the semicolon of &amp;, leaves the others whole.
        return self.named, round(regular, 1) * splits + 0.01, width > 1, are_numbers

    def dialect(self) -> Dialect:
        rows, spans, lines, is_list = self.rows, self.spans, self.lines, self.is_list
        if not rows:
            return Dialect()
        has_header = True if self.has_header is None and self.named else self.has_header
        if has_header is None:
            has_header = header.is_above_numbers(rows) if is_list else not self._wants_no_header()
        if is_list and not has_header and _COMMENT.match(lines[spans[0][0]]):
            rows, spans = rows[1:], spans[1:]
        body, (width, regular) = rows[has_header:], header.usual_width(rows)
        if has_header:
            names, above = header.header_names(rows[0], body, self.form.separator), spans[0][1]
        else:
            names, above = header.unnamed_columns(body, is_list), spans[0][0]
        may_have_units = has_header and is_list and len(body) > _FEW_ROWS  # or more names
        if may_have_units and header.is_above_numbers(body, everywhere=True):
            body, above = body[1:], spans[1][1]
        label, line_count = self.hints.label, len(rows) + self.titles
        return self.form._replace(
            names=tuple(names),
            header=lines[spans[0][0]] * (len(names) > 1) if has_header else None,
            lines_above=above,
            empty_rows=not (is_list or (label is not None and folded(label) in map(folded, names))),
            thousands=_thousands(body, self.form.separator, is_list),
            is_regular=width > 1 and regular >= 0.9 * len(rows) and 2 * regular > line_count,
            spans_lines=any("".join(lines[a:b]).count('"') % 2 == 0 for a, b in spans if b > a + 1),
            first_row=tuple(body[0] if body else ()),
        )

    def _wants_no_header(self) -> bool:
        return bool(self.wanted) and all(map(is_numbered, self.wanted))

    def _look_in_comments(self, is_header: Callable[[list[str]], bool]) -> None:
        """NumPy writes a header as a comment."""
        for index in reversed(range(self.spans[0][0])):
            if comment := _COMMENT.match(self.lines[index]):
                text, mark = self.lines[index][comment.end() :], self.form.mark
                cells = [cell.strip() for cell in text.split(mark if mark in text else None)]
                if len(cells) == len(self.rows[0]) and is_header(cells):
                    self.rows, self.spans = [cells, *self.rows], [(index, index + 1), *self.spans]
                    self.named, self.titles = 1, 0
                    return


def _rows(lines: list[str], form: Dialect) -> tuple[header.Rows, list[tuple[int, int]]]:
    """Return the rows that hold anything, and the range of each one's lines."""
    mark, quote = form.mark, '"' if form.quoting else None

    def shortened(line: str) -> str:
        return mark.join(it[:_LONGEST_CELL] + it[_LONGEST_CELL:][-1:] for it in line.split(mark))

    short = ((shortened(line) if len(line) > _LONGEST_CELL else line) + "\n" for line in lines)
    reader = csv.reader(short, delimiter=mark, skipinitialspace=mark != " ", quotechar=quote)
    rows, spans, line = [], [], 0
    with suppress(csv.Error):  # a very long quoted cell; the rows before it are enough
        for cells in reader:
            if any(cells := list(map(str.strip, cells))):
                rows.append(cells)
                spans.append((line, reader.line_num))
            line = reader.line_num
    return rows, spans


def _has_stray_quotes(text: bytes) -> bool:
    """Say whether this is tab-separated text that was written with no regard to quotes."""
    if b'"' not in text or text.count(b"\t") < text.count(b"\n") // 2:
        return False
    quoted = re.finditer(rb'(?m)(?:^|(?<=\t))"(?:[^"]|"")*+" *(.?)', text)
    return any(cell[1] not in (b"", b"\t") for cell in quoted)


def _thousands(body: header.Rows, separator: str, is_list: bool) -> str:
    def shows(cells: list[str], decimal: str, other: str) -> bool:
        pattern = _SURE_NUMBER.replace("D", decimal).replace("T", other)
        return bool(cells) and any(map(re.compile(pattern).fullmatch, cells))

    cells = [cell for row in body for cell in row if "," in cell or "." in cell]
    comma = shows([cell for cell in cells if "," in cell or cell.count(".") > 1], ",", "[.]")
    if comma != shows(cells, "[.]", ","):
        return "." if comma else ","
    if is_list and cells and separator != "," and any(map(_are_counts, zip(*body, strict=False))):
        return "."
    # Where the decimal mark is a comma, spreadsheets divide cells with semicolons.
    return "?" if comma else {",": ",", ";": ""}.get(separator, "?")


def _are_counts(column: tuple[str, ...]) -> bool:
    """Say whether such as 1.531 and 560 are both common. Of decimals, hardly any would be whole."""
    patterns = r"[1-9]\d{0,2}\.\d{3}", r"[1-9]\d\d?"
    return all(sum(bool(re.fullmatch(it, cell)) for cell in column) >= 5 for it in patterns)
