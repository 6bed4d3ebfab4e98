"""A table of named columns, in files or in memory, as records of any range of its rows.

Rows are numbered through all parts, so nothing above this module depends on where they are kept.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mpips.data.files.blocks import END
from mpips.data.files.counts import Tally
from mpips.data.files.file import refuse_pipes
from mpips.data.files.together import all_have, share_out
from mpips.data.tables.delimited import OFFSET, ROW, DelimitedPart
from mpips.data.tables.dialect import Hints
from mpips.data.tables.inputs import MemoryTable, as_input
from mpips.data.tables.names import folded
from mpips.data.tables.records import Part, Places, Records, Stretch
from mpips.data.tables.typed import MemoryPart, ParquetPart
from mpips.errors import InputError

# Marks the rows to be loaded, given their numbers.
RowChoice: TypeAlias = Callable[[NDArray[np.int64]], NDArray[np.bool_]]

_SMALLEST_SEGMENT_BYTES = 8 << 20
_OPEN_PARTS = 64
_REMEMBERED_TABLES = 8


class _Survey(NamedTuple):
    marks: list[NDArray[np.int64]]  # of each part
    headers: list[tuple[str, ...]]  # the different ones


# Of the tables that were counted last, since a job opens each one several times.
_surveys: dict[tuple[Any, ...], _Survey] = {}


class Table:
    def __init__(self, data: Any, hints: Hints | None = None) -> None:
        self.data, self._hints = as_input(data), hints or Hints()
        self.files = self.data.find()
        self.parts = len(self.files)
        self._survey: _Survey | None = None
        self.part = lru_cache(_OPEN_PARTS)(self._open)

    def __str__(self) -> str:
        return str(self.data)

    @cached_property
    def first_part(self) -> Part:
        """The first that is not an empty file, if there is one."""
        parts = map(self.part, range(self.parts))
        return next((part for part in parts if part.names), self.part(0))

    @property
    def names(self) -> list[str]:
        """The columns of the first part, and after ``count``, those that only others have.

        A folder ``name=value`` that all parts are in is left out.
        """
        names = list(self.first_part.names)
        for header in self._survey.headers[1:] if self._survey else ():
            known = set(map(folded, names))
            names += [name for name in header if folded(name) not in known]
        for name, value in self.first_part.partitions.items():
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
        if self._survey is None:
            self.count()
        assert self._survey is not None
        return [0, *accumulate(int(marks[-1, ROW]) for marks in self._survey.marks)]

    def count(self, ps: Any = None) -> int:
        """Return the count of rows. With ``ps`` it is collective, and the files are read once."""
        refuse_pipes(self.files)
        if isinstance(self.data, MemoryTable):
            self._survey = self._make_survey(None)
            return len(self.data)
        key = self._hints, *((it.version, it.options, *it.partitions) for it in self.files)
        self._survey = _surveys.pop(key, self._survey)
        if not all_have(ps, self._survey is not None) or self._survey is None:
            self._survey = self._make_survey(ps)
        _surveys[key] = self._survey
        if len(_surveys) > _REMEMBERED_TABLES:
            del _surveys[next(iter(_surveys))]
        return self.starts[-1]

    def cursor(self, choose: Callable[[Part], Places], skip_bad_lines: bool = False) -> "Cursor":
        """Return a reader of the columns that ``choose`` picks in each part."""
        return Cursor(self, choose, Tally(skip_bad_lines))

    def marked_part(self, index: int) -> Part:
        """Return a part that knows where its rows are, if they have been counted."""
        part = self.part(index)
        if isinstance(part, DelimitedPart) and self._survey:
            part.marks = self._survey.marks[index]
        return part

    def _open(self, index: int) -> Part:
        if (file := self.files[index]).is_text:
            return DelimitedPart(file, self._hints)
        return MemoryPart(self.data) if isinstance(self.data, MemoryTable) else ParquetPart(file)

    def _make_survey(self, ps: Any) -> _Survey:
        """Count each file in segments, on the guess that none starts inside a quoted cell.

        Where the segment before it shows that one does, it is counted again.
        """
        size = _segment_bytes(sum(file.size for file in self.files), ps.size if ps else 1)
        segments = [
            (index, begin, begin + size if file.seekable else END)
            for index, file in enumerate(self.files)
            for begin in (range(0, max(file.size, 1), size) if file.seekable else [0])
        ]
        counted: dict[tuple[int, int, int], tuple[NDArray[np.int64], int, tuple[str, ...]]] = {}
        headers: dict[tuple[str, ...], tuple[str, ...]] = {}  # each is held, and sent, only once

        def count(segment: tuple[int, int, int]) -> tuple[NDArray[np.int64], int, tuple[str, ...]]:
            """Return a segment's marks, where the next segment must begin, and the names."""
            index, begin, end = segment
            part: Any = self.part(index)
            names = headers.setdefault(tuple(part.names), tuple(part.names))
            if not isinstance(part, DelimitedPart):
                return np.array([[0, part.rows, 0]]), end, names
            marks, overran = part.count(begin, end)
            return marks, int(marks[-1, OFFSET]) if overran else max(begin, end), names

        while missing := [segment for segment in segments if segment not in counted]:
            counted.update(zip(missing, share_out(ps, count, missing), strict=True))
            for place, (index, begin, end) in enumerate(segments[1:]):
                if begin and segments[place] in counted:
                    segments[place + 1] = index, counted[segments[place]][1], end
        marks = [[np.zeros((1, 3), np.int64)] for _ in self.files]
        for segment in segments:
            if len(found := counted[segment][0]):
                marks[segment[0]].append(found + marks[segment[0]][-1][-1] * [0, 1, 1])
        different = dict.fromkeys(filter(None, (counted[segment][2] for segment in segments)))
        return _Survey(list(map(np.concatenate, marks)), list(different))


class Cursor:
    """Reads ranges of a table's rows. One that follows the last is the cheapest."""

    def __init__(self, table: Table, choose: Callable[[Part], Places], tally: Tally) -> None:
        self._table, self.tally = table, tally
        self._choose = lru_cache(1)(choose)
        self._index = -1  # of the part that is open
        self._stretches: Iterator[Stretch] = iter(())
        self._stretch: Stretch | None = None
        self._first = 0  # the number of that stretch's first row in the part

    def __iter__(self) -> Iterator[Records]:
        return self.read_all()

    def read_all(self, keep: RowChoice | None = None) -> Iterator[Records]:
        """Yield all rows. That needs no count of them, so a part may be a pipe."""
        first = 0
        for index in range(self._table.parts):
            for stretch in self._open(index, 0, END):
                yield self._load(stretch, 0, stretch.rows, first, keep)
                first += stretch.rows

    def read(self, start: int, stop: int, keep: RowChoice | None = None) -> Iterator[Records]:
        starts = self._table.starts
        while start < stop:
            index = bisect_right(starts, start) - 1
            row, wanted = start - starts[index], min(stop, starts[index + 1]) - start
            stretch = self._reach(index, row, wanted)
            begin = row - self._first
            end = min(begin + wanted, stretch.rows)
            yield self._load(stretch, begin, end, start - begin, keep)
            start += end - begin

    def _reach(self, index: int, row: int, wanted: int) -> Stretch:
        """Move to the stretch that holds a ``row`` of a part."""
        part = self._table.marked_part(index)
        entry, after = part.entry(row), self._first + (self._stretch.rows if self._stretch else 0)
        if index != self._index or row < self._first or entry > after:
            self._index, self._first, self._stretch = index, entry, None
            self._stretches = self._open(index, entry, wanted)
        while self._stretch is None or row >= self._first + self._stretch.rows:
            self._first += self._stretch.rows if self._stretch else 0
            self._stretch = next(self._stretches, None)
            if self._stretch is None:
                raise InputError(f"{part} lost rows while it was read; use files that are complete")
        return self._stretch

    def _open(self, index: int, entry: int, wanted: int) -> Iterator[Stretch]:
        part = self._table.marked_part(index)
        part.file.check_unchanged()
        return part.stretches(self._choose(part), entry, wanted) if part.names else iter(())

    def _load(
        self, stretch: Stretch, begin: int, end: int, first: int, keep: RowChoice | None
    ) -> Records:
        chosen = np.arange(begin, end)
        return stretch.load(chosen[keep(chosen + first)] if keep else chosen, first, self.tally)


def _segment_bytes(total: int, workers: int) -> int:
    return max(total // workers + 1, _SMALLEST_SEGMENT_BYTES)
