"""The dense part: from a row's pooled vectors to its outputs, and the gradients back.

A layer is a matrix with a row for each input, and a last row for the biases.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.models.network import add_pairs, pairs_gradient, rectify, rectify_gradient

Floats = NDArray[np.float32]


def layer_shapes(inputs: int, widths: Sequence[int], outputs: int) -> dict[str, tuple[int, int]]:
    """Return the shape of each layer by name. The output sees the inputs and the last layer."""
    hidden = enumerate(pairwise([inputs, *widths]), 1)
    shapes = {f"layer{number}": (before + 1, width) for number, (before, width) in hidden}
    return shapes | {"output": (inputs + widths[-1] + 1, outputs)}


class Pass:
    """One batch's way through the ``layers``, in their precision.

    ``pooled`` has a vector for each row and slot. The last slot is empty, and gets the sum of the
    products of all pairs of the others.
    """

    def __init__(self, layers: Sequence[NDArray[Any]], pooled: Floats) -> None:
        self._layers, last = layers, layers[-1]
        self._pooled = pooled = pooled.astype(last.dtype, copy=False)
        add_pairs(pooled)
        split = pooled.shape[1] * pooled.shape[2]
        self._signals = signals = [pooled.reshape(-1, split)]
        for layer in layers[:-1]:
            signals.append(signals[-1] @ layer[:-1])
            rectify(signals[-1], layer[-1])
        outputs = signals[0] @ last[:split] + signals[-1] @ last[split:-1] + last[-1]
        self.outputs: Floats = outputs.astype(np.float32, copy=False)

    def gradients(self, slopes: Floats) -> tuple[Floats, list[Floats]]:
        """Return the gradients of the pooled vectors and of the layers, from the outputs'."""
        layers, signals = self._layers, self._signals
        found, split = [np.empty_like(layer) for layer in layers], signals[0].shape[1]
        np.matmul(signals[0].T, slopes, out=found[-1][:split])
        np.matmul(signals[-1].T, slopes, out=found[-1][split:-1])
        found[-1][-1] = slopes.sum(axis=0)
        back = np.dot(slopes, layers[-1][split:-1].T)
        for at in reversed(range(len(layers) - 1)):
            rectify_gradient(signals[at + 1], back, found[at][-1])
            np.matmul(signals[at].T, back, out=found[at][:-1])
            weights = layers[at][:-1]
            if at == 0:  # one product serves both ways from the inputs, and spares a large sum
                back, weights = np.hstack([back, slopes]), np.hstack([weights, layers[-1][:split]])
            back = back @ weights.T
        of_pooled = back.reshape(self._pooled.shape)
        pairs_gradient(self._pooled, of_pooled)
        return of_pooled, found
