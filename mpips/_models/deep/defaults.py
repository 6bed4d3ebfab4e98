"""The settings that a deep model chooses, besides those of its linear part."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from mpips._models.linear import defaults as linear_defaults
from mpips._models.linear.defaults import Job
from mpips._models.linear.statistics import Statistics
from mpips.training import Settings

MOST_SLOTS = 64
"""Further columns share them, so that a wide table does not make a huge first layer."""
DAMPING = 0.1
"""Of a vector's first steps."""

_LAYERS = 128, 64
_INPUTS, _DIMS = 640, (16, 64)  # of the first layer; and of a vector
_BATCHES = 128, 1024  # a smaller one idles the BLAS, and a larger one outgrows the cache
_ROWS_A_STEP = 4096  # of all workers together: layers need more steps than weights do
_FULLY_PAIRED = 8  # slots; the sum of more pairs would swing with every step
_FIRST_SIZE, _STEP, _NOISE = 0.17, 0.35, 1.7  # of a number's sum over all slots
_FEWEST_SLOTS = 3  # that those are divided by
_L2, _LAYER_LR = 6, 0.002
_WEIGHTS_PER_ENTRY = 32  # of the layers, that count as one entry towards the length of an epoch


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
        "batch_size": min(linear.batch_size, int(np.clip(_ROWS_A_STEP // workers, *_BATCHES))),
        "vector_lr": _STEP / _spread(slots),
        "vector_l2": _L2 * pull,
        "vector_noise": _NOISE / _spread(slots),
        "layer_lr": _LAYER_LR,
    }


def stopping(data: Statistics, job: Job, linear: Settings, layer_weights: int) -> dict[str, Any]:
    """Return the linear part's rule for stopping, had its epochs the length of these."""
    longer = replace(data, entries=data.entries + layer_weights / _WEIGHTS_PER_ENTRY / job.outputs)
    rule = linear_defaults.choose(longer, job, linear)
    # The epoch in which the noise sets in may gain nothing.
    patience = max(rule["patience"], min(linear.patience or 2, 2))
    return {"min_gain": rule["min_gain"], "patience": patience}


def _spread(slots: int) -> float:
    """What the slots add grows like a random walk."""
    return math.sqrt(max(slots, _FEWEST_SLOTS))
