"""A table of named columns, in files or in memory, as records of any range of its rows.

Rows are numbered through all parts, so nothing above this module depends on where they are kept.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mpips.data.files.blocks import END
from mpips.data.files.counts import Tally
from mpips.data.files.file import refuse_pipes
from mpips.data.files.together import all_have, share_out
from mpips.data.tables.delimited import DelimitedPart
from mpips.data.tables.dialect import Hints
from mpips.data.tables.inputs import MemoryTable, as_input
from mpips.data.tables.names import folded
from mpips.data.tables.records import ROW, START, Marks, Part, Places, Records, Stretch, last_mark
from mpips.data.tables.typed import MemoryPart, ParquetPart
from mpips.errors import InputError

# Marks the rows to be loaded, given their numbers.
RowChoice: TypeAlias = Callable[[NDArray[np.int64]], NDArray[np.bool_]]
# The marks of each part, and the parts' different headers.
_Survey: TypeAlias = tuple[list[Marks], list[tuple[str, ...]]]

_SMALLEST_SEGMENT_BYTES = 8 << 20
_FIRST_CELLS = 1 << 20
_OPEN_PARTS = 64
_REMEMBERED_TABLES = 8
_surveys: dict[tuple[Any, ...], _Survey] = {}  # a job opens each table several times


class Table:
    def __init__(self, data: Any, hints: Hints | None = None) -> None:
        self.data, self._hints = as_input(data), hints or Hints()
        self.files = self.data.find()
        self.parts, self.part = len(self.files), lru_cache(_OPEN_PARTS)(self._open)
        self.marks: list[Marks] = []
        self._headers: list[tuple[str, ...]] = []

    def __str__(self) -> str:
        return str(self.data)

    @cached_property
    def first_part(self) -> Part:
        """The first that is not an empty file, if there is one."""
        return next((it for it in map(self.part, range(self.parts)) if it.names), self.part(0))

    @property
    def names(self) -> list[str]:
        """The columns of the first part, and after ``count``, those that only others have.

        A folder ``name=value`` that all parts are in is left out.
        """
        names = list(self.first_part.names)
        for header in self._headers[1:]:
            known = set(map(folded, names))
            names += [name for name in header if folded(name) not in known]
        for name, value in self.first_part.partitions.items() if names else ():
            if all(file.partitions.get(name) == value for file in self.files):
                names.remove(name.strip())
        return names

    @property
    def seekable(self) -> bool:
        """Whether reading may start at any row for little cost."""
        return all(file.seekable or file.kind == "memory" for file in self.files)

    @cached_property
    def starts(self) -> list[int]:
        """The number of each part's first row, and then the count of all rows."""
        if not self.marks:
            self.count()
        return [0, *accumulate(int(marks[-1, ROW]) for marks in self.marks)]

    def count(self, ps: Any = None) -> int:
        """Return the count of rows. With ``ps`` it is collective, and the files are read once."""
        refuse_pipes(self.files)
        if isinstance(self.data, MemoryTable):
            self.marks, self._headers = self._survey(None)
            return len(self.data)
        key = self._hints, *((it.version, it.options, *it.partitions) for it in self.files)
        survey = _surveys.pop(key, (self.marks, self._headers))
        survey = survey if all_have(ps, bool(survey[0])) else self._survey(ps)
        self.marks, self._headers = _surveys[key] = survey
        if len(_surveys) > _REMEMBERED_TABLES:
            del _surveys[next(iter(_surveys))]
        return self.starts[-1]

    def cursor(self, choose: Callable[[Part], Places], skip_bad_lines: bool = False) -> "Cursor":
        """Return a reader of the columns that ``choose`` picks in each part."""
        return Cursor(self, choose, Tally(skip_bad_lines))

    def _open(self, index: int) -> Part:
        if (file := self.files[index]).is_text:
            return DelimitedPart(file, self._hints)
        return MemoryPart(self.data) if isinstance(self.data, MemoryTable) else ParquetPart(file)

    def _survey(self, ps: Any) -> _Survey:
        """Count each file in segments, on the guess that none starts inside a quoted cell.

        Where the segment before it shows that one does, it is counted again.
        """
        size = _segment_bytes(sum(file.size for file in self.files), ps.size if ps else 1)
        segments = [
            (index, begin, begin + size if file.seekable else END)
            for index, file in enumerate(self.files)
            for begin in (range(0, max(file.size, 1), size) if file.seekable else [0])
        ]
        counted: dict[tuple[int, int, int], Any] = {}
        headers: dict[tuple[str, ...], tuple[str, ...]] = {}  # each is held, and sent, only once

        def count(segment: tuple[int, int, int]) -> tuple[Marks, int, tuple[str, ...]]:
            names = tuple((part := self.part(segment[0])).names)
            return *part.count(*segment[1:]), headers.setdefault(names, names)

        while missing := [segment for segment in segments if segment not in counted]:
            counted.update(zip(missing, share_out(ps, count, missing), strict=True))
            for place, (index, begin, end) in enumerate(segments[1:]):
                if begin and segments[place] in counted:
                    segments[place + 1] = index, counted[segments[place]][1], end
        marks = [np.array([START]) for _ in self.files]
        for segment in segments:
            above = marks[segment[0]]
            marks[segment[0]] = np.vstack([above, counted[segment][0] + above[-1] * [0, 1, 1]])
        return marks, list(dict.fromkeys(filter(None, (counted[it][2] for it in segments))))


class Cursor:
    """Reads ranges of a table's rows. One that follows the last is the cheapest."""

    def __init__(self, table: Table, choose: Callable[[Part], Places], tally: Tally) -> None:
        self._table, self._choose, self._tally = table, lru_cache(1)(choose), tally
        self._stretches: Iterator[Stretch] = iter(())
        self._index = -1  # of the part that is open
        self._first = self._after = 0  # the range in it of the stretch that was read last

    def __iter__(self) -> Iterator[Records]:
        return self.read_all()

    def read_all(self, keep: RowChoice | None = None) -> Iterator[Records]:
        """Yield all rows. That needs no count of them, so a part may be a pipe."""
        first = 0
        for index in range(self._table.parts):
            for stretch in self._open(index, START, END):
                # Many callers want only the first rows, and a wide table's stretch is long.
                few = stretch.rows if first else _FIRST_CELLS // len(self._table.part(index).names)
                for rows in np.split(np.arange(stretch.rows), [few] * (few < stretch.rows)):
                    yield self._load(stretch, rows, first, keep)
                first += stretch.rows

    def read(self, start: int, stop: int, keep: RowChoice | None = None) -> Iterator[Records]:
        starts = self._table.starts
        while start < stop:
            index = bisect_right(starts, start) - 1
            row, wanted = start - starts[index], min(stop, starts[index + 1]) - start
            self._reach(index, row, wanted)
            chosen = np.arange(row, min(row + wanted, self._after)) - self._first
            yield self._load(self._stretch, chosen, starts[index] + self._first, keep)
            start += len(chosen)

    def _reach(self, index: int, row: int, wanted: int) -> None:
        """Move to the stretch that holds a ``row`` of a part."""
        mark = last_mark(self._table.marks[index], row)
        if index != self._index or row < self._first or mark[ROW] > self._after:
            self._index, self._first, self._after = index, mark[ROW], mark[ROW]
            self._stretches = self._open(index, mark, wanted)
        while row >= self._after:
            if (stretch := next(self._stretches, None)) is None:
                path = self._table.files[index].path
                raise InputError(f"{path} lost rows while it was read; use files that are complete")
            self._stretch = stretch
            self._first, self._after = self._after, self._after + stretch.rows

    def _open(self, index: int, mark: Sequence[int], wanted: int) -> Iterator[Stretch]:
        part = self._table.part(index)
        part.file.check_unchanged()
        return part.stretches(self._choose(part), mark, wanted) if part.names else iter(())

    def _load(self, stretch: Stretch, rows: Any, first: int, keep: RowChoice | None) -> Records:
        return stretch.load(rows[keep(rows + first)] if keep else rows, self._tally)


def _segment_bytes(total: int, workers: int) -> int:
    return max(total // workers + 1, _SMALLEST_SEGMENT_BYTES)
