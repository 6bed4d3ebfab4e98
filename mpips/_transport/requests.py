"""The path to a shard on another node: one packed request, which its owner computes."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.aggregate import gather, scatter
from mpips._store.spec import TableSpec
from mpips._store.steps import Rows, Sources, Stamp
from mpips._store.stored_table import StoredTable
from mpips._transport.codec import Filtered, Plain, codec_for
from mpips._transport.mailbox import Bytes, Mailbox, Message, Reply, Topic, as_bytes
from mpips._transport.traffic import Traffic
from mpips.keys import Keys

_NOBODY = Stamp(0)
_STAMP_END = 2 + len(Stamp._fields)


class Op(IntEnum):
    PULL = 0
    PUSH = 1
    PUT = 2
    DELETE = 3
    COUNT = 4
    SCAN = 5
    LOAD = 6
    EVICT = 7
    SKETCH = 8
    MERGE_SKETCH = 9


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
        self._channel.traffic.keys_pushed += len(keys)
        rows = gather(values, sources, sums)
        return self._ask(Op.PUSH, keys, rows, stamp, self._channel.note_staleness)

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
                parts.append(codec.pack_rows(rows, op != Op.PUSH))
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


class TableService:
    """Carries out the requests of ``RequestPath`` and answers them."""

    def __init__(self, mailbox: Mailbox, tables: dict[int, StoredTable]) -> None:
        self._mailbox, self._tables = mailbox, tables
        self._codecs: dict[tuple[int, int], Plain | Filtered] = {}

    def __call__(self, request: Message) -> None:
        index, op, stamp, numbers = opened(request)
        table = self._tables[index]
        if op > Op.DELETE:
            results, arrays = _maintain(table, op, stamp, numbers, request.parts)
            self._mailbox.answer(request, results, [as_bytes(array) for array in arrays])
            return
        if not (codec := self._codecs.get((index, request.source))):
            ends = self._mailbox.rank, request.source
            codec = self._codecs[index, request.source] = codec_for(table.spec, numbers[0], ends)
        self._mailbox.answer(request, *_access(table, codec, op, stamp, request.parts))


def _access(
    table: StoredTable, codec: Plain | Filtered, op: int, stamp: Stamp, parts: Sequence[Bytes]
) -> tuple[Sequence[int], Sequence[Bytes]]:
    spec, keys = table.spec, codec.unpack_keys(parts[0])
    if op == Op.PULL:
        rows = np.empty((len(keys), spec.dim), spec.dtype)
        fill = codec.unpack_rows(parts[1], 1, spec.dim) if len(parts) > 1 else None
        table.pull(keys, rows, None, fill, stamp)
        # A default must come back as it was given, and only 0 and NaN survive rounding.
        return (), [codec.pack_rows(rows, fill is not None and bool((abs(fill) > 0).any()))]
    if op == Op.PUSH:
        rows = codec.unpack_rows(parts[1], len(keys), spec.push_dim)
        return [table.push(keys, rows, None, None, stamp)], ()
    if op == Op.PUT:
        table.put(keys, codec.unpack_rows(parts[1], len(keys), spec.dim), None, stamp)
    else:
        table.delete(keys, stamp)
    return (), ()


def _maintain(
    table: StoredTable, op: int, stamp: Stamp, numbers: Sequence[int], parts: Sequence[Bytes]
) -> tuple[Sequence[int], Sequence[NDArray[Any]]]:
    match op:
        case Op.COUNT:
            return [table.count(stamp)], ()
        case Op.SCAN:
            cursor, *arrays = table.scan(numbers[0], numbers[1], bool(numbers[2]))
            return [cursor], arrays
        case Op.SKETCH:
            return (), [table.sketch().copy()]
        case Op.LOAD:
            keys = parts[0].view(np.uint64)
            table.load(keys, parts[1].view(table.spec.dtype).reshape(len(keys), -1))
        case Op.EVICT:
            table.evict(parts[0].view(np.uint64))
        case Op.MERGE_SKETCH:
            table.merge_sketch(parts[0].view(np.uint16))
    return (), ()
