"""From a classifier's probabilities to its likeliest classes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_PASSES_IN_A_SORT = 100


def likeliest(probabilities: NDArray[Any], top: int) -> tuple[NDArray[np.intp], NDArray[Any]]:
    """Return the numbers of each row's ``top`` likeliest classes, and their probabilities.

    One probability a row is that of the second of two classes. Of equals, the first class wins.
    """
    if probabilities.ndim == 1:
        probabilities = np.column_stack([1 - probabilities, probabilities])
    rows, classes = probabilities.shape
    if top > _PASSES_IN_A_SORT:
        chosen = np.argsort(-probabilities, axis=1, kind="stable")[:, :top]
    else:
        chosen, rest = np.empty((rows, min(top, classes)), np.intp), probabilities.copy()
        for places in chosen.T:
            places[:] = rest.argmax(axis=1)
            rest[np.arange(rows), places] = -1
    return chosen, np.take_along_axis(probabilities, chosen, axis=1)
