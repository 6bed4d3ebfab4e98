"""Keys, and the half-open ranges of them that servers own."""

import operator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

__all__ = ["KeyRange"]

KEY_COUNT = 1 << 64
Keys = NDArray[np.uint64]


@dataclass(frozen=True)
class KeyRange:
    """The keys from ``begin`` up to, but not including, ``end``, which may be 2**64."""

    begin: int
    end: int

    def __post_init__(self) -> None:
        # Python integers keep the arithmetic exact; NumPy's would wrap.
        object.__setattr__(self, "begin", operator.index(self.begin))
        object.__setattr__(self, "end", operator.index(self.end))
        if not 0 <= self.begin <= self.end <= KEY_COUNT:
            raise ValueError(f"a key range needs 0 <= begin <= end <= 2**64, not {self}")

    def __str__(self) -> str:
        return f"[{self.begin}, {self.end})"

    def __contains__(self, key: int) -> bool:
        return self.begin <= operator.index(key) < self.end

    @property
    def size(self) -> int:
        """The number of keys in the range."""
        return self.end - self.begin

    @property
    def empty(self) -> bool:
        """Whether the range holds no key."""
        return self.begin == self.end

    def even_divide(self, n: int, i: int) -> "KeyRange":
        """Return part ``i`` of ``n`` parts whose sizes differ by at most one."""
        n, i = operator.index(n), operator.index(i)
        if not 0 <= i < n:
            raise ValueError(f"part {i} of {n} does not exist; parts count from 0")
        return KeyRange(self.begin + self.size * i // n, self.begin + self.size * (i + 1) // n)

    def intersection(self, other: "KeyRange") -> "KeyRange":
        """Return the keys in both ranges."""
        begin = max(self.begin, other.begin)
        return KeyRange(begin, max(begin, min(self.end, other.end)))

    def project(self, key: int) -> int:
        """Return ``key`` clamped to ``begin`` and ``end``."""
        return min(max(operator.index(key), self.begin), self.end)

    def find(self, sorted_keys: ArrayLike) -> slice:
        """Return the slice of ``sorted_keys`` that lies inside the range."""
        keys = as_keys(sorted_keys)
        first, last = (
            len(keys) if bound == KEY_COUNT else int(keys.searchsorted(np.uint64(bound)))
            for bound in (self.begin, self.end)
        )
        return slice(first, last)


ALL_KEYS = KeyRange(0, KEY_COUNT)
_UINT64 = np.dtype(np.uint64)


def as_keys(keys: ArrayLike) -> Keys:
    """Return ``keys`` as a C-ordered uint64 array of the same shape, copying only if needed."""
    array = np.asarray(keys, order="C")
    if array.dtype is _UINT64:
        return array
    if array.dtype.kind in "iu":
        return array.astype(np.int64, copy=False).view(_UINT64)
    if array.size == 0:
        return np.empty(array.shape, _UINT64)
    # NumPy makes floats of a list that mixes small and huge integers, so read it again.
    if array.dtype.kind == "O" or (array.dtype.kind == "f" and isinstance(keys, list | tuple)):
        return _exact_keys(np.array(keys, dtype=object))
    raise TypeError(f"keys must be integers, not {array.dtype}; hash text with data.hash_strings")


def _exact_keys(objects: NDArray[np.object_]) -> Keys:
    try:
        integers = np.asarray(np.frompyfunc(operator.index, 1, 1)(objects.reshape(-1)))
    except TypeError as error:
        raise TypeError(f"keys must be integers: {error}") from None
    for extreme in integers.min(), integers.max():
        if not -KEY_COUNT // 2 <= extreme < KEY_COUNT:
            raise ValueError(f"key {extreme} does not fit in 64 bits")
    return (integers % KEY_COUNT).astype(_UINT64).reshape(objects.shape)
