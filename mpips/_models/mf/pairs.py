"""Pairs of keys with a number each, grouped by their first key."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.models.grouping import Numbering, merge_repeats, scatter
from mpips.keys import Keys
from mpips.training._ranking import Floats, KeyLists


class Pairs(NamedTuple):
    """A sparse matrix whose rows and columns have keys. The rows' ``keys`` are in order.

    Row ``i`` has the ``columns`` and ``values`` from ``offsets[i]`` up to ``offsets[i + 1]``.
    """

    keys: Keys
    offsets: NDArray[np.int64]
    column_keys: Keys
    columns: NDArray[np.int32]
    values: Floats

    @staticmethod
    def of(first: Keys, second: Keys, values: Floats) -> Pairs:
        collector = Collector()
        collector.add(first, second, values)
        return collector.pairs()

    @staticmethod
    def joined(parts: Sequence[Pairs]) -> Pairs:
        collector = Collector()
        for part in parts:
            collector.add(*part.listed())
        return collector.pairs()

    @property
    def sizes(self) -> NDArray[np.int64]:
        return np.diff(self.offsets)

    def listed(self) -> tuple[Keys, Keys, Floats]:
        """Return the first key, the second key and the value of each pair."""
        return self.keys.repeat(self.sizes), self.column_keys[self.columns], self.values

    def between(self, start: int, stop: int) -> Pairs:
        offsets = self.offsets[start : stop + 1]
        inside = slice(offsets[0], offsets[-1])
        columns, values = self.columns[inside], self.values[inside]
        return Pairs(self.keys[start:stop], offsets - offsets[0], self.column_keys, columns, values)

    def in_runs(self, most_pairs: int, most_rows: int = 1 << 31) -> Iterator[Pairs]:
        """Yield runs of rows within these limits. A row with more pairs is a run of its own."""
        start = 0
        while start < len(self.keys):
            stop = int(self.offsets.searchsorted(self.offsets[start] + most_pairs, "right")) - 1
            stop = min(max(stop, start + 1), start + most_rows)
            yield self.between(start, stop)
            start = stop

    def rows(self, keys: Keys) -> Pairs:
        """Return a row for each of ``keys``, in their order; that of a missing key is empty."""
        starts = self.offsets[self.keys.searchsorted(keys)]
        sizes = self.offsets[self.keys.searchsorted(keys, "right")] - starts
        offsets = np.append(0, sizes.cumsum())
        places = np.arange(offsets[-1]) + (starts - offsets[:-1]).repeat(sizes)
        return Pairs(keys, offsets, self.column_keys, self.columns[places], self.values[places])

    def compacted(self) -> Pairs:
        """Return the same pairs without the columns that none of them is in."""
        used = np.zeros(len(self.column_keys), bool)
        used[self.columns] = True
        if used.all():
            return self
        numbers = used.cumsum(dtype=np.int32) - 1
        return self._replace(column_keys=self.column_keys[used], columns=numbers[self.columns])

    def key_lists(self) -> KeyLists:
        return KeyLists(self.offsets, self.column_keys[self.columns])


class Collector:
    """Takes pairs in any order. The values of a pair that comes more than once are summed."""

    def __init__(self) -> None:
        self._rows, self._columns = Numbering(), Numbering()
        self._parts: list[tuple[NDArray[np.int32], NDArray[np.int32], Floats]] = []

    def add(self, first: Keys, second: Keys, values: Floats) -> None:
        values = np.ascontiguousarray(values, np.float32)
        self._parts.append((self._rows.add(first), self._columns.add(second), values))

    def pairs(self) -> Pairs:
        """Return all that were added. Call it once: it frees them on the way."""
        keys = self._rows.keys()
        order, sizes = np.argsort(keys), np.zeros(len(keys), np.int64)
        for rows, _, _ in self._parts:
            np.add.at(sizes, rows, 1)
        offsets, ends = np.append(0, sizes[order].cumsum()), np.empty_like(sizes)
        ends[order] = offsets[:-1]
        entries = np.empty(offsets[-1], np.int64)
        while self._parts:
            scatter(*self._parts.pop(), ends, entries)
        columns, values = merge_repeats(offsets, entries, self._columns.count)
        return Pairs(keys[order], offsets, self._columns.keys(), columns, values)
