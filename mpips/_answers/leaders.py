"""Finds the largest values of each column of a table that streams by."""

from __future__ import annotations

from collections.abc import Iterable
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

    def joined(self, other: Leaders) -> Leaders:
        self._add(other._entries)
        return self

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
