from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

OPERATIONS: dict[str, int]

class Traffic:
    keys_pulled: int
    keys_pushed: int
    hot_keys: int
    messages: int
    bytes_sent: int
    bytes_received: int
    raw_bytes_sent: int
    raw_bytes_received: int
    staleness: Counter[int]

class Call:
    result: Any
    def __init__(self, outbox: Outbox) -> None: ...
    def finished(self) -> bool: ...
    def done(self) -> bool: ...
    def wait(self) -> Any: ...

class Gateway:
    rank: int
    traffic: Traffic
    def __init__(self, rank: int, traffic: Traffic, sender: Any = None) -> None: ...

class Outbox:
    mailbox: Any
    def __init__(self, mailbox: Any, topic: int, most_in_series: int) -> None: ...
    def __enter__(self) -> None: ...
    def __exit__(self, *error: object) -> None: ...
    def dispatch(self) -> None: ...
    def send(self) -> None: ...

class RemoteShard:
    traffic: Traffic
    def __init__(
        self,
        outbox: Outbox,
        gateway: Gateway,
        table: int,
        server: int,
        traffic: Traffic,
        divisible: bool,
    ) -> None: ...
    def submit(
        self,
        call: Call,
        op: int,
        keys: NDArray[np.uint64],
        rows: NDArray[Any] | None,
        sources: NDArray[np.uint32] | None,
        extra: NDArray[Any] | None,
        stamp: tuple[int, ...],
    ) -> None: ...
    def submit_bytes(
        self,
        call: Call,
        op: int,
        count: int,
        keys: NDArray[Any] | None,
        rows: NDArray[Any] | None,
        stamp: tuple[int, ...],
        out: NDArray[Any] | None = None,
        room: int = 0,
        read: Callable[[NDArray[np.uint8]], int] | None = None,
        ticket: int = 0,
    ) -> None: ...

class Flights:
    def __init__(self, outbox: Outbox, routes: list[Any]) -> None: ...
    def start(
        self,
        parts: list[tuple[int, Any, NDArray[np.uint32] | None]],
        op: int,
        rows: NDArray[Any] | None,
        extra: NDArray[Any] | None,
        stamp: tuple[int, ...],
        moved: NDArray[Any],
    ) -> Call: ...
    def flush(self) -> None: ...
