from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.transport.outbox import Call, Outbox
from mpips._kernels.transport.service import Leg
from mpips._kernels.transport.slicing import Router

MAX_BATCH_KEYS: int

class Tickets: ...

class Legs:
    keys: NDArray[np.uint64]
    router: Router
    parts: list[tuple[int, Leg, NDArray[np.uint32] | None]]
    def __init__(
        self, keys: NDArray[np.uint64], router: Router, tickets: Tickets, turn: int
    ) -> None: ...

class Dispatcher:
    router: Router
    sample: Any
    gate: Any
    routes: list[Any]
    def __init__(
        self,
        owner: Any,
        spec: Any,
        gate: Any,
        outbox: Outbox,
        routes: list[Any],
        remote: list[bool],
    ) -> None: ...
    def fetch(
        self,
        keys: NDArray[np.uint64],
        out: NDArray[Any],
        fill: NDArray[Any] | None,
        stamp: tuple[int, ...],
    ) -> Sequence[Call]: ...
    def push(
        self,
        keys: NDArray[np.uint64],
        values: NDArray[Any],
        sources: NDArray[np.uint32] | None,
        sums: NDArray[Any] | None,
    ) -> Sequence[Call]: ...
    def put(self, keys: NDArray[np.uint64], values: NDArray[Any]) -> Sequence[Call]: ...
    def delete(self, keys: NDArray[np.uint64]) -> Sequence[Call]: ...
    def plan(self, keys: NDArray[np.uint64]) -> Legs: ...
    def pull_legs(
        self, legs: Legs, out: NDArray[Any], fill: NDArray[Any] | None, stamp: tuple[int, ...]
    ) -> Sequence[Call]: ...
    def push_legs(
        self, legs: Legs, values: NDArray[Any], where: NDArray[np.bool_] | None
    ) -> Sequence[Call]: ...
    def flush(self) -> None: ...
    def try_pull(self, keys: object, out: object, may_wait: bool) -> Call | None: ...
    def try_push(self, keys: object, values: object) -> Call | None: ...
    def try_exchange(
        self, keys: object, fill: NDArray[Any] | None
    ) -> tuple[Call, Legs, NDArray[np.uint32] | None] | None: ...
    def try_push_legs(self, legs: Legs, values: object) -> Call | None: ...
