"""Finds the largest values of each column of a table that streams by, and shows them by name."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips.keys import Keys

_ENTRY = np.dtype([("column", np.int64), ("key", np.uint64), ("value", np.float64)])


class Leaders:
    """The ``count`` keys of the largest magnitude in each column, as rows stream by.

    Zeros are left out, and of equal ones the lower key comes first.
    """

    def __init__(self, batches: Iterable[tuple[Keys, NDArray[Any]]], columns: int, count: int):
        self._columns, self._count = columns, count
        self._entries = np.empty(0, _ENTRY)
        self._lowest = np.zeros(columns)  # the magnitude that it takes to enter each column
        for keys, values in batches:
            rows, places = np.nonzero((np.abs(values) >= self._lowest) & (values != 0))
            self._add(np.rec.fromarrays([places, keys[rows], values[rows, places]], dtype=_ENTRY))

    def by_column(self) -> list[NDArray[Any]]:
        """Return each column's entries in order, with the fields ``key`` and ``value``."""
        return np.split(
            self._entries, self._entries["column"].searchsorted(range(1, self._columns))
        )

    def _add(self, entries: NDArray[Any]) -> None:
        entries = np.concatenate([self._entries, entries])
        entries = entries[
            np.lexsort((entries["key"], -np.abs(entries["value"]), entries["column"]))
        ]
        columns = np.ascontiguousarray(entries["column"])
        ranks = np.arange(len(entries)) - columns.searchsorted(columns)
        self._entries, last = entries[ranks < self._count], entries[ranks == self._count - 1]
        self._lowest[last["column"]] = np.abs(last["value"])


@dataclass(frozen=True)
class Ranking:
    """The first keys of a table under one ``title``. A key without a name has None."""

    title: str
    keys: list[int]
    names: list[str | None]
    values: list[float]
    shows_values: bool = True
    """False to print the names alone, on one line."""

    def entries(self) -> list[dict[str, Any]]:
        rows = zip(self.keys, self.names, self.values, strict=True)
        return [{"key": key, "name": name, "value": value} for key, name, value in rows]

    def lines(self) -> Iterator[str]:
        title = printable(self.title)
        labels = list(map(printable, labels_of(self.keys, self.names)))
        if not self.shows_values:
            yield f"{title}: {' '.join(labels)}"
            return
        yield f"{title}:" if labels else f"{title}: all are zero"
        for label, value in zip(labels, self.values, strict=True):
            yield f"{value:>12.5g}  {label}"


def rankings(
    saved: Any,
    batches: Iterable[tuple[Keys, NDArray[Any]]],
    titles: list[str],
    count: int,
    shows_values: bool = True,
) -> Iterator[Ranking]:
    """Yield the ranking of each column of ``batches``, with the names that ``saved`` has."""
    columns = Leaders(batches, len(titles), count).by_column()
    for title, entries in zip(titles, columns, strict=True):
        keys, values = entries["key"], entries["value"]
        yield Ranking(title, keys.tolist(), saved.names(keys), values.tolist(), shows_values)


def labels_of(keys: list[int], names: list[str | None]) -> list[str | int]:
    """Return each key's name, or else the key."""
    return [key if name is None else name for key, name in zip(keys, names, strict=True)]


def printable(label: object) -> str:
    """Return users' text in a form that cannot steer a terminal or break a line."""
    text = str(label)
    return text if text.isprintable() else repr(text)
