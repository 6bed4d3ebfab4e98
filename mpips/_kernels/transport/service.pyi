from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.transport.exchange import Exchange, Message
from mpips._kernels.transport.outbox import Call, Traffic

_Sources = NDArray[np.uint32] | None

class Leg:
    keys: NDArray[np.uint64]
    sources: _Sources
    ticket: int
    def __init__(self, keys: NDArray[np.uint64], sources: _Sources, ticket: int) -> None: ...
    def narrowed(self, where: NDArray[np.bool_] | None) -> tuple[_Sources, _Sources]: ...

class Target:
    def __init__(self, stored: Any) -> None: ...
    def apply(
        self,
        op: int,
        keys: NDArray[np.uint64],
        rows: NDArray[Any] | None,
        sources: NDArray[np.uint32] | None,
        extra: NDArray[Any] | None,
        stamp: tuple[int, ...],
    ) -> int: ...
    def pull_leg(
        self, leg: Leg, rows: NDArray[Any], fill: NDArray[Any] | None, stamp: tuple[int, ...]
    ) -> None: ...
    def push_leg(
        self,
        leg: Leg,
        places: _Sources,
        rows: NDArray[Any],
        sources: _Sources,
        stamp: tuple[int, ...],
    ) -> int: ...

class LocalShard:
    target: Target
    def __init__(
        self, target: Target, traffic: Traffic, fail: Callable[[Exception], NoReturn]
    ) -> None: ...
    def submit(
        self,
        call: Call,
        op: int,
        keys: Any,
        rows: NDArray[Any] | None,
        sources: NDArray[np.uint32] | None,
        extra: NDArray[Any] | None,
        stamp: tuple[int, ...],
    ) -> None: ...

class Service:
    targets: dict[tuple[int, int], Target | Callable[..., int]]
    link_ends: dict[tuple[int, int], Callable[..., int]]
    def __init__(self, mailbox: Exchange, stamp_type: type) -> None: ...
    def __call__(self, message: Message) -> None: ...
