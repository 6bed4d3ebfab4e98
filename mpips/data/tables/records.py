"""Rows of a table with their types, and the parts of a table that they come from."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.readers.cells import Cells
from mpips.data.files.counts import Tally
from mpips.data.files.file import File
from mpips.data.tables.arrow import array_of, cells_from
from mpips.data.tables.names import folded
from mpips.errors import InputError

HEAD_ROWS = 200
# The names under which columns are wanted, each with its place in a part.
Places: TypeAlias = dict[Any, int]
Indices: TypeAlias = NDArray[np.int64]  # of some rows, rising
# Where reading can start. Each mark is an offset in a part, and the rows and the lines above it.
Marks: TypeAlias = NDArray[np.int64]
START, OFFSET, ROW = (0, 0, 0), 0, 1


@dataclass
class Records:
    """Some columns of some rows of one part."""

    part: "Part"
    rows: NDArray[Any]
    locate: Callable[[int], int]
    """From one of ``rows``, gives what messages call it: its line, or its place, from 1."""
    tally: Tally = field(default_factory=Tally)
    columns: dict[Any, Any] = field(default_factory=dict)
    """For each name, ``Cells`` as a text file has them, or an Arrow array of any type."""

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, indices: Indices) -> "Records":
        if len(indices) == len(self):
            return self
        columns = {
            name: column.take(indices if isinstance(column, Cells) else array_of(indices))
            for name, column in self.columns.items()
        }
        return replace(self, rows=self.rows[indices], columns=columns)

    def reject(self, bad: NDArray[np.bool_], problem: Callable[[int], str]) -> "Records":
        """Raise the ``problem`` of the first ``bad`` row, or count them and return the others."""
        rows = np.flatnonzero(bad)
        self.tally.reject(len(rows), lambda: self.error(rows[0], problem(rows[0])))
        return self.take(np.flatnonzero(~bad)) if len(rows) else self

    def pass_over(self, empty: NDArray[np.bool_]) -> "Records":
        """Count rows that hold no data, and return the others."""
        self.tally.passed_over += int(np.count_nonzero(empty))
        return self.take(np.flatnonzero(~empty)) if empty.any() else self

    def error(self, row: int, problem: str) -> InputError:
        unit = "line" if self.part.file.is_text else "row"
        return InputError(f"{self.part}, {unit} {self.locate(int(self.rows[row]))}: {problem}")


class Stretch(NamedTuple):
    """Consecutive rows of a part, which cost little until those of some indices are loaded."""

    rows: int
    load: Callable[[Indices, Tally], Records]


class Part:
    """One file of a table, or a table in memory. ``str`` gives its name."""

    has_header = True
    thousands = ","
    """The mark in text such as 1,234 or 1.234 that is not a decimal mark; "?" if unknown."""
    types: Sequence[Any] | None = None
    """Of the columns that a typed part stores."""

    def __init__(self, file: File, names: Sequence[str]) -> None:
        self.file, self.width, own = file, len(names), set(map(folded, names))
        self.partitions = {n: it for n, it in file.partitions.items() if folded(n) not in own}
        """The columns after the ``width`` stored ones, with the values that its path gives."""
        self.names = [name.strip() for name in [*names, *self.partitions]] if names else []
        """Of its columns. An empty file has none."""

    def __str__(self) -> str:
        return self.file.path

    def count(self, begin: int, end: int) -> tuple[Marks, int]:
        """Return the marks in a range, counted from its start, and where the next range begins."""
        raise NotImplementedError

    def stretches(self, places: Places, mark: Sequence[int], rows: int) -> Iterator[Stretch]:
        """Yield the rows from a ``mark`` on. The caller wants about so many ``rows`` at once."""
        raise NotImplementedError

    def head(self) -> Records:
        """Return the first rows that are not bad, with each column under its place."""
        places = {place: place for place in range(len(self.names))}
        if places and (stretch := self._first_stretch(places)):
            return stretch.load(np.arange(min(stretch.rows, HEAD_ROWS)), Tally(True))
        return Records(self, np.arange(0), int, columns=dict.fromkeys(places, cells_from([])))

    def _first_stretch(self, places: Places) -> Stretch | None:
        return next(self.stretches(places, START, HEAD_ROWS), None)

    def _stored(self, places: Places) -> Places:
        return {name: place for name, place in places.items() if place < self.width}

    def _with_partitions(self, records: Records, places: Places) -> Records:
        for name in places.keys() - records.columns.keys() if self.partitions else ():
            values = cells_from(list(self.partitions.values()))
            records.columns[name] = values.take(np.full(len(records), places[name] - self.width))
        return records


def last_mark(marks: Marks, row: int) -> list[int]:
    """Return the mark from which ``row`` is reached soonest."""
    return marks[marks[:, ROW].searchsorted(row, "right") - 1 if row else 0].tolist()
