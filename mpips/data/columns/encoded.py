"""A table's rows in a compact form, from which batches are made in any order.

A row is a few codes for each column. A code is a key, or a bin, which stands for up to three keys.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.readers.codes import BIN, KEY, VALUED_BIN, expand, interleave
from mpips._kernels.readers.shuffle import PackedRows
from mpips.data.columns import bins
from mpips.data.columns.bags import Bag
from mpips.data.columns.batch import Batch, join_kept, take_kept
from mpips.data.columns.hashing import hash_strings
from mpips.data.columns.schema import BAGS, BINNED, Feature, Schema
from mpips.data.columns.times import CYCLES
from mpips.data.tables.records import Records

# A column's codes, and which of them each row has, unless it has its own.
Codes: TypeAlias = tuple[NDArray[np.uint64], NDArray[np.int32] | None]


@dataclass(frozen=True)
class Encoded:
    """Some rows, column by column."""

    labels: NDArray[Any]
    weights: NDArray[Any] | None
    codes: list[Codes]
    bags: list[Bag]
    numbers: NDArray[np.float64] | None
    kept: Any


class Codebook:
    """What each of a row's codes stands for; see ``expand``.

    First come the binned columns, each with its own key, its bin and its cycles as far as it has
    them. Then come the categories and the crosses. Lists and text have no codes.
    """

    def __init__(self, schema: Schema) -> None:
        self.binned, self.categories, self.bags = (
            [feature for feature in schema.features if feature.used and feature.kind in kinds]
            for kinds in (BINNED, ("category",), BAGS)
        )
        features = {feature.name: feature for feature in schema.features}
        self.crosses = [[features[name] for name in cross] for cross in schema.crosses]
        self.columns = [feature.name for feature in self.binned + self.categories]
        self.columns += map(":".join, schema.crosses)
        self.first_bag = len(self.columns)
        self.columns += [feature.name for feature in self.bags]

        self.first_bin: dict[tuple[str, str], int] = {}
        """For a column and "bin" or one of its cycles, the code of the first bin."""
        all_bins: list[Sequence[str]] = []
        codes = []  # the kind, the field and the value of each
        for field, feature in enumerate(self.binned):
            own_value, bin_value = feature.key_values
            codes += [(KEY, field, own_value)] * bool(feature.spelling)
            for part, names in bins_of(feature).items():
                self.first_bin[feature.name, part] = len(all_bins)
                all_bins += names
                kind = VALUED_BIN if part == "bin" and feature.scale else BIN
                codes.append((kind, field, bin_value))
        counts = [1] * len(self.categories) + list(map(cross_keys, self.crosses))
        for field, count in enumerate(counts, len(self.binned)):
            codes += [(KEY, field, 1.0)] * count
        kinds, fields, values = np.array(codes, np.float32).reshape(-1, 3).T.copy()
        fields = fields.astype(np.uint16)
        self.codes = kinds.astype(np.uint8), fields, values, hash_strings(self.columns)[fields]

        self.names = [*chain.from_iterable(all_bins), *(it.name for it in self.binned if it.scale)]
        """Of the keys that bins stand for, and of those that have a number as their value."""
        self.keys = hash_strings(self.names)
        sizes = np.array(list(map(len, all_bins)), np.int64)
        places = (np.cumsum(sizes) - sizes)[:, None] + np.arange(len(bins.RESOLUTIONS))
        keys = np.append(self.keys, np.zeros(places.shape[1], np.uint64))[places]
        self.bin_keys = np.column_stack([keys, sizes.astype(np.uint64)])


codebook_of = lru_cache(maxsize=2)(Codebook)  # a job reads with one schema several times


def bins_of(feature: Feature, first_level: int = 0) -> dict[str, list[Sequence[str]]]:
    """Return the names of the keys of each of a column's bins, and of each part of its cycles.

    The last one is for an empty cell. An own key already says that, so it then has no name.
    """
    found: dict[str, list[Sequence[str]]] = {}
    if feature.levels or feature.scale:
        show = bins.show_time if feature.kind == "time" or feature.span else bins.show_number
        names = bins.bin_names(feature.levels, first_level, feature.prefix, show)
        found["bin"] = [*names, [] if feature.spelling else [feature.prefix]]
    for cycle in feature.cycles:
        found[cycle] = [*([feature.prefix + name] for name in CYCLES[cycle].names), []]
    return found


def cross_keys(features: Sequence[Feature]) -> int:
    """A cross has a second key if one of its numbers may count by its value and by its bin."""
    return 1 + any(feature.spelling and feature.has_edges for feature in features)


class EncodedRows:
    """Room for ``capacity`` rows."""

    def __init__(
        self, book: Codebook, capacity: int, encode: Callable[[Records], Encoded | None]
    ) -> None:
        self._book, self._encode, self._rows = book, encode, 0
        self._codes = np.empty((capacity, len(book.codes[0])), np.uint64)
        self._labels = np.empty(capacity, np.float32)
        self._weights: NDArray[np.float32] | None = None
        self._bags = [PackedRows() for _ in book.bags]
        self._numbers: list[NDArray[np.float64]] = []
        self._kept: list[Any] = []

    def __len__(self) -> int:
        return self._rows

    def __getitem__(self, rows: slice) -> Batch:
        return self.take(np.arange(*rows.indices(self._rows), dtype=np.uint32))

    @property
    def nbytes(self) -> int:
        others: list[Any] = [*self._bags, *self._numbers, *self._kept]
        return 8 * self._rows * (self._codes.shape[1] + 1) + sum(it.nbytes for it in others)

    def trim(self) -> None:
        if 8 * self._rows < 7 * len(self._codes):
            self._codes = self._codes[: self._rows].copy()
        for packed in self._bags:
            packed.trim()

    def add(self, records: Records) -> None:
        if (encoded := self._encode(records)) is None:
            return
        rows = slice(self._rows, self._rows + len(encoded.labels))
        self._rows = rows.stop
        self._labels[rows] = encoded.labels
        if encoded.weights is not None:
            if self._weights is None:
                self._weights = np.ones_like(self._labels)
            self._weights[rows] = encoded.weights
        interleave(encoded.codes, self._codes[rows])
        for packed, bag in zip(self._bags, encoded.bags, strict=True):
            packed.append(self._labels[rows], *bag)
        if encoded.numbers is not None:
            self._numbers.append(encoded.numbers)
        if encoded.kept is not None:
            self._kept.append(encoded.kept)

    def take(self, order: NDArray[np.uint32]) -> Batch:
        book = self._book
        bags = [packed.take(order)[1:] for packed in self._bags]
        gaps = sum((np.diff(offsets) for offsets, _, _ in bags), np.zeros(len(order), np.int64))
        codes = self._codes[: self._rows]
        offsets, keys, values, fields = expand(codes, order, *book.codes, book.bin_keys, gaps)
        free = offsets[1:] - gaps
        for field, (own_offsets, own_keys, own_values) in enumerate(bags, book.first_bag):
            counts = np.diff(own_offsets)
            places: Any = slice(None)
            if len(own_keys) < len(keys):
                places = np.repeat(free - own_offsets[:-1], counts) + np.arange(len(own_keys))
            keys[places], values[places], fields[places] = own_keys, own_values, field
            free += counts
        if len(self._kept) > 1:
            self._kept = [join_kept(self._kept).combine_chunks()]
        if len(self._numbers) > 1:
            self._numbers = [np.concatenate(self._numbers)]
        return Batch(
            self._labels[order],
            offsets,
            keys,
            values,
            None if self._weights is None else self._weights[order],
            take_kept(self._kept[0], order) if self._kept else None,
            self._numbers[0][order] if self._numbers else None,
            fields,
            book.columns,
            book.first_bag,
        )
