"""Noticing that a column holds values that training never saw."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from mpips.data.columns.batch import Batch
from mpips.data.columns.schema import Schema

_MOST_ROWS, _MOST_KEYS = 1 << 16, 1 << 19
_FEWEST_SURPRISES = 5


class DriftWatch:
    """Counts the unknown values of each column in the first batches that it is given."""

    def __init__(
        self, schema: Schema, known: Callable[[NDArray[np.uint64]], NDArray[np.bool_]]
    ) -> None:
        self._expected = {it.name: it.unknown for it in schema.features if it.kind != "matrix"}
        for it in schema.features:
            if it.span and it.spelling and it.key_values[1] == 1:  # later Unix times are all new
                del self._expected[it.name]
        self._known, self._rows, self._keys = known, 0, 0
        self._counts: dict[str, NDArray[np.int64]] = {}  # of unknown values, and of all

    @property
    def full(self) -> bool:
        """Whether it has seen enough, and passes over further batches."""
        return self._rows >= _MOST_ROWS or self._keys >= _MOST_KEYS or not self._expected

    def add(self, batch: Batch) -> None:
        if self.full or batch.fields is None or not len(batch.keys):
            return
        batch = batch[: max(len(batch) * _MOST_KEYS // len(batch.keys), 1)]
        assert batch.fields is not None
        self._rows, self._keys = self._rows + len(batch), self._keys + len(batch.keys)
        # A column's first key in a row is its most exact one. In a list or text, all count.
        counted = np.append(True, batch.fields[1:] != batch.fields[:-1])
        counted[batch.offsets[:-1][np.diff(batch.offsets) > 0]] = True
        counted |= batch.fields >= batch._first_bag
        fields, unknown = batch.fields[counted], ~self._known(batch.keys[counted])
        counts = (np.bincount(it, minlength=len(batch.columns)) for it in (fields[unknown], fields))
        for name, found in zip(batch.columns, np.column_stack([*counts]), strict=True):
            self._counts[name] = self._counts.get(name, 0) + found

    def warnings(self) -> list[str]:
        found = []
        for name, (unknown, count) in self._counts.items():
            expected = self._expected.get(name, 1.0)
            limit = min(2 * expected + 0.1, (1 + expected) / 2)
            surprises = unknown - expected * count
            noise = 3 * np.sqrt(count * expected * (1 - expected))
            if unknown > limit * count and surprises >= max(noise, _FEWEST_SURPRISES, count / 10):
                found.append(
                    f"column {name!r}: {unknown / count:.0%} of its values are unknown to the "
                    f"model, where training would expect {expected:.0%}; has the data changed, or "
                    "how it is written?"
                )
        return found
