"""Choosing a share of the rows by their numbers, so that every reader chooses the same."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.transport.slicing import mix
from mpips.errors import InputError

# Each row draws a number from 0 to 1. A subset has the rows whose draw lies in this range.
Subset: TypeAlias = tuple[float, float]

_STEP = 0x9E3779B97F4A7C15


def as_subset(given: Any) -> Subset | None:
    if given is None:
        return None
    try:
        low, high = map(float, given)
    except (TypeError, ValueError):
        low = high = -1
    if not 0 <= low < high <= 1:
        raise InputError(f"the subset is {given!r}; give a range within 0 to 1, such as (0, 0.1)")
    return low, high


def in_subset(subset: Subset, numbers: NDArray[np.integer], file: int = 0) -> NDArray[np.bool_]:
    """Say which of the rows with these ``numbers`` are chosen. Saved runs depend on the draws."""
    draws = mix((numbers.astype(np.uint64) + np.uint64((file << 44) + 1)) * np.uint64(_STEP))
    shares = (draws >> np.uint64(11)) * 2.0**-53
    return (subset[0] <= shares) & (shares < subset[1])
