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
        self._mailbox, self._rank, self._topic, self._index = mailbox, rank, topic, index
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
            if self._rank != self._mailbox.rank:
                self.traffic.add_received(sum(map(len, message.parts)))
            return read(message)

        ticket, reply = self._mailbox.expect(counted, into)
        head = (self._index, op, *stamp, *numbers)
        parts = [as_bytes(array) for array in arrays]
        if size := self._mailbox.send(self._rank, self._topic, head, parts, ticket):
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

    def __init__(self, channel: Channel, spec: TableSpec) -> None:
        self._channel, self._spec = channel, spec

    def pull(
        self, keys: Keys, out: Rows, sources: Sources, fill: Rows | None, stamp: Stamp
    ) -> Reply:
        into = as_bytes(out) if sources is None else None

        def read(message: Message) -> None:
            if message.parts[0] is not into:
                scatter(message.parts[0].view(out.dtype).reshape(-1, out.shape[1]), sources, out)

        self._channel.traffic.keys_pulled += len(keys)
        arrays = [keys.copy()] if fill is None else [keys.copy(), fill]
        return self._channel.ask(Op.PULL, arrays, stamp, read=read, into=into)

    def push(
        self, keys: Keys, values: Rows, sources: Sources, sums: Rows | None, stamp: Stamp
    ) -> Reply:
        self._channel.traffic.keys_pushed += len(keys)
        arrays = keys.copy(), gather(values, sources, sums)
        return self._channel.ask(Op.PUSH, arrays, stamp, read=self._channel.note_staleness)

    def put(self, keys: Keys, values: Rows, sources: Sources, stamp: Stamp) -> Reply:
        self._channel.traffic.keys_pushed += len(keys)
        return self._channel.ask(Op.PUT, (keys.copy(), gather(values, sources)), stamp)

    def delete(self, keys: Keys, stamp: Stamp) -> Reply:
        return self._channel.ask(Op.DELETE, [keys.copy()], stamp)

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


def serve_table(mailbox: Mailbox, tables: dict[int, StoredTable], request: Message) -> None:
    """Carry out a ``RequestPath``'s request and answer it."""
    index, op, stamp, numbers = opened(request)
    table, parts = tables[index], request.parts
    dtype = table.spec.dtype
    results: list[int] = []
    arrays: list[NDArray[Any]] = []

    def keys() -> Keys:
        return parts[0].view(np.uint64)

    def rows() -> Rows:
        return parts[1].view(dtype).reshape(len(parts[0]) // 8, -1)

    match op:
        case Op.PULL:
            arrays = [np.empty((len(keys()), table.spec.dim), dtype)]
            fill = parts[1].view(dtype) if len(parts) > 1 else None
            table.pull(keys(), arrays[0], None, fill, stamp)
        case Op.PUSH:
            results = [table.push(keys(), rows(), None, None, stamp)]
        case Op.PUT:
            table.put(keys(), rows(), None, stamp)
        case Op.DELETE:
            table.delete(keys(), stamp)
        case Op.COUNT:
            results = [table.count(stamp)]
        case Op.SCAN:
            cursor, *arrays = table.scan(numbers[0], numbers[1], bool(numbers[2]))
            results = [cursor]
        case Op.LOAD:
            table.load(keys(), rows())
        case Op.EVICT:
            table.evict(keys())
        case Op.SKETCH:
            arrays = [table.sketch().copy()]
        case Op.MERGE_SKETCH:
            table.merge_sketch(parts[0].view(np.uint16))
    mailbox.answer(request, results, [as_bytes(array) for array in arrays])
