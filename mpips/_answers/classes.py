"""From a classifier's probabilities to its likeliest classes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def likeliest(probabilities: NDArray[Any], top: int) -> tuple[NDArray[np.intp], NDArray[Any]]:
    """Return the numbers of each row's ``top`` likeliest classes, and their probabilities.

    One probability a row is that of the second of two classes. Of equals, the first class wins.
    """
    if probabilities.ndim == 1:
        probabilities = np.column_stack([1 - probabilities, probabilities])
    if top == 1:
        chosen = probabilities.argmax(axis=1)[:, None]
    else:
        chosen = np.argsort(-probabilities, axis=1, kind="stable")[:, :top]
    return chosen, np.take_along_axis(probabilities, chosen, axis=1)
