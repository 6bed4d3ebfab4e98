"""Deciding whether labels are numbers or classes, and finding a label among the classes."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.readers import cells as kernel
from mpips._kernels.readers.bins import Ranking
from mpips._kernels.readers.cells import NO_VALUE, PADDED, TRAILING_ZERO, TRUTH_WORD
from mpips.data.columns.ids import Ids, Spelling
from mpips.data.columns.sample import RUNS, Piece, SampledColumn, Sampler
from mpips.data.columns.values import is_mostly_read, stored_kind
from mpips.data.tables.arrow import cells_from
from mpips.errors import InputError

MOST_CLASSES = 1 << 16
UNKNOWN, UNSURE = -1, -2  # in place of a class's number
_NUMBER_SHARE = 0.8
_FEW_CLASSES = 100
_AS_WRITTEN = Spelling(kernel.TRIM)
_PLAIN_FOLDS = kernel.TRIM | kernel.POINT_ZERO | kernel.TRUTH


def are_classes(column: SampledColumn, wanted: str | None) -> bool:
    """Say whether labels need names: they are words, or numbers would not give them back."""
    values, states = column.read("number")
    if not is_mostly_read(states, _NUMBER_SHARE):
        return True
    if wanted == "numbers":
        return False
    shapes = column.distinct_shapes() - {NO_VALUE}
    if shapes == {TRUTH_WORD} or any(shape & PADDED for shape in shapes):
        return True
    numbers, words = column.ranked("number").distinct, column.cells().take(column.shapes() == 0)
    has_codes = bool(re.search(rb"\d[eE]\d", words.joined(b" ").text.tobytes()))  # as 1e3
    if wanted == "classes":
        is_long = len(np.unique(numbers.astype(np.float32))) < len(numbers)
        is_long |= np.abs(numbers).max(initial=0) >= 2**24
        # A word beside two numbers, or one that comes only once, is more likely a slip.
        has_words = len(numbers) > 2 and np.count_nonzero(states == kernel.INVALID) > 1
        return bool(is_long or has_codes or has_words) or any(it & TRAILING_ZERO for it in shapes)
    # As sections 3.1 and 3.10, which as numbers would be one.
    if not (rows := (column.shapes() >> 8 & 0xFF > 0) | has_codes).any():
        return False
    codes = Ids(column.cells(), Spelling()).keys[rows]
    return len(numbers) <= _FEW_CLASSES and len(np.unique(codes)) > len(np.unique(values[rows]))


def all_classes(sampler: Sampler, label: str) -> tuple[str, ...]:
    """Return every label of the table, since a rare one may be missing from any sample."""
    found: set[str] = set()

    def limited(names: set[str]) -> set[str]:
        if len(names) > MOST_CLASSES:
            raise InputError(
                f"the label {label!r} of {sampler.table} has more than {MOST_CLASSES:,} different "
                "words; is it the right column?"
            )
        return names

    def new_names(piece: Piece) -> set[str]:
        names = set(_distinct(piece.column)[0]) - found
        found.update(names)
        limited(found)
        return names

    (written,) = sampler.distinct([label], new_names)
    names = sorted(limited(written) - {""}, key=lambda name: (len(name), name))
    if not names:
        raise InputError(f"the label {label!r} is empty in every row of {sampler.table}")
    # Parts of one table may write the same class as True and 1, or as 7 and 7.0.
    plain = _respelled(names, _PLAIN_FOLDS, 0)
    if set(plain) == {"0", "1"}:
        words = {key: name for name, key in zip(names, plain, strict=True) if name.isalpha()}
        return words.get("0", "0"), words.get("1", "1")
    plain = _respelled(names, kernel.TRIM | kernel.POINT_ZERO, 0)
    return tuple(sorted(dict(zip(plain[::-1], names[::-1], strict=True)).values()))


class Classes:
    """Finds a label as it is written, or else as the only class with its value or its letters."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._classes = list(classes)
        self._lookups = [(spell, self._places(spell)) for spell in _LOOSER_AND_LOOSER]

    def __str__(self) -> str:
        return ", ".join(map(repr, self._classes[:5])) + ", ..." * (len(self._classes) > 5)

    def numbers(self, column: Any) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        """Return each row's class, UNKNOWN or UNSURE, and whether its label is missing."""
        names, which = _distinct(column)
        numbers = np.full(len(names), UNKNOWN, np.float32)
        # A stored number says nothing of how it was written.
        for spell, places in self._lookups[2 * (stored_kind(column) == "number") :]:
            unknown = np.flatnonzero(numbers == UNKNOWN)
            spelled = spell([names[place] for place in unknown])
            numbers[unknown] = [places.get(name, UNKNOWN) for name in spelled]
        return numbers[which], np.array([not name for name in names])[which]

    def _places(self, spell: Callable[[list[str]], list[str]]) -> dict[str, int]:
        alike = defaultdict(list)
        for place, name in enumerate(spell(self._classes)):
            alike[name].append(place)
        return {name: places[0] if len(places) == 1 else UNSURE for name, places in alike.items()}


class Labels:
    """The labels of a sample."""

    def __init__(self, name: str, column: SampledColumn, has_classes: bool) -> None:
        self.name, self._has_classes = name, has_classes
        labels = (
            Ids(column.cells(), Spelling(_PLAIN_FOLDS)).keys
            if has_classes
            else column.read("number")[0]
        )
        _, self._codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
        self.count = len(counts) - int(np.isnan(labels).any())
        """Of the different labels."""
        self.uncommon = len(labels) - int(counts.max())
        """The count of rows whose label is not the commonest."""
        self.targets: Any = 1.0 * (self._codes == counts.argmax()) if has_classes else labels

    def come_in_runs(self) -> bool:
        """Say whether labels in one run of the sample are more alike than those of all runs."""
        length = len(self._codes) // RUNS
        if length < 2:
            return False
        codes = self._codes[: RUNS * length]
        if not self._has_classes:
            codes = codes * min(codes.max() + 1, 8) // (codes.max() + 1)
        counts = np.unique(codes * RUNS + np.arange(len(codes)) // length, return_counts=True)[1]
        within = (counts * (counts - 1)).sum() / (len(codes) * (length - 1))
        overall = np.square(np.bincount(codes) / len(codes)).sum()
        return bool(within - overall > 0.05 * (1 - overall) > 0)

    def follow_from(self, ranking: Ranking) -> bool:
        """Say whether a column, in the order of its values, tells the labels all but exactly."""
        if self.uncommon < 5:
            return False  # so few may follow by chance
        repeats, changes, rises, falls = ranking.count_steps(self._codes)
        if 4 * repeats >= 3 * len(self._codes):
            return changes <= 0.02 * self.uncommon
        # Numbers that seldom repeat must rise or fall with them.
        return ranking.values.dtype.kind == "f" and min(rises, falls) <= 0.01 * self.uncommon


def _distinct(column: Any) -> tuple[list[str], NDArray[np.int64]]:
    """Return a column's different labels as they are written, and which of them each row has."""
    ids = Ids(column, _AS_WRITTEN)
    _, firsts, which = np.unique(ids.keys, return_index=True, return_inverse=True)
    return ids.cells_of(firsts).to_pylist(), which


def _respelled(names: list[str], folds: int, digits: int) -> list[str]:
    spelled = cells_from(names).joined(b"", (folds, digits, 0, "")).to_pylist()
    return [new or name for name, new in zip(names, spelled, strict=True)]


_LOOSER_AND_LOOSER: tuple[Callable[[list[str]], list[str]], ...] = (
    list,
    lambda names: _respelled(names, kernel.TRIM | kernel.POINT_ZERO, 0),
    lambda names: _respelled(names, kernel.TRIM | kernel.POINT_ZERO, 1),
    lambda names: [name.lower() for name in _respelled(names, _PLAIN_FOLDS, 1)],
)
