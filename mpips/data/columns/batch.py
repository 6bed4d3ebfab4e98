"""Rows in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mpips.data.tables.arrow import array_of, pa
from mpips.data.tables.names import find_column


@dataclass(frozen=True, slots=True, eq=False)
class Batch:
    """Labelled rows in compressed sparse form.

    Row ``i`` has ``labels[i]``, and the ``keys`` and ``values`` from ``offsets[i]`` up to
    ``offsets[i + 1]``. ``len`` counts rows, and a slice selects consecutive rows without a copy.

    Rows read with ``Columns`` may also have ``weights``, the ``kept`` cells as an Arrow table, and
    their raw ``numbers`` as a matrix. ``fields`` gives each key the place of its column among the
    ``columns``; within a row, the keys of a column stand together.
    """

    labels: NDArray[np.float32]
    offsets: NDArray[np.int64]
    keys: NDArray[np.uint64]
    values: NDArray[np.float32]
    weights: NDArray[np.float32] | None = None
    kept: Any = None
    numbers: NDArray[np.float64] | None = None
    fields: NDArray[np.uint16] | None = field(default=None, repr=False)
    columns: Sequence[str] = field(default=(), repr=False)
    _first_bag: int = field(default=0, repr=False)  # lists and text are the last of the columns

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice) -> "Batch":
        if not isinstance(rows, slice) or rows.step not in (None, 1):
            raise TypeError("a Batch takes a slice of consecutive rows, such as batch[2:5]")
        start, stop, _ = rows.indices(len(self))
        offsets = self.offsets[start : max(start, stop) + 1]
        kept = None if self.kept is None else self.kept[rows]
        return self._with(rows, offsets - offsets[0], slice(offsets[0], offsets[-1]), kept)

    @staticmethod
    def concatenate(parts: Sequence["Batch"]) -> "Batch":
        """Return the rows of one or more batches, end to end."""
        first = parts[0]
        starts = np.cumsum([0, *(len(part.keys) for part in parts)])
        ends = (part.offsets[1:] + start for part, start in zip(parts, starts, strict=False))
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in ("labels", "keys", "values", "weights", "numbers", "fields")
            if getattr(first, name) is not None
        }
        kept = None if first.kept is None else join_kept([part.kept for part in parts])
        return replace(first, offsets=np.concatenate([starts[:1], *ends]), kept=kept, **arrays)

    def take(self, rows: NDArray[Any]) -> "Batch":
        """Return a copy of the rows with these indices, in their order."""
        starts = self.offsets[:-1][rows]
        counts = self.offsets[1:][rows] - starts
        offsets = np.append(0, np.cumsum(counts))
        entries = np.repeat(starts - offsets[:-1], counts) + np.arange(offsets[-1])
        return self._with(rows, offsets, entries, take_kept(self.kept, rows))

    def column(self, name: str) -> "Batch":
        """Return the same rows with only the keys of one column, or of a cross such as "a:b".

        A list has a key for each item, and text for each word and pair. Any other column has
        exactly one key a row: that of its value, or else of its narrowest bin.
        """
        if self.fields is None:
            raise ValueError("only rows that were read with format=Columns(...) have columns")
        place = find_column(name, self.columns, "the batch")
        chosen = np.flatnonzero(self.fields == place)
        offsets = np.searchsorted(chosen, self.offsets)
        if place < self._first_bag:
            chosen, offsets = chosen[offsets[:-1]], np.arange(len(self) + 1)
        return self._with(slice(None), offsets, chosen, self.kept)

    def entries(self) -> tuple[NDArray[np.int64], NDArray[np.uint64], NDArray[np.float64]]:
        """Return the row, the key and the value of each entry; the values are a column, [n, 1].

        If it has raw ``numbers``, the entries are those that are not NaN, keyed by their place.
        """
        if self.numbers is None:
            rows = np.repeat(np.arange(len(self)), np.diff(self.offsets))
            return rows, self.keys, self.values.astype(np.float64)[:, None]
        rows, places = np.nonzero(~np.isnan(self.numbers))
        return rows, places.astype(np.uint64), self.numbers[rows, places, None]

    def _with(self, rows: Any, offsets: NDArray[np.int64], entries: Any, kept: Any) -> "Batch":
        return Batch(
            self.labels[rows],
            offsets,
            self.keys[entries],
            self.values[entries],
            None if self.weights is None else self.weights[rows],
            kept,
            None if self.numbers is None else self.numbers[rows],
            None if self.fields is None else self.fields[entries],
            self.columns,
            self._first_bag,
        )


Rows: TypeAlias = Batch | list[str]


def join_rows(parts: Sequence[Any]) -> Any:
    """Return the rows of one or more ``Rows`` of the same kind, end to end."""
    if len(parts) == 1:
        return parts[0]
    is_text = isinstance(parts[0], list)
    return list(chain.from_iterable(parts)) if is_text else Batch.concatenate(parts)


def take_kept(table: Any, rows: NDArray[Any]) -> Any:
    return None if table is None else table.take(array_of(rows))


def join_kept(tables: Sequence[Any]) -> Any:
    """Return Arrow tables end to end; as text, if their files gave a column different types."""
    if any(table.schema != tables[0].schema for table in tables):
        as_text = pa.schema([(name, pa.string()) for name in tables[0].column_names])
        tables = [table.cast(as_text) for table in tables]
    return pa.concat_tables(tables)
