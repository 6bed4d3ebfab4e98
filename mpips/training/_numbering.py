"""Numbers for keys: dense ones to index rows, random ones to draw samples, and totals."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.models.sparse_model import SparseRows
from mpips._kernels.transport.slicing import mix
from mpips._owners import Route, owners_of
from mpips.keys import Keys


def number_keys(keys: Keys) -> tuple[Keys, NDArray[np.int32]]:
    """Return the distinct keys in the order of their first use, and each key's place among them.

    ``Numbering`` does the same over several calls.
    """
    count = keys.size
    rows = SparseRows(np.array([0, count]), keys.flatten(), np.empty(count, np.float32))
    return rows.keys, np.asarray(rows.columns)[:count].reshape(keys.shape)


def draws(keys: Keys, salt: int) -> NDArray[np.float64]:
    """Return a random number from 0 to 1 for each key, the same on every rank and in every run."""
    return (mix(mix(np.ascontiguousarray(keys)) + np.uint64(salt)) >> np.uint64(11)) * 2.0**-53


def totals_by_key(comm: Any, keys: Keys, counts: NDArray[Any]) -> NDArray[Any]:
    """Return the sum of all ranks' ``counts`` for each of this rank's distinct keys. Collective."""
    if comm is None or comm.size == 1:
        return counts
    route = Route(comm, owners_of(keys, comm.size))
    places = number_keys(route.send(keys))[1]
    return route.reply(np.bincount(places, route.send(counts)).astype(counts.dtype)[places])
