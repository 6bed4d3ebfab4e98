"""Pooled lookups: lists of keys to sums of their rows, and the sums' gradients back to the rows.

A step on a ``table``::

    keys, positions = distinct(batch.keys)
    bags = Bags(positions, batch.offsets, batch.values)
    exchange = table.exchange(keys)
    vectors = bags.pool(exchange.wait())
    exchange.push(bags.gradient(gradient_of_vectors, len(keys)))
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mpips._kernels.models import pooling
from mpips.keys import Keys, as_keys

__all__ = ["Bags", "distinct"]


def distinct(keys: ArrayLike) -> tuple[Keys, NDArray[np.int32]]:
    """Return the distinct keys in order of first appearance, and each key's position among them."""
    array = as_keys(keys)
    found, positions = pooling.distinct(array.reshape(-1))
    return found, positions.reshape(array.shape)


class Bags:
    """Lists of entries, each of which names a row by its position and may have a weight.

    Bag ``i`` has the entries from ``offsets[i]`` up to ``offsets[i + 1]``; with no ``offsets`` each
    entry is a bag. With ``fields``, a bag has ``field_count`` vectors, and each entry adds to the
    one that its field names. With ``mean``, a vector is divided by its number of entries.
    """

    def __init__(
        self,
        positions: ArrayLike,
        offsets: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        *,
        fields: ArrayLike | None = None,
        field_count: int = 1,
        mean: bool = False,
    ) -> None:
        self._positions = _integers("positions", positions, np.int32)
        entries = len(self._positions)
        offsets = np.arange(entries + 1) if offsets is None else offsets
        self._offsets = _integers("offsets", offsets, np.int64)
        self._weights = None if weights is None else np.array(weights).reshape(-1)
        self._fields = None if fields is None else _integers("fields", fields, np.uint16)
        for name, each in ("weights", self._weights), ("fields", self._fields):
            if each is not None and len(each) != entries:
                raise ValueError(f"there are {entries} positions, but {len(each)} {name}")
        self._field_count, bags = field_count, len(self._offsets) - 1
        self._shape = (bags,) if fields is None else (bags, field_count)
        self._sizes: NDArray[Any] | None = None
        if mean:
            layout = np.zeros(entries, np.int32), self._offsets, None, self._fields, field_count
            self._sizes = pooling.sum_bags(*layout, np.ones((1, 1))).clip(1, None)

    def pool(self, rows: NDArray[Any]) -> NDArray[Any]:
        """Return the bags' vectors, in shape ``(bags, dim)`` or ``(bags, field_count, dim)``.

        ``rows`` is a matrix of float32 or float64. A vector with no entries is zero.
        """
        return self._averaged(self._sum(rows)).reshape(*self._shape, rows.shape[1])

    def gradient(self, of_vectors: NDArray[Any], rows: int) -> NDArray[Any]:
        """Return the gradient of ``pool``'s matrix of so many ``rows``, from that of its result."""
        if of_vectors.shape[:-1] != self._shape:
            raise ValueError(f"expected {self._shape} vectors, not an array of {of_vectors.shape}")
        return self._sum(self._averaged(of_vectors.reshape(-1, of_vectors.shape[-1])), rows)

    def _averaged(self, vectors: NDArray[Any]) -> NDArray[Any]:
        return vectors if self._sizes is None else vectors / self._sizes.astype(vectors.dtype)

    def _sum(self, given: NDArray[Any], rows: int | None = None) -> NDArray[Any]:
        weights = None if self._weights is None else self._weights.astype(given.dtype, copy=False)
        layout = self._positions, self._offsets, weights, self._fields, self._field_count
        return pooling.sum_bags(*layout, np.ascontiguousarray(given), rows)


def _integers(name: str, values: ArrayLike, dtype: type[np.integer[Any]]) -> NDArray[Any]:
    """Return a flat copy, so that the caller may reuse its array before the backward pass."""
    array = np.asarray(values)
    converted = array.astype(dtype, order="C")
    if array.dtype != dtype and not np.array_equal(array, converted):
        raise ValueError(f"{name} must be whole numbers within the range of {converted.dtype}")
    return converted.reshape(-1)
