"""A table's rows in a compact form, from which batches are made in any order.

A row is a few codes for each column. A code is a key, or a bin, which stands for up to three keys.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.readers.coder import Coder
from mpips._kernels.readers.codes import BIN, KEY, UNUSED, VALUED_BIN, expand
from mpips._kernels.readers.shuffle import PackedRows
from mpips.data.columns import bins
from mpips.data.columns.bags import Bag
from mpips.data.columns.batch import Batch, join_kept, take_kept
from mpips.data.columns.hashing import hash_strings
from mpips.data.columns.schema import BAGS, BINNED, Feature, Schema
from mpips.data.columns.times import CYCLES
from mpips.data.tables.records import Records


class Encoded(NamedTuple):
    """All of some rows but their codes."""

    labels: NDArray[Any]
    weights: NDArray[Any] | None
    bags: list[Bag]
    numbers: NDArray[np.float64] | None
    kept: Any


class Codebook:
    """What each of a row's codes stands for; see ``expand``.

    First come the binned columns, each with its own key, its bin and its cycles as far as it has
    them. Then come the categories and the crosses. Lists and text have no codes.
    """

    def __init__(self, schema: Schema) -> None:
        binned, categories, self.bags = (
            [feature for feature in schema.features if feature.kind in kinds]
            for kinds in (BINNED, ("category",), BAGS)
        )
        self.coded = binned + categories
        self.places = {feature.name: place for place, feature in enumerate(self.coded)}
        self.crosses = [[self.coded[self.places[it]] for it in cross] for cross in schema.crosses]
        self.numbers = [place for place, feature in enumerate(binned) if feature.used]
        self.coder = Coder(len(self.coded))
        self.bins: dict[tuple[str, str], tuple[int, int]] = {}
        """For a column and "bin" or one of its cycles, the place of its code and its first bin."""
        self.columns: list[str] = []
        all_bins: list[Sequence[str]] = []
        codes: list[tuple[int, int, float]] = []  # the kind, the field and the value of each
        for feature in self.coded:
            (own_value, bin_value), field = feature.key_values, len(self.columns)
            self.columns += [feature.name] * feature.used
            unused = None if feature.used else (UNUSED, 0, 0.0)
            codes += [unused or (KEY, field, own_value)] * bool(feature.spelling)
            for part, names in bins_of(feature).items():
                self.bins[feature.name, part] = len(codes), len(all_bins)
                all_bins += names
                kind = VALUED_BIN if part == "bin" and feature.scale else BIN
                codes.append(unused or (kind, field, bin_value))
            self._add_to_coder(feature)
        for cross in self.crosses:
            codes += [(KEY, len(self.columns), 1.0)] * cross_keys(cross)
            self.columns.append(":".join(feature.name for feature in cross))
        self.first_bag = len(self.columns)
        self.columns += [feature.name for feature in self.bags]
        kinds, columns, values = np.array(codes, np.float32).reshape(-1, 3).T.copy()
        fields = columns.astype(np.uint16)
        self.codes = kinds.astype(np.uint8), fields, values, hash_strings(self.columns)[fields]

        self.names = [*chain.from_iterable(all_bins), *(it.name for it in binned if it.scale)]
        """Of the keys that bins stand for, and of those that have a number as their value."""
        self.keys = hash_strings(self.names)
        sizes = np.array(list(map(len, all_bins)), np.int64)
        places = (np.cumsum(sizes) - sizes)[:, None] + np.arange(len(bins.RESOLUTIONS))
        keys = np.append(self.keys, np.zeros(places.shape[1], np.uint64))[places]
        self.bin_keys = np.column_stack([keys, sizes.astype(np.uint64)])

    def _add_to_coder(self, feature: Feature) -> None:
        def first_bin(part: str) -> int:
            return self.bins.get((feature.name, part), (0, -1))[1]

        self.coder.add(
            feature.prefix.encode(),
            feature.spelling.rules() if feature.spelling else None,
            feature.kind if feature.kind in BINNED else "",
            feature.date_order,
            feature.kind == "number" and bool(feature.span),
            first_bin("bin"),
            feature.edges,
            feature.scale,
            [(first_bin(it), CYCLES[it].step, len(CYCLES[it].names)) for it in feature.cycles],
        )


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
    """Room for ``capacity`` rows. ``encode`` writes the codes of some to the start of an array."""

    def __init__(
        self, book: Codebook, capacity: int, encode: Callable[[Records, Any], Encoded | None]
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

    def move(self, to: Callable[[Any], Any]) -> None:
        """Replace its arrays by what ``to`` makes of them, which may be read-only."""
        self._join()
        self._codes, self._labels = to((self._codes[: self._rows], self._labels[: self._rows]))
        self._weights, self._numbers, self._kept = to((self._weights, self._numbers, self._kept))
        for packed in self._bags:
            packed.move(to)

    def _join(self) -> None:
        if len(self._kept) > 1:
            self._kept = [join_kept(self._kept).combine_chunks()]
        if len(self._numbers) > 1:
            self._numbers = [np.concatenate(self._numbers)]

    def add(self, records: Records) -> None:
        if (encoded := self._encode(records, self._codes[self._rows :])) is None:
            return
        rows = slice(self._rows, self._rows + len(encoded.labels))
        self._rows = rows.stop
        self._labels[rows] = encoded.labels
        if encoded.weights is not None:
            if self._weights is None:
                self._weights = np.ones_like(self._labels)
            self._weights[rows] = encoded.weights
        for packed, bag in zip(self._bags, encoded.bags, strict=True):
            packed.append(self._labels[rows], *bag)
        if encoded.numbers is not None:
            self._numbers.append(encoded.numbers)
        if encoded.kept is not None:
            self._kept.append(encoded.kept)

    def take(self, order: NDArray[np.uint32]) -> Batch:
        book = self._book
        bags = [packed.take(order)[1:] for packed in self._bags]
        gaps = sum((ends[1:] - ends[:-1] for ends, _, _ in bags), np.zeros(len(order), np.int64))
        codes = self._codes[: self._rows]
        offsets, keys, values, fields = expand(codes, order, *book.codes, book.bin_keys, gaps)
        free = offsets[1:] - gaps
        for field, (own_offsets, own_keys, own_values) in enumerate(bags, book.first_bag):
            counts = own_offsets[1:] - own_offsets[:-1]
            places: Any = slice(None)
            if len(own_keys) < len(keys):
                places = np.repeat(free - own_offsets[:-1], counts) + np.arange(len(own_keys))
            keys[places], values[places], fields[places] = own_keys, own_values, field
            free += counts
        self._join()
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
