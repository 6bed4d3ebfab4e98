"""The path to a shard on another node: one packed request, which its owner computes."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.aggregate import gather, scatter
from mpips._store.spec import TableSpec
from mpips._store.steps import Rows, Sources, Stamp
from mpips._transport.codec import codec_for
from mpips._transport.mailbox import Bytes, Mailbox, Message, Reply, Topic, as_bytes
from mpips._transport.traffic import Traffic
from mpips.consistency import ASP, SSP
from mpips.keys import Keys

_PIECE_BYTES = 1 << 18
_NOBODY = Stamp(0)
_STAMP_END = 2 + len(Stamp._fields)


class Op(IntEnum):
    PULL = 0
    PUSH = 1
    PUSH_MORE = 2
    PUT = 3
    DELETE = 4
    COUNT = 5
    SCAN = 6
    LOAD = 7
    EVICT = 8
    SKETCH = 9
    MERGE_SKETCH = 10


class Channel:
    """Requests about one table or array, number ``index``, to the server at ``rank``."""

    def __init__(
        self, mailbox: Mailbox, rank: int, topic: Topic, index: int, traffic: Traffic
    ) -> None:
        self.mailbox, self.rank, self._topic, self._index = mailbox, rank, topic, index
        self.traffic = traffic

    def ask(
        self,
        op: Op,
        arrays: Sequence[NDArray[Any]] = (),
        stamp: Stamp = _NOBODY,
        numbers: Sequence[int] = (),
        read: Callable[[Message], Any] = lambda message: message,
        into: Bytes | None = None,
    ) -> Reply:
        def counted(message: Message) -> Any:
            if self.rank != self.mailbox.rank:
                self.traffic.add_received(sum(map(len, message.parts)))
            return read(message)

        ticket, reply = self.mailbox.expect(counted, into)
        head = (self._index, op, *stamp, *numbers)
        parts = [as_bytes(array) for array in arrays]
        if size := self.mailbox.send(self.rank, self._topic, head, parts, ticket):
            self.traffic.add_message(size)
        return reply

    def note_staleness(self, message: Message) -> None:
        self.traffic.staleness[message.numbers[0]] += 1


def opened(request: Message) -> tuple[int, int, Stamp, Sequence[int]]:
    """Return the index, operation, stamp and numbers that ``Channel.ask`` sent."""
    numbers = request.numbers
    return numbers[0], numbers[1], Stamp(*numbers[2:_STAMP_END]), numbers[_STAMP_END:]


class RequestPath:
    """Reads and writes return at once; the caller may then reuse its arrays, except ``out``."""

    def __init__(self, channel: Channel, spec: TableSpec, servers: int) -> None:
        self._channel, self._spec, self._servers = channel, spec, servers
        self._codec = codec_for(spec, servers, (channel.mailbox.rank, channel.rank))
        # Otherwise a push counts as a whole: towards a step, or in its learning rate.
        self._divisible = isinstance(spec.consistency, ASP | SSP) and not spec.scales_by_staleness

    def pull(
        self, keys: Keys, out: Rows, sources: Sources, fill: Rows | None, stamp: Stamp
    ) -> Reply:
        traffic, count = self._channel.traffic, len(keys)
        into = as_bytes(out) if sources is None and not self._spec.filters else None

        def read(message: Message) -> None:
            if (packed := message.parts[0]) is not into:
                rows = self._codec.unpack_rows(packed, count, out.shape[1])
                traffic.raw_bytes_received += rows.nbytes - len(packed)
                scatter(rows, sources, out)

        traffic.keys_pulled += count
        return self._ask(Op.PULL, keys, fill, stamp, read, into)

    def push(
        self, keys: Keys, values: Rows, sources: Sources, sums: Rows | None, stamp: Stamp
    ) -> Reply:
        channel, count = self._channel, len(keys)
        channel.traffic.keys_pushed += count
        pieces = min(count, count * values[0].nbytes // _PIECE_BYTES) if self._divisible else 1
        if pieces < 2:
            rows = gather(values, sources, sums)
            return self._ask(Op.PUSH, keys, rows, stamp, channel.note_staleness)
        # The owner steps one piece while the next is packed and sent. It answers them in order.
        sources = np.arange(count, dtype=np.uint32) if sources is None else sources
        for piece in range(pieces):
            span = slice(count * piece // pieces, count * (piece + 1) // pieces)
            op, read = (Op.PUSH_MORE, len) if piece else (Op.PUSH, channel.note_staleness)
            reply = self._ask(op, keys[span], gather(values, sources[span], sums), stamp, read)
            channel.mailbox.poll()
        return reply

    def put(self, keys: Keys, values: Rows, sources: Sources, stamp: Stamp) -> Reply:
        self._channel.traffic.keys_pushed += len(keys)
        return self._ask(Op.PUT, keys, gather(values, sources), stamp)

    def delete(self, keys: Keys, stamp: Stamp) -> Reply:
        return self._ask(Op.DELETE, keys, None, stamp)

    def _ask(
        self,
        op: Op,
        keys: Keys,
        rows: Rows | None,
        stamp: Stamp,
        read: Callable[[Message], Any] = len,
        into: Bytes | None = None,
    ) -> Reply:
        channel, codec = self._channel, self._codec
        # The server must meet key lists in the order in which they were packed.
        with channel.mailbox.lock:
            parts = [codec.pack_keys(keys.copy())]
            channel.traffic.raw_bytes_sent += keys.nbytes - len(parts[0])
            if rows is not None:
                parts.append(codec.pack_rows(rows, op not in (Op.PUSH, Op.PUSH_MORE)))
                channel.traffic.raw_bytes_sent += rows.nbytes - len(parts[1])
            return channel.ask(op, parts, stamp, (self._servers,), read, into)

    def count(self, stamp: Stamp) -> int:
        return self._channel.ask(Op.COUNT, stamp=stamp).wait().numbers[0]

    def scan(self, cursor: int, end: int, whole: bool) -> tuple[int, Keys, Rows]:
        message = self._channel.ask(Op.SCAN, numbers=(cursor, end, whole)).wait()
        width = self._spec.dim + self._spec.state_dim * whole
        rows = message.parts[1].view(self._spec.dtype).reshape(-1, width)
        return message.numbers[0], message.parts[0].view(np.uint64), rows

    def load(self, keys: Keys, rows: Rows) -> None:
        self._channel.ask(Op.LOAD, (keys, rows)).wait()

    def evict(self, keys: Keys) -> None:
        self._channel.ask(Op.EVICT, [keys]).wait()

    def sketch(self) -> NDArray[np.uint16]:
        return self._channel.ask(Op.SKETCH).wait().parts[0].view(np.uint16)

    def merge_sketch(self, sketch: NDArray[np.uint16]) -> None:
        self._channel.ask(Op.MERGE_SKETCH, [sketch]).wait()
