"""The path to a shard on the same node: the worker's own kernels, with no message."""

import numpy as np
from numpy.typing import NDArray

from mpips._store.spec import TableSpec
from mpips._store.steps import Rows, Sources, Stamp
from mpips._store.stored_table import StoredTable
from mpips._transport.traffic import Traffic
from mpips.keys import Keys


class DirectPath:
    """Has the methods of ``RequestPath``, but each is finished when it returns."""

    def __init__(self, stored: StoredTable, traffic: Traffic) -> None:
        self._stored, self._traffic = stored, traffic

    def redeclare(self, spec: TableSpec) -> None:
        self._stored = StoredTable(self._stored.arena, self._stored.place, spec)

    def pull(
        self, keys: Keys, out: Rows, sources: Sources, fill: Rows | None, stamp: Stamp
    ) -> None:
        self._traffic.keys_pulled += len(keys)
        self._stored.pull(keys, out, sources, fill, stamp)

    def push(
        self, keys: Keys, values: Rows, sources: Sources, sums: Rows | None, stamp: Stamp
    ) -> None:
        self._traffic.keys_pushed += len(keys)
        self._traffic.staleness[self._stored.push(keys, values, sources, sums, stamp)] += 1

    def put(self, keys: Keys, values: Rows, sources: Sources, stamp: Stamp) -> None:
        self._traffic.keys_pushed += len(keys)
        self._stored.put(keys, values, sources, stamp)

    def delete(self, keys: Keys, stamp: Stamp) -> None:
        self._stored.delete(keys, stamp)

    def count(self, stamp: Stamp) -> int:
        return self._stored.count(stamp)

    def scan(self, cursor: int, end: int, whole: bool) -> tuple[int, Keys, Rows]:
        return self._stored.scan(cursor, end, whole)

    def load(self, keys: Keys, rows: Rows) -> None:
        self._stored.load(keys, rows)

    def evict(self, keys: Keys) -> None:
        self._stored.evict(keys)

    def sketch(self) -> NDArray[np.uint16]:
        return self._stored.sketch()

    def merge_sketch(self, sketch: NDArray[np.uint16]) -> None:
        self._stored.merge_sketch(sketch)
