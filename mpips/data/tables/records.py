"""Rows of a table with their types, and the parts of a table that they come from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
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


class Grid(NamedTuple):
    """Cells of delimited text. ``starts`` and ``ends`` have a line for each of the ``names``."""

    names: dict[Any, int]
    text: NDArray[np.uint8]
    starts: NDArray[np.int32]
    ends: NDArray[np.int32]


@dataclass(frozen=True)
class Records:
    """Some columns of some rows of one part."""

    part: "Part"
    rows: NDArray[np.int64]
    """The number of each row in the whole table, from 0."""
    locate: Callable[[int], int]
    """From such a number, gives what messages call the row: its line, or its place, from 1."""
    tally: Tally = field(default_factory=Tally)
    arrays: dict[Any, Any] = field(default_factory=dict)
    grid: Grid | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def columns(self) -> dict[Any, Any]:
        """For each name, ``Cells`` as a text file has them, or an Arrow array of any type."""
        if self.grid is None:
            return self.arrays
        names, text, starts, ends = self.grid
        return {name: Cells(starts[at], ends[at], text) for name, at in names.items()} | self.arrays

    def take(self, indices: NDArray[np.int64]) -> "Records":
        arrays = {
            name: column.take(indices if isinstance(column, Cells) else array_of(indices))
            for name, column in self.arrays.items()
        }
        if grid := self.grid:
            grid = grid._replace(
                starts=grid.starts.take(indices, 1), ends=grid.ends.take(indices, 1)
            )
        return replace(self, rows=self.rows[indices], arrays=arrays, grid=grid)

    def filter(self, chosen: NDArray[np.bool_]) -> "Records":
        return self if chosen.all() else self.take(np.flatnonzero(chosen))

    def reject(self, bad: NDArray[np.bool_], problem: Callable[[int], str]) -> "Records":
        """Raise the ``problem`` of the first ``bad`` row, or count them and return the others."""
        first = int(bad.argmax()) if len(bad) else 0
        self.tally.reject(int(np.count_nonzero(bad)), lambda: self.error(first, problem(first)))
        return self.filter(~bad)

    def pass_over(self, empty: NDArray[np.bool_]) -> "Records":
        """Count rows that hold no data, and return the others."""
        self.tally.passed_over += int(np.count_nonzero(empty))
        return self.filter(~empty)

    def error(self, row: int, problem: str) -> InputError:
        unit = "line" if self.part.file.is_text else "row"
        return InputError(f"{self.part}, {unit} {self.locate(int(self.rows[row]))}: {problem}")


class Stretch(NamedTuple):
    """Consecutive rows of a part, which cost little until some of them are loaded."""

    rows: int
    load: Callable[[NDArray[np.int64], int, Tally], Records]
    """Takes the rising indices of some of them, and the number of the first in the table."""


class Part(ABC):
    """One file of a table, or a table in memory. ``str`` gives its name."""

    has_header = True
    separator = ""
    thousands = ","
    """The mark in text such as 1,234 or 1.234 that is not a decimal mark; "?" if unknown."""
    types: Sequence[Any] | None = None
    """Of the columns that a typed part stores."""

    def __init__(self, file: File, names: Sequence[str]) -> None:
        self.file = file
        own = set(map(folded, names))
        self.partitions = {
            name: value
            for name, value in file.partitions.items()
            if own and folded(name) not in own
        }
        """The last columns, which come from its path, with their values."""
        self.names = [name.strip() for name in [*names, *self.partitions]]
        """Of its columns. An empty file has none."""

    def __str__(self) -> str:
        return self.file.path

    @abstractmethod
    def entry(self, row: int) -> int:
        """Return the last row, up to ``row``, at which reading can start."""

    @abstractmethod
    def stretches(self, places: Places, entry: int, rows: int) -> Iterator[Stretch]:
        """Yield the rows from an ``entry`` on. The caller wants about so many ``rows`` at once."""

    def head(self) -> Records:
        """Return the first rows that are not bad, with each column under its place."""
        places = {place: place for place in range(len(self.names))}
        for stretch in self._first_stretches(places) if places else ():
            return stretch.load(np.arange(min(stretch.rows, HEAD_ROWS)), 0, Tally(True))
        return Records(self, np.arange(0), int, arrays=dict.fromkeys(places, cells_from([])))

    def _first_stretches(self, places: Places) -> Iterator[Stretch]:
        return self.stretches(places, 0, HEAD_ROWS)

    def _stored(self, places: Places) -> Places:
        first_partition = len(self.names) - len(self.partitions)
        return {name: place for name, place in places.items() if place < first_partition}

    def _partition_cells(self, places: Places, rows: int) -> dict[Any, Cells]:
        if not self.partitions:
            return {}
        values = cells_from(list(self.partitions.values()))
        first = len(self.names) - len(values)
        return {
            name: values.take(np.full(rows, place - first))
            for name, place in places.items()
            if place >= first
        }
