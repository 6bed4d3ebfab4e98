from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.store.arena import Arena
from mpips._kernels.transport.exchange import Exchange
from mpips._kernels.transport.outbox import Traffic

_Bytes = NDArray[np.uint8]

SHARED_COUNTS: tuple[str, ...]

def create_queue(arena: Arena) -> int: ...

class Sender:
    def __init__(
        self, arena: Arena, offset: int, mailbox: Exchange, rank: int, traffic: Traffic
    ) -> None: ...
    def reserve(self, request_bytes: int, reply_bytes: int) -> tuple[_Bytes, _Bytes]: ...
    def post(self, finish: Callable[[], object]) -> None: ...
    def collect(self) -> None: ...

class Section:
    rank: int
    table: int
    op: int
    ticket: int
    stamp: Any
    keys: _Bytes
    rows: _Bytes
    reply: _Bytes

class Parcel:
    rank: int
    sections: list[Section]
    def answer(self, shares: Sequence[int]) -> None: ...

class Receiver:
    def __init__(self, arena: Arena, offset: int, stamp_type: type) -> None: ...
    def take(self) -> list[Parcel]: ...
