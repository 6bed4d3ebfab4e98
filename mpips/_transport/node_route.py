"""A worker's way to the shards of other nodes, if a server of its own combines the traffic."""

from typing import Any

from mpips._kernels.store.aggregate import gather, scatter
from mpips._kernels.transport.outbox import Call, RemoteShard
from mpips._store.steps import Rows, Sources, Stamp
from mpips._transport.mailbox import Bytes
from mpips._transport.operations import EXCHANGE_PULL, EXCHANGE_PUSH


class NodeRoute:
    """The ``Route`` to a ``combiner``. Nothing is packed, since the two share memory.

    An exchange's push has, for keys, the places of those that it chooses among its pull's.
    """

    def __init__(self, combiner: RemoteShard) -> None:
        self._combiner, self._traffic = combiner, combiner.traffic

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
        if rows is None or op not in (EXCHANGE_PULL, EXCHANGE_PUSH):
            self._combiner.submit(call, op, keys, rows, sources, extra, stamp)
            return
        leg, submit = keys, self._combiner.submit_bytes
        if op == EXCHANGE_PUSH:
            places, sources = leg.narrowed(extra)
            if count := len(pushed := rows if sources is None else gather(rows, sources)):
                self._traffic.keys_pushed += count
                submit(call, op, count, places, pushed, stamp, ticket=leg.ticket)
            return

        def read(reply: Bytes) -> int:
            scatter(reply.view(rows.dtype).reshape(-1, rows.shape[1]), sources, rows)
            return len(reply)

        self._traffic.keys_pulled += (count := len(leg.keys))
        submit(
            call, op, count, leg.keys, extra, stamp, None, count * rows[0].nbytes, read, leg.ticket
        )
