"""Numbers for keys: dense ones, which index a batch's rows, and random ones, which draw samples."""

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.models.grouping import Numbering
from mpips._kernels.models.sparse_model import SparseRows
from mpips._kernels.transport.slicing import mix
from mpips.keys import Keys

__all__ = ["Numbering", "draws", "mix", "number_keys"]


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
