"""Pairs of keys with a number each, grouped by their first key."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.models.grouping import merge_repeats, scatter
from mpips.keys import Keys
from mpips.training import KeyLists, Numbering, send_to_owners

if TYPE_CHECKING:
    from mpi4py import MPI

    from mpips import Worker
    from mpips.data import Batch

Floats = NDArray[np.float32]
Listed = tuple[Keys, Keys, Floats]
"""The first key, the second key and the value of some pairs."""
MaybeWorker: TypeAlias = "Worker | None"
"""None stands for a process that works alone."""
ROUND_PAIRS = 1 << 18
"""The most that a rank should send at once."""


class PairMatrix(NamedTuple):
    """A sparse matrix whose rows and columns have keys. The rows' ``keys`` are in order.

    Row ``i`` has the ``columns`` and ``values`` from ``offsets[i]`` up to ``offsets[i + 1]``.
    """

    keys: Keys
    offsets: NDArray[np.int64]
    column_keys: Keys
    columns: NDArray[np.int32]
    values: Floats

    @property
    def sizes(self) -> NDArray[np.int64]:
        return np.diff(self.offsets)

    @property
    def row_numbers(self) -> NDArray[np.int64]:
        """That of each pair."""
        return np.arange(len(self.keys)).repeat(self.sizes)

    def listed(self) -> Listed:
        return self.keys.repeat(self.sizes), self.column_keys[self.columns], self.values

    def in_runs(self, most_pairs: int, most_rows: int = 1 << 31) -> Iterator[PairMatrix]:
        """Yield runs of rows within these limits. A row with more pairs is a run of its own."""
        start = 0
        while start < len(self.keys):
            stop = int(self.offsets.searchsorted(self.offsets[start] + most_pairs, "right")) - 1
            stop = min(max(stop, start + 1), start + most_rows)
            offsets = self.offsets[start : stop + 1]
            inside = slice(offsets[0], offsets[-1])
            entries = self.column_keys, self.columns[inside], self.values[inside]
            yield PairMatrix(self.keys[start:stop], offsets - offsets[0], *entries)
            start = stop

    def rows(self, keys: Keys) -> PairMatrix:
        """Return a row for each of ``keys``, in their order; that of a missing key is empty."""
        starts = self.offsets[self.keys.searchsorted(keys)]
        sizes = self.offsets[self.keys.searchsorted(keys, "right")] - starts
        offsets = np.append(0, sizes.cumsum())
        places = np.arange(offsets[-1]) + (starts - offsets[:-1]).repeat(sizes)
        return PairMatrix(
            keys, offsets, self.column_keys, self.columns[places], self.values[places]
        )

    def has(self, rows: NDArray[Any], keys: Keys) -> NDArray[np.bool_]:
        """Say whether each of some numbered ``rows`` has a pair with that one of ``keys``."""
        numbering = Numbering()
        numbering.add(self.column_keys)
        asked = (rows << 32) + numbering.add(keys.ravel()).reshape(keys.shape)
        held = np.sort(np.append((self.row_numbers << 32) + self.columns, np.iinfo(np.int64).max))
        return held[held.searchsorted(asked)] == asked

    def compacted(self) -> PairMatrix:
        """Return the same pairs without the columns that none of them is in."""
        used = np.zeros(len(self.column_keys), bool)
        used[self.columns] = True
        if used.all():
            return self
        numbers = used.cumsum(dtype=np.int32) - 1
        return self._replace(column_keys=self.column_keys[used], columns=numbers[self.columns])

    def key_lists(self) -> KeyLists:
        return KeyLists(self.offsets, self.column_keys[self.columns])


def listed(batch: Batch) -> Listed:
    return batch.keys[::2], batch.keys[1::2], batch.labels


def collect(
    rounds: Iterable[Listed],
    comm: MPI.Intracomm | None = None,
    owners: Callable[[Keys], NDArray[Any]] | None = None,
) -> PairMatrix:
    """Return pairs that come in any order as a matrix, with the values of repeats summed.

    With ``comm`` it is collective, and each rank gets the rows that it owns.
    """
    rows, columns, dtypes = Numbering(), Numbering(), (np.uint64, np.uint64, np.float32)
    parts = [
        (rows.add(first), columns.add(second), np.ascontiguousarray(values, np.float32))
        for first, second, values in send_to_owners(comm, rounds, dtypes, owners)
    ]
    keys = rows.keys()
    order, sizes = np.argsort(keys), np.zeros(len(keys), np.int64)
    for numbers, _, _ in parts:
        np.add.at(sizes, numbers, 1)
    offsets, ends = np.append(0, sizes[order].cumsum()), np.empty_like(sizes)
    ends[order] = offsets[:-1]
    entries = np.empty(offsets[-1], np.int64)
    while parts:  # which frees them on the way
        scatter(*parts.pop(), ends, entries)
    merged = merge_repeats(offsets, entries, columns.count)
    return PairMatrix(keys[order], offsets, columns.keys(), *merged)


def allreduce(ps: MaybeWorker, own: Any, op: Any = "sum") -> Any:
    return ps.allreduce(own, op=op) if ps else own


class LocalTable:
    """Stands in for a table. Its ``keys`` are in order."""

    def __init__(self, keys: Keys, rows: NDArray[Any]) -> None:
        self._keys, self._rows, self.dim = keys, rows, rows.shape[1]

    def pull(self, keys: Keys) -> Floats:
        return self._rows[self._keys.searchsorted(keys)]

    def put(self, keys: Keys, rows: Floats) -> None:
        self._rows[self._keys.searchsorted(keys)] = rows

    def scan(self, part: None) -> Iterator[tuple[Keys, Floats]]:
        yield self._keys, self._rows
