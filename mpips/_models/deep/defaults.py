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
_FEW_SLOTS, _MANY_SLOTS = 3, 10  # steps shrink between these; past them the pairs count less
_STEP = 0.6  # shared among the slots
_NOISE = 1.7  # of all slots together, in which it adds up like a random walk
_L2, _LAYER_LR = 7, 0.002
_WEIGHTS_PER_ENTRY = 32  # of the layers, that count as one entry towards the length of an epoch


def slots_for(columns: int, data: Statistics) -> int:
    return min(columns or math.ceil(data.entries), MOST_SLOTS)


def first_size(slots: int) -> float:
    """Return the standard deviation of a new vector's numbers."""
    return 1 / max(slots, _MANY_SLOTS)


def pair_weight(slots: int) -> float:
    """Return what the products of pairs count at first. Many would swing with every step."""
    return min(1, _MANY_SLOTS / slots) ** 1.5


def output_unit(data: Statistics, linear: Settings) -> float:
    """Return about how far the rows' margins lie apart."""
    if linear.loss == "poisson" and data.label_mean and data.label_std:
        return min(data.label_std / data.label_mean, 1)
    return linear_defaults.first_error(data, linear)


def choose(slots: int, workers: int, data: Statistics, linear: Settings) -> dict[str, Any]:
    """Return a value for each option that depends on the data. ``linear`` has that part's."""
    # Where one class is rare, a row pulls less at its vectors, and so must the penalty.
    pull = 4 * data.label_std**2 if linear.loss == "logistic" else 1
    sharing = min(max(slots, _FEW_SLOTS), _MANY_SLOTS)
    return {
        "dim": int(np.clip(2 ** int(math.log2(_INPUTS / slots)), *_DIMS)),
        "layers": _LAYERS,
        "batch_size": min(linear.batch_size, int(np.clip(_ROWS_A_STEP // workers, *_BATCHES))),
        "vector_lr": _STEP / sharing,
        "vector_l2": _L2 * pull**2,
        "vector_noise": _NOISE / math.sqrt(max(slots, _FEW_SLOTS)),
        "layer_lr": _LAYER_LR,
    }


def stopping(data: Statistics, job: Job, linear: Settings, layer_weights: int) -> dict[str, Any]:
    """Return the linear part's rule for stopping, had its epochs the length of these."""
    longer = replace(data, entries=data.entries + layer_weights / _WEIGHTS_PER_ENTRY / job.outputs)
    rule = linear_defaults.choose(longer, job, linear)
    # The epoch in which the noise sets in may gain nothing.
    patience = max(rule["patience"], min(linear.patience or 2, 2))
    return {"min_gain": rule["min_gain"], "patience": patience}
