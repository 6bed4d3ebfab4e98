"""The rare requests about a shard: counting, scanning, drawing keys and moving rows."""

from collections.abc import Callable, Sequence
from enum import IntEnum, auto
from typing import Any, NoReturn, TypeVar

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.transport.exchange import Message
from mpips._kernels.transport.outbox import Gateway, Outbox, Traffic
from mpips._store.steps import Rows, Stamp
from mpips._store.stored_table import StoredTable
from mpips._store.table_spec import TableSpec
from mpips._transport.mailbox import Bytes, Mailbox, Topic, as_bytes
from mpips.keys import Keys

Result = TypeVar("Result")
Later = Callable[[], Result]
"""Waits for the result of a request that has been started, so that many can travel at once."""
_Answer = tuple[Sequence[int], Sequence[Bytes]]
_NOBODY = Stamp(0)
_STAMP_END = 1 + len(Stamp._fields)


class _Op(IntEnum):
    COUNT = auto()
    DROPPED = auto()
    CONTAINS = auto()
    SAMPLE = auto()
    SCAN = auto()
    LOAD = auto()
    EVICT = auto()
    SKETCH = auto()
    CLEAR_SKETCH = auto()
    MERGE_SKETCH = auto()


class Maintenance:
    """Asks one shard, wherever it is."""

    def __init__(self, spec: TableSpec) -> None:
        self._spec = spec

    def _start(self, numbers: Sequence[int], parts: Sequence[Bytes]) -> Later[_Answer]:
        raise NotImplementedError

    def _ask(
        self, op: _Op, *arrays: NDArray[Any], stamp: Stamp = _NOBODY, numbers: Sequence[int] = ()
    ) -> Later[_Answer]:
        return self._start((op, *stamp, *numbers), [as_bytes(array) for array in arrays])

    def count(self, stamp: Stamp) -> Later[int]:
        answer = self._ask(_Op.COUNT, stamp=stamp)
        return lambda: answer()[0][0]

    def dropped(self, stamp: Stamp) -> Later[Sequence[int]]:
        answer = self._ask(_Op.DROPPED, stamp=stamp)
        return lambda: answer()[0]

    def contains(self, keys: Keys, stamp: Stamp) -> Later[NDArray[np.bool_]]:
        answer = self._ask(_Op.CONTAINS, keys, stamp=stamp)
        return lambda: answer()[1][0].view(np.bool_)

    def sample(self, count: int, seed: int, stamp: Stamp) -> Later[Keys]:
        answer = self._ask(_Op.SAMPLE, stamp=stamp, numbers=(count, seed))
        return lambda: answer()[1][0].view(np.uint64)

    def start_scan(
        self, cursor: int, end: int, whole: bool, stamp: Stamp = _NOBODY
    ) -> Later[tuple[int, Keys, Rows]]:
        answer, spec = self._ask(_Op.SCAN, stamp=stamp, numbers=(cursor, end, whole)), self._spec

        def batch() -> tuple[int, Keys, Rows]:
            (following,), (keys, rows) = answer()
            width = spec.scanned_width(whole)
            return following, keys.view(np.uint64), rows.view(spec.dtype).reshape(-1, width)

        return batch

    def scan(self, cursor: int, end: int, whole: bool) -> tuple[int, Keys, Rows]:
        return self.start_scan(cursor, end, whole)()

    def load(self, keys: Keys, rows: Rows) -> None:
        self._ask(_Op.LOAD, keys, rows)()

    def evict(self, keys: Keys) -> None:
        self._ask(_Op.EVICT, keys)()

    def sketch(self) -> NDArray[np.uint16]:
        return self._ask(_Op.SKETCH)()[1][0].view(np.uint16)

    def clear_sketch(self) -> None:
        self._ask(_Op.CLEAR_SKETCH)()

    def merge_sketch(self, sketch: NDArray[np.uint16]) -> None:
        self._ask(_Op.MERGE_SKETCH, sketch)()


class LocalMaintenance(Maintenance):
    """For a shard on this node. An error goes to ``fail``, as it would end a server."""

    def __init__(self, stored: StoredTable, fail: Callable[[Exception], NoReturn]) -> None:
        super().__init__(stored.spec)
        self.stored, self._fail = stored, fail

    def _start(self, numbers: Sequence[int], parts: Sequence[Bytes]) -> Later[_Answer]:
        def answer() -> _Answer:
            try:
                return _carry_out(self.stored, numbers, parts)
            except Exception as error:
                self._fail(error)

        return answer


class RemoteMaintenance(Maintenance):
    """For the shard ``(table, server)`` on another node."""

    def __init__(
        self,
        spec: TableSpec,
        outbox: Outbox,
        gateway: Gateway,
        shard: tuple[int, int],
        traffic: Traffic,
    ) -> None:
        super().__init__(spec)
        self._outbox, self._gateway, self._shard, self._traffic = outbox, gateway, shard, traffic

    def _start(self, numbers: Sequence[int], parts: Sequence[Bytes]) -> Later[_Answer]:
        mailbox, traffic = self._outbox.mailbox, self._traffic

        def read(message: Message) -> _Answer:
            size = sum(map(len, message.parts))
            traffic.bytes_received += size
            traffic.raw_bytes_received += size
            return message.numbers, message.parts

        self._outbox.send()  # which keeps this worker's operations in order
        ticket, reply = mailbox.expect(read)
        mailbox.send(self._gateway.rank, Topic.MAINTENANCE, (*self._shard, *numbers), parts, ticket)
        self._gateway.traffic.messages += 1
        traffic.bytes_sent += (size := 8 * len(numbers) + sum(map(len, parts)))
        traffic.raw_bytes_sent += size
        return reply.wait


def serve_maintenance(
    mailbox: Mailbox, tables: dict[tuple[int, int], StoredTable], request: Message
) -> None:
    """Carry out the request of a ``RemoteMaintenance``, and answer it."""
    table, server, *numbers = request.numbers
    mailbox.answer(request, *_carry_out(tables[table, server], numbers, request.parts))


def _carry_out(table: StoredTable, numbers: Sequence[int], parts: Sequence[Bytes]) -> _Answer:
    op, stamp, arguments = numbers[0], Stamp(*numbers[1:_STAMP_END]), numbers[_STAMP_END:]
    match op:
        case _Op.COUNT:
            return [table.count(stamp)], ()
        case _Op.DROPPED:
            return table.dropped(stamp), ()
        case _Op.CONTAINS:
            return (), [as_bytes(table.contains(parts[0].view(np.uint64), stamp))]
        case _Op.SAMPLE:
            return (), [as_bytes(table.sample(arguments[0], arguments[1], stamp))]
        case _Op.SCAN:
            begin, end, whole = arguments
            # Records are on their way to another shard, where they expire just the same.
            horizon = 0 if whole else table.horizon(stamp)
            cursor, keys, rows = table.scan(begin, end, bool(whole), horizon)
            return [cursor], [as_bytes(keys), as_bytes(rows)]
        case _Op.SKETCH:
            return (), [as_bytes(table.sketch())]
        case _Op.LOAD:
            keys = parts[0].view(np.uint64)
            table.load(keys, parts[1].view(table.spec.dtype).reshape(len(keys), -1))
        case _Op.EVICT:
            table.evict(parts[0].view(np.uint64))
        case _Op.CLEAR_SKETCH:
            table.clear_sketch()
        case _Op.MERGE_SKETCH:
            table.merge_sketch(parts[0].view(np.uint16))
    return (), ()
