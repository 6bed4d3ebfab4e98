"""Which rows of a shard have expired for a reader, and when their memory may be freed."""

from collections.abc import Iterator

import numpy as np

from mpips._kernels.store.shard import Shard
from mpips._store.steps import Kind, Stamp, Write
from mpips._store.table_spec import TableSpec
from mpips.consistency import BSP


class Ages:
    """Under BSP a read judges rows at the step whose version it gets, whatever others have done.

    Under the other models a shard goes by the highest clock that it has seen.
    """

    def __init__(self, shard: Shard, spec: TableSpec) -> None:
        self._shard, self._spec = shard, spec
        self._lag = spec.consistency.lag if isinstance(spec.consistency, BSP) else None

    def horizon(self, stamp: Stamp) -> int:
        """Note the clock of a call, and return the lowest stamp of a row that it finds."""
        if self._lag is None:
            return self._shard.horizon(self._shard.advance(stamp.clock))
        return self._shard.horizon(stamp.clock - self._lag)

    def free_expired(self, stamp: Stamp, at_once: bool = False) -> None:
        """Free the rows that no reader can still find. The steps that are due must be taken."""
        oldest = stamp if self._lag is None else stamp._replace(clock=min(stamp.clock, stamp.floor))
        self._shard.sweep(self.horizon(oldest), at_once)

    def settle(self, stamp: Stamp) -> None:
        """Bring a shard that nobody is using up to the clock of a save or a restore."""
        self._shard.advance(stamp.clock - (self._lag or 0))
        self.free_expired(stamp, at_once=True)

    def as_seen(self, undo: list[Write], horizon: int) -> Iterator[Write]:
        """Yield ``undo`` as plain puts and deletes, for a reader with ``horizon``."""
        for write in undo:
            if write.kind != Kind.AGED_PUT:
                yield write
                continue
            keys, rows, dim = write.keys, write.values.reshape(len(write.keys), -1), self._spec.dim
            alive = rows[:, dim:].copy().view(np.uint64)[:, 0] >= horizon
            if alive.any():
                yield Write(Kind.PUT, keys[alive], rows[alive, :dim])
            if not alive.all():
                yield Write(Kind.DELETE, keys[~alive], self._spec.initial_rows(keys[~alive]))
