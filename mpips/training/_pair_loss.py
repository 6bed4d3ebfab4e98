"""Negative sampling: telling true pairs of rows from false ones by their dot products."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mpips._kernels.models.pair_loss import gradients

Floats = NDArray[np.float32]


def pair_loss(
    queries: Floats,
    items: Floats,
    asked: ArrayLike,
    positives: ArrayLike,
    negatives: ArrayLike,
    ratio: float = 1.0,
) -> tuple[float, Floats, Floats]:
    """Return the summed logistic loss of pairs, and its gradients by ``queries`` and by ``items``.

    ``queries[asked[i]]`` should score high with the ``items`` at the positions ``positives[i]``,
    and low with those at ``negatives[i]``; -1 is no item. A row's negatives together weigh
    ``ratio`` times as much as its positives.
    """
    rows = [np.ascontiguousarray(each, np.float32) for each in (queries, items)]
    places = list(map(_positions, (asked, positives, negatives)))
    return gradients(rows[0], rows[1], places[0], places[1], places[2], ratio)


def _positions(given: ArrayLike) -> NDArray[np.int32]:
    array = np.asarray(given)
    positions = array.astype(np.int32, order="C", copy=False)
    if array.dtype != np.int32 and not np.array_equal(array, positions):
        raise ValueError("pairs are given by their rows' positions, as number_keys returns them")
    return positions
