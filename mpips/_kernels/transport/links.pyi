from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.transport.outbox import Call, RemoteShard
from mpips._kernels.transport.service import Target

_Bytes = NDArray[np.uint8]

class Link:
    def __init__(self, spec: Any, codec: Any, remote: RemoteShard, plain: Any) -> None: ...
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

class ShardEnds:
    target: Target
    def __init__(
        self, target: Target, spec: Any, codec_for: Callable[[int], Any] | None
    ) -> None: ...
    def in_use(self) -> bool: ...
    def __call__(
        self,
        source: int,
        op: int,
        keys: _Bytes,
        rows: _Bytes,
        stamp: tuple[int, ...],
        reply: _Bytes,
        ticket: int,
    ) -> int: ...
