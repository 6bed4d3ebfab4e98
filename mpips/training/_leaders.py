"""Finds the largest values of each column of a table that streams by, and shows them by name."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpips.keys import Keys

Batches = Iterable[tuple[Keys, NDArray[Any]]]
_ENTRY = np.dtype([("column", np.int64), ("key", np.uint64), ("value", np.float64)])


class Ranking(NamedTuple):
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
    saved: Any, batches: Batches, titles: list[str], count: int, shows_values: bool = True
) -> Iterator[Ranking]:
    """Yield each column's ``count`` keys of the largest magnitude, with the names in ``saved``.

    Zeros are left out, and of equal ones the lower key comes first.
    """
    best = np.empty(0, _ENTRY)
    lowest = np.zeros(len(titles))  # the magnitude that it takes to enter each column
    for keys, values in batches:
        rows, columns = np.nonzero((np.abs(values) >= lowest) & (values != 0))
        new = np.rec.fromarrays([columns, keys[rows], values[rows, columns]], dtype=_ENTRY)
        best = np.concatenate([best, new])
        best = best[np.lexsort((best["key"], -np.abs(best["value"]), best["column"]))]
        columns = np.ascontiguousarray(best["column"])
        ranks = np.arange(len(best)) - columns.searchsorted(columns)
        best, last = best[ranks < count], best[ranks == count - 1]
        lowest[last["column"]] = np.abs(last["value"])
    starts = best["column"].searchsorted(range(1, len(titles)))
    for title, entries in zip(titles, np.split(best, starts), strict=True):
        keys, values = entries["key"], entries["value"]
        yield Ranking(title, keys.tolist(), saved.names(keys), values.tolist(), shows_values)


def labels_of(keys: list[int], names: list[str | None]) -> list[str | int]:
    """Return each key's name, or else the key."""
    return [key if name is None else name for key, name in zip(keys, names, strict=True)]


def printable(label: object) -> str:
    """Return users' text in a form that cannot steer a terminal or break a line."""
    text = str(label)
    return text if text.isprintable() else repr(text)
