"""The settings that a deep model chooses, besides those of its linear part."""

import math
from typing import Any

import numpy as np

from mpips._models.deep.network import layer_shapes
from mpips._models.linear.defaults import Job, Statistics, first_error, stopping
from mpips.training import Settings

DAMPING = 0.1  # of a vector's first steps
_MOST_SLOTS = 64  # further columns share them, or a wide table would make a huge first layer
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
    return min(columns or math.ceil(data.entries), _MOST_SLOTS)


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
    return first_error(data, linear)


def choose(slots: int, data: Statistics, job: Job, given: Settings) -> dict[str, Any]:
    """Return a value for each option that depends on the data. The linear part's are ``given``."""
    # Where one class is rare, a row pulls less at its vectors, and so must the penalty.
    pull = 4 * data.label_std**2 if given.loss == "logistic" else 1
    dim = given.dim or int(np.clip(2 ** int(math.log2(_INPUTS / slots)), *_DIMS))
    shapes = layer_shapes((slots + 1) * dim, given.layers or _LAYERS, job.outputs)
    chosen = {
        "dim": dim,
        "layers": given.layers or _LAYERS,
        "batch_size": min(given.batch_size, int(np.clip(_ROWS_A_STEP // job.workers, *_BATCHES))),
        "vector_lr": _STEP / min(max(slots, _FEW_SLOTS), _MANY_SLOTS),
        "vector_l2": _L2 * pull**2,
        "vector_noise": _NOISE / math.sqrt(max(slots, _FEW_SLOTS)),
        "layer_lr": _LAYER_LR,
    }
    if job.held_out_rows:
        more = sum(map(math.prod, shapes.values())) / _WEIGHTS_PER_ENTRY / job.outputs
        chosen |= stopping(data._replace(entries=data.entries + more), job, given)
        # The epoch in which the noise sets in may gain nothing.
        chosen["patience"] = max(chosen["patience"], min(given.patience or 2, 2))
    return chosen
