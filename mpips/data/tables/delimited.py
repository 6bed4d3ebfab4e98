"""A delimited text file as a part of a table."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.readers.delimited import Splitter
from mpips._kernels.readers.text import is_plain
from mpips.data.files import blocks
from mpips.data.files.blocks import END, NOT_UTF8, Block, first_block, garbled_bytes, read_blocks
from mpips.data.files.counts import Tally
from mpips.data.files.file import File
from mpips.data.tables.dialect import Dialect, Hints, find_dialect
from mpips.data.tables.records import HEAD_ROWS, Grid, Part, Places, Records, Stretch

# Encoders spend some time on each column of each block, whatever its length.
_LARGE_BLOCK_BYTES, _LARGEST_BLOCK_BYTES = 2 << 20, 32 << 20
_FEW_ROWS = 1024
_BAD_QUOTE, _BAD_TEXT, _TOTALS = -1, -2, -3
_FAULTS = {
    _BAD_QUOTE: "a quote is not closed at the end of its cell",
    _BAD_TEXT: NOT_UTF8,
    _TOTALS: "the last row looks like the totals of the others, and not like data",
}
_WORD_AND_NUMBERS = re.compile(rb"(?i)\W*((?:grand )?totals?|sum)\b[^a-z\d]*+\d[^a-z]*+")
# A mark is a place between rows: its offset in the file, and the rows and lines above it.
OFFSET, ROW = 0, 1
_START, _STOP, _LINE, _PASSED = range(4)  # of a row that the splitter has found


class _Found(NamedTuple):
    text: bytes
    rows: NDArray[np.int32]
    line_number: Callable[[int], int]  # of the line of `text` with an index
    ends_file: bool = False

    @property
    def has_totals(self) -> bool:
        """Whether the file ends in a row such as ``Total,,12.5``, whose word no row above has."""
        start, stop = self.rows[-1, :_LINE]
        found = self.ends_file and _WORD_AND_NUMBERS.fullmatch(self.text, start, stop)
        return bool(found and self.text.find(found[1], self.rows[0, _START], start) < 0)


class DelimitedPart(Part):
    def __init__(self, file: File, hints: Hints, head: Block | None = None) -> None:
        head = head or first_block(file)
        self.dialect = dialect = find_dialect(head, hints) if head else Dialect()
        super().__init__(file, dialect.names)
        self.separator, self.thousands = dialect.mark, dialect.thousands
        self.has_header, self._is_list = dialect.header is not None, hints.is_header is not None
        self.marks = np.zeros((1, 3), np.int64)
        self._splitter = Splitter(
            ord(dialect.mark),
            len(dialect.names) or 1,
            (dialect.header or "").encode(),
            quoting=dialect.quoting,
            stray_quotes=dialect.separator in ("\t", "::")
            or (self._is_list and dialect.mark == " "),
            empty_rows=dialect.empty_rows,
            loose=self._is_list,
        )
        lines = head.text.split(b"\n", dialect.lines_above + HEAD_ROWS)[:-1] if head else []
        self._first_lines = b"\n".join([*lines[dialect.lines_above :], b""])
        self._line_bytes = len(self._first_lines) // max(len(lines) - dialect.lines_above, 1)

    def entry(self, row: int) -> int:
        return int(self._mark(row)[ROW])

    def stretches(self, places: Places, entry: int, rows: int) -> Iterator[Stretch]:
        offset, _, line = self._mark(entry).tolist()
        size = _LARGE_BLOCK_BYTES if rows > _FEW_ROWS else blocks.BLOCK_BYTES
        row_bytes = self._line_bytes or 8 * len(self.names)
        size = min(max(size, min(rows, _FEW_ROWS) * row_bytes), _LARGEST_BLOCK_BYTES)
        for found, _, _ in self._split(read_blocks(self.file, offset, END, size), line):
            yield Stretch(len(found.rows), partial(self._load, places, found))

    def records(self, block: Block, text: bytes, places: Places) -> Records:
        """Return the rows of a block from anywhere in the file, given its normalised ``text``.

        No row may span lines.
        """
        rows, _, _, passed_over = self._splitter.find_rows(text, True, one_line=True)
        block.tally.passed_over += 0 if len(rows) else passed_over
        found = _Found(text, rows, block.line_number)
        return self._load(places, found, np.arange(len(rows)), 0, block.tally)

    def count(self, begin: int, end: int) -> tuple[NDArray[np.int64], bool]:
        """Return the marks of the rows that start in a range, counted from its first line.

        That line must start a row. If the range ends inside a row, the marks go on past it, and
        the second result is true.
        """
        marks, rows, inside_row, overran = [], 0, False, False

        def read() -> Iterator[Block]:
            nonlocal overran
            yield from read_blocks(self.file, begin, end)
            later, overran = read_blocks(self.file, end), inside_row
            while inside_row and (block := next(later, None)):
                yield block

        for found, next_line, next_offset in self._split(read(), 0):
            rows, inside_row = rows + len(found.rows), next_offset is None
            if not inside_row:
                marks.append((next_offset, rows, next_line))
        return np.array(marks, np.int64).reshape(-1, 3), overran

    def rows_in(self, first_blocks: Iterator[Block]) -> int:
        return sum(len(found.rows) for found, _, _ in self._split(first_blocks, 0))

    def _first_stretches(self, places: Places) -> Iterator[Stretch]:
        if text := self.dialect.normalised(self._first_lines):
            rows = self._splitter.find_rows(text, False, not self.dialect.spans_lines)[0]
            found = _Found(text, rows, (self.dialect.lines_above + 1).__add__)
            yield Stretch(len(rows), partial(self._load, places, found))

    def _mark(self, row: int) -> NDArray[np.int64]:
        """Return the last mark up to ``row`` that can be reached without reading all before it."""
        usable = self.marks[:, ROW] if self.file.seekable else self.marks[:1, ROW]
        return self.marks[np.searchsorted(usable, row, "right") - 1 if row else 0]

    def _split(self, read: Iterator[Block], line: int) -> Iterator[tuple[_Found, int, int | None]]:
        """Yield the rows that end in each block, the next line, and its offset if it starts a row.

        The first block starts a row, on ``line``.
        """
        rest, end, above = b"", 0, self.dialect.lines_above
        for block in chain(read, [None]) if self.names else ():
            text = rest
            if block:
                text, end = rest + self.dialect.normalised(block.text), block.end
            if block and block.begin == 0:
                text, line = text.split(b"\n", above)[-1], above
            if text:
                final = block is None or len(rest) > blocks.MAX_LINE_BYTES
                rows, used, lines, _ = self._splitter.find_rows(text, final)
                ends_file = not block or block.stored_end >= self.file.size
                found = _Found(text, rows, (line + 1).__add__, ends_file and not self._is_list)
                rest, line = text[used:], line + lines
                yield found, line, None if rest else end

    def _load(
        self, places: Places, found: _Found, chosen: NDArray[np.int64], first: int, tally: Tally
    ) -> Records:
        def locate(row: int) -> int:
            return found.line_number(int(found.rows[row - first, _LINE]))

        def problem(row: int) -> str:
            cells = "there is 1 cell" if faults[row] == 1 else f"there are {faults[row]} cells"
            width = f"{cells}, and the table has {len(self.dialect.names)} columns"
            return _FAULTS.get(faults[row], width)

        rows = found.rows if len(chosen) == len(found.rows) else found.rows[chosen]
        stored = self._stored(places)
        wanted = np.fromiter(stored.values(), np.int64)
        text, starts, ends, faults = self._splitter.cut(found.text, rows, wanted)
        if not is_plain(text):
            garbled = garbled_bytes(found.text[rows[0, _START] : rows[-1, _STOP]]) + rows[0, _START]
            faults[np.diff(garbled.searchsorted(rows[:, :_LINE])).ravel() > 0] = _BAD_TEXT
        if len(chosen) and chosen[-1] == len(found.rows) - 1 > 0 and found.has_totals:
            faults[-1] = _TOTALS
        tally.passed_over += int(rows[:, _PASSED].sum())
        grid = Grid(dict(zip(stored, range(len(stored)), strict=True)), text, starts, ends)
        partitions = self._partition_cells(places, len(rows))
        records = Records(self, chosen + first, locate, tally, partitions, grid)
        if self._is_list and faults.any():
            # A line such as `#made today` is a comment only if it cannot be a row.
            is_comment = (faults != 0) & (text[rows[:, _START] - rows[0, _START]] == ord("#"))
            records, faults = records.pass_over(is_comment), faults[~is_comment]
        return records.reject(faults != 0, problem)
