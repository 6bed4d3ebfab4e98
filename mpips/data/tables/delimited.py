"""A delimited text file as a part of a table."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.readers.cells import Cells
from mpips._kernels.readers.delimited import Splitter
from mpips._kernels.readers.text import is_plain
from mpips.data.files import blocks
from mpips.data.files.blocks import END, NOT_UTF8, Block, first_block, garbled_bytes, read_blocks
from mpips.data.files.counts import Tally
from mpips.data.files.file import File
from mpips.data.tables.dialect import Dialect, Hints, find_dialect
from mpips.data.tables.records import HEAD_ROWS, Indices, Marks, Part, Places, Records, Stretch

# Encoders spend some time on each column of each block, whatever its length.
_LARGE_BLOCK_BYTES, _LARGEST_BLOCK_BYTES = 2 << 20, 32 << 20
_FEW_ROWS = 1024
_BAD_QUOTE, _BAD_TEXT, _TOTALS = -1, -2, -3
_FAULTS = {
    _BAD_QUOTE: "a quote is not closed at the end of its cell",
    _BAD_TEXT: NOT_UTF8,
    _TOTALS: "the last row looks like the totals of the others, and not like data",
}
_WORD_AND_NUMBERS = rb"(?i)\W*((?:grand )?totals?|sum)\b[^a-z\d]*+\d[^a-z]*+"
_START, _STOP, _LINE, _PASSED = range(4)  # of a row that the splitter has found


class DelimitedPart(Part):
    def __init__(self, file: File, hints: Hints, head: Block | None = None) -> None:
        head = head or first_block(file)
        self.dialect = dialect = find_dialect(head, hints) if head else Dialect()
        super().__init__(file, dialect.names)
        self.thousands, self.has_header = dialect.thousands, dialect.header is not None
        self._is_list = is_list = hints.is_header is not None
        self._splitter = Splitter(
            ord(dialect.mark),
            self.width or 1,
            (dialect.header or "").encode(),
            quoting=dialect.quoting,
            stray_quotes=dialect.separator in ("\t", "::") or (is_list and dialect.mark == " "),
            empty_rows=dialect.empty_rows,
            loose=is_list,
        )
        lines = head.text.split(b"\n", dialect.lines_above + HEAD_ROWS)[:-1] if head else []
        self._first_lines = b"\n".join([*lines[dialect.lines_above :], b""])
        self._line_bytes = len(self._first_lines) // max(len(lines) - dialect.lines_above, 1)

    def count(self, begin: int, end: int) -> tuple[Marks, int]:
        """The range's first line must start a row. Its last row is followed to its end."""
        marks: list[Any] = []
        rows, inside_row, overran = 0, False, False

        def read() -> Iterator[Block]:
            nonlocal overran
            yield from read_blocks(self.file, begin, end)
            later, overran = read_blocks(self.file, end), inside_row
            while inside_row and (block := next(later, None)):
                yield block

        for stretch, next_line, next_offset in self._split({}, read(), 0):
            rows, inside_row = rows + stretch.rows, next_offset is None
            if not inside_row:
                marks.append((next_offset, rows, next_line))
        following = marks[-1][0] if overran else max(begin, end)
        usable = marks if self.file.seekable else marks[-1:]
        return np.array(usable, np.int64).reshape(-1, 3), following

    def stretches(self, places: Places, mark: Sequence[int], rows: int) -> Iterator[Stretch]:
        offset, _, line = mark
        size = _LARGE_BLOCK_BYTES if rows > _FEW_ROWS else blocks.BLOCK_BYTES
        row_bytes = self._line_bytes or 8 * len(self.names)
        size = min(max(size, min(rows, _FEW_ROWS) * row_bytes), _LARGEST_BLOCK_BYTES)
        for stretch, _, _ in self._split(places, read_blocks(self.file, offset, END, size), line):
            yield stretch

    def records(self, block: Block, text: bytes, places: Places) -> Records:
        """Return the rows, of one line each, of any block, given its normalised ``text``."""
        rows, _, _, passed_over = self._splitter.find_rows(text, True, one_line=True)
        block.tally.passed_over += 0 if len(rows) else passed_over
        stretch = self._stretch(places, text, rows, block.line_number)
        return stretch.load(np.arange(len(rows)), block.tally)

    def _first_stretch(self, places: Places) -> Stretch | None:
        """It comes from the lines that were kept, since a pipe cannot be read again."""
        if not (text := self.dialect.normalised(self._first_lines)):
            return None
        rows = self._splitter.find_rows(text, False, not self.dialect.spans_lines)[0]
        return self._stretch(places, text, rows, (self.dialect.lines_above + 1).__add__)

    def _split(
        self, places: Places, read: Iterator[Block], line: int
    ) -> Iterator[tuple[Stretch, int, int | None]]:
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
                stretch = self._stretch(places, text, rows, (line + 1).__add__, ends_file)
                rest, line = text[used:], line + lines
                yield stretch, line, None if rest else end

    def _stretch(
        self,
        places: Places,
        text: bytes,
        found: NDArray[np.int32],
        locate: Callable[[int], int],
        ends_file: bool = False,
    ) -> Stretch:
        def load(chosen: Indices, tally: Tally) -> Records:
            rows = found if len(chosen) == len(found) else found[chosen]
            wanted = np.fromiter((stored := self._stored(places)).values(), np.int64)
            cut, starts, ends, faults = self._splitter.cut(text, rows, wanted)
            if not is_plain(cut):
                garbled = garbled_bytes(text[rows[0, _START] : rows[-1, _STOP]]) + rows[0, _START]
                faults[np.diff(garbled.searchsorted(rows[:, :_LINE])).ravel() > 0] = _BAD_TEXT
            is_last = ends_file and len(chosen) and chosen[-1] == len(found) - 1 > 0
            if is_last and not self._is_list and _ends_in_totals(text, found):
                faults[-1] = _TOTALS
            tally.passed_over += int(rows[:, _PASSED].sum())
            columns = {name: Cells(starts[at], ends[at], cut) for at, name in enumerate(stored)}
            records = Records(self, rows[:, _LINE], locate, tally, columns)
            if self._is_list and faults.any():
                # A line such as `#made today` is a comment only if it cannot be a row.
                is_comment = (faults != 0) & (cut[rows[:, _START] - rows[0, _START]] == ord("#"))
                records, faults = records.pass_over(is_comment), faults[~is_comment]
            records = records.reject(faults != 0, lambda row: self._problem(faults[row]))
            return self._with_partitions(records, places)

        return Stretch(len(found), load)

    def _problem(self, fault: int) -> str:
        cells = "there is 1 cell" if fault == 1 else f"there are {fault} cells"
        return _FAULTS.get(fault, f"{cells}, and the table has {self.width} columns")


def _ends_in_totals(text: bytes, rows: NDArray[np.int32]) -> bool:
    """Say whether the last row is such as ``Total,,12.5``, with a word that no row above has."""
    start, stop = rows[-1, :_LINE]
    found = re.fullmatch(_WORD_AND_NUMBERS, text[start:stop])
    return bool(found and text.find(found[1], rows[0, _START], start) < 0)
