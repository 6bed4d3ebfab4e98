"""What a worker can ask of a shard's rows, and the one method by which it asks."""

from typing import Any, Protocol

from mpips._kernels.transport.outbox import OPERATIONS, Call
from mpips._store.steps import Rows, Sources, Stamp

PULL, PUSH, PUT, DELETE = (OPERATIONS[name] for name in ("PULL", "PUSH", "PUT", "DELETE"))
EXCHANGE_PULL, EXCHANGE_PUSH = OPERATIONS["EXCHANGE_PULL"], OPERATIONS["EXCHANGE_PUSH"]
SIGHTINGS = OPERATIONS["SIGHTINGS"]
# For arrays only. Both overwrite: LOAD at once, whatever the consistency model, and ASSIGN as PUT
# does, but keeping the optimizer's state.
LOAD, ASSIGN = max(OPERATIONS.values()) + 1, max(OPERATIONS.values()) + 2


class Route(Protocol):
    """The way to one shard: a ``LocalShard``, or to another node a ``Link`` or a ``NodeRoute``."""

    def submit(
        self,
        call: Call,
        op: int,
        keys: Any,
        rows: Rows | None,
        sources: Sources,
        extra: Rows | None,
        stamp: Stamp,
    ) -> None:
        """Start a pull into ``rows``, or a write of them, as a part of ``call``.

        Key ``i`` goes with row ``sources[i]``, or with row ``i`` if that is None. ``extra`` is
        the row that a pull gives for a missing key, or the rows that follow those of a push.
        For an exchange ``keys`` is a ``Leg``, and the ``extra`` of its push marks the rows to push.
        """
