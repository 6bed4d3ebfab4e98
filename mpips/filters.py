"""Filters that shrink a table's traffic between nodes: ``ps.table(..., filters=[...])``.

They may be listed in any order. Rows on the worker's own node never pass through them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from mpips._checks import whole
from mpips._units import parse_bytes

__all__ = ["Compress", "KeyCache", "Quantize"]


@dataclass(frozen=True)
class KeyCache:
    """A list of keys that a server has had before is sent as its digest.

    The servers together keep up to ``capacity`` bytes of lists for each worker.
    """

    capacity: int | str = "64M"
    _lossy: ClassVar[bool] = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "capacity", parse_bytes(self.capacity, "KeyCache's capacity"))


@dataclass(frozen=True)
class Compress:
    """Lossless compression of keys and values."""

    _lossy: ClassVar[bool] = False


@dataclass(frozen=True)
class Quantize:
    """Pushed and pulled floats travel as fp16, or as 8-bit integers, rounded without bias.

    The stored rows keep their precision, and ``put`` and ``scan`` stay exact.
    """

    bits: int = 8
    _lossy: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if whole("Quantize's bits", self.bits) not in (8, 16):
            raise ValueError(f"Quantize's bits must be 8 or 16, not {self.bits}")


Filter = KeyCache | Compress | Quantize

_BY_NAME: dict[str, Callable[[], Filter]] = {
    "keys": KeyCache,
    "compress": Compress,
    "fp16": partial(Quantize, 16),
    "int8": partial(Quantize, 8),
}
