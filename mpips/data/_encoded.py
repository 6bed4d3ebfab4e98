"""A table's rows in a compact form, from which batches are made in any order."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.readers.features import expand, interleave
from mpips._kernels.readers.shuffle import PackedRows
from mpips.data._arrow import array_of
from mpips.data._batch import Batch, join_kept

# The offsets, keys and values of a column that has any count of keys in a row.
Ragged = tuple[NDArray[np.int64], NDArray[np.uint64], NDArray[np.float32]]
# A column's codes, and which of them each row has, unless it has its own.
Codes = tuple[NDArray[np.uint64], NDArray[np.int32] | None]


@dataclass(frozen=True)
class Codebook:
    """What codes stand for; see ``expand``."""

    names: Sequence[str]
    """Of the binned columns, then the others that have a code, and then the ragged ones."""
    binned: int
    coded: int
    bin_keys: NDArray[np.uint64]
    value_keys: NDArray[np.uint64]


class EncodedRows:
    """Room for ``capacity`` rows, each with one code a column, where a bin stands for its keys."""

    def __init__(self, book: Codebook, capacity: int) -> None:
        self._book, self._rows = book, 0
        self._codes = np.empty((capacity, book.coded), np.uint64)
        self._labels = np.empty(capacity, np.float32)
        self._weights: NDArray[np.float32] | None = None
        self._ragged = [PackedRows() for _ in book.names[book.coded :]]
        self._kept: list[Any] = []

    def __len__(self) -> int:
        return self._rows

    def __getitem__(self, rows: slice) -> Batch:
        return self.take(np.arange(*rows.indices(self._rows), dtype=np.uint32))

    @property
    def nbytes(self) -> int:
        others = sum(part.nbytes for part in [*self._ragged, *self._kept])
        return 8 * self._rows * (self._book.coded + 1) + others

    def trim(self) -> None:
        if 8 * self._rows < 7 * len(self._codes):
            self._codes = self._codes[: self._rows].copy()
        for packed in self._ragged:
            packed.trim()

    def append(
        self,
        labels: NDArray[Any],
        weights: NDArray[Any] | None,
        codes: Sequence[Codes],
        ragged: Sequence[Ragged],
        kept: Any,
    ) -> None:
        rows = slice(self._rows, self._rows + len(labels))
        self._rows = rows.stop
        self._labels[rows] = labels
        if weights is not None:
            if self._weights is None:
                self._weights = np.empty_like(self._labels)
            self._weights[rows] = weights
        interleave(list(codes), self._codes[rows])
        for packed, entries in zip(self._ragged, ragged, strict=True):
            packed.append(self._labels[rows], *entries)
        if kept is not None:
            self._kept.append(kept)

    def take(self, order: NDArray[np.uint32]) -> Batch:
        book = self._book
        ragged = [packed.take(order)[1:] for packed in self._ragged]
        gaps = sum((np.diff(offsets) for offsets, _, _ in ragged), np.zeros(len(order), np.int64))
        offsets, keys, values, columns = expand(
            self._codes[: self._rows], order, book.bin_keys, book.binned, book.value_keys, gaps
        )
        free = offsets[1:] - gaps
        for column, (own_offsets, own_keys, own_values) in enumerate(ragged, book.coded):
            counts = np.diff(own_offsets)
            places: Any = slice(None)
            if len(own_keys) < len(keys):
                places = np.repeat(free - own_offsets[:-1], counts) + np.arange(len(own_keys))
            keys[places], values[places], columns[places] = own_keys, own_values, column
            free += counts
        if len(self._kept) > 1:
            self._kept = [join_kept(self._kept).combine_chunks()]
        weights = None if self._weights is None else self._weights[order]
        kept = self._kept[0].take(array_of(order)) if self._kept else None
        rows = self._labels[order], offsets, keys, values, weights, kept
        return Batch(*rows, None, columns, book.names, book.coded)
