"""The settings that a deep model chooses, besides those of its linear part."""

import math
from typing import Any

import numpy as np

from mpips._models.linear.statistics import Statistics
from mpips.training import Settings

MOST_SLOTS = 64
"""Further columns share them, so that a wide table does not make a huge first layer."""
FIRST_SIZE = 0.1
"""The standard deviation of a new vector's numbers."""
DAMPING = 0.1
"""Of a vector's first steps."""

_LAYERS = 128, 64
_INPUTS, _DIMS = 640, (16, 64)  # of the first layer; and of a vector
_BATCH, _LEAST_BATCH = 1024, 256  # a larger one outgrows the cache, a smaller one idles the BLAS


def slots_for(columns: int, data: Statistics) -> int:
    return min(columns or math.ceil(data.entries), MOST_SLOTS)


def pair_weight(slots: int) -> float:
    """Return what the products of pairs count at first."""
    return min(1, 8 / slots)


def choose(slots: int, workers: int, linear: Settings) -> dict[str, Any]:
    """Return a value for each option that depends on the data. ``linear`` has that part's."""
    return {
        "dim": int(np.clip(2 ** int(math.log2(_INPUTS / slots)), *_DIMS)),
        "layers": _LAYERS,
        "batch_size": min(linear.batch_size, max(2 * _BATCH // (workers + 1), _LEAST_BATCH)),
        "vector_lr": 0.35 / math.sqrt(max(slots, 3)),
        "vector_l2": 6,
        "vector_noise": 1,
        "layer_lr": 0.002,
    }
