"""The settings that a deep model chooses, besides those of its linear part."""

import math
from typing import Any

import numpy as np

from mpips._models.linear.statistics import Statistics
from mpips.training import Settings

MOST_SLOTS = 64
"""Further columns share them, so that a wide table does not make a huge first layer."""
DAMPING = 0.1
"""Of a vector's first steps."""

_LAYERS = 128, 64
_INPUTS, _DIMS = 640, (16, 64)  # of the first layer; and of a vector
_BATCH, _LEAST_BATCH = 1024, 256  # a larger one outgrows the cache, a smaller one idles the BLAS
_FULLY_PAIRED = 8  # slots; the sum of more pairs would swing with every step
_FIRST_SIZE, _STEP, _NOISE = 0.17, 0.35, 1.7  # of a number's sum over all slots
_FEWEST_SLOTS = 3  # that those are divided by
_L2, _LAYER_LR = 6, 0.002


def slots_for(columns: int, data: Statistics) -> int:
    return min(columns or math.ceil(data.entries), MOST_SLOTS)


def first_size(slots: int) -> float:
    """Return the standard deviation of a new vector's numbers."""
    return _FIRST_SIZE / _spread(slots)


def pair_weight(slots: int) -> float:
    """Return what the products of pairs count at first."""
    return min(1, _FULLY_PAIRED / slots)


def choose(slots: int, workers: int, data: Statistics, linear: Settings) -> dict[str, Any]:
    """Return a value for each option that depends on the data. ``linear`` has that part's."""
    # Where one class is rare, a row pulls less at its vectors, and so must the penalty.
    pull = 4 * data.label_std**2 if linear.loss == "logistic" else 1
    return {
        "dim": int(np.clip(2 ** int(math.log2(_INPUTS / slots)), *_DIMS)),
        "layers": _LAYERS,
        "batch_size": min(linear.batch_size, max(2 * _BATCH // (workers + 1), _LEAST_BATCH)),
        "vector_lr": _STEP / _spread(slots),
        "vector_l2": _L2 * pull,
        "vector_noise": _NOISE / _spread(slots),
        "layer_lr": _LAYER_LR,
    }


def _spread(slots: int) -> float:
    """What the slots add grows like a random walk."""
    return math.sqrt(max(slots, _FEWEST_SLOTS))
