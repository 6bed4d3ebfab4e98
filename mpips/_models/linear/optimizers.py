"""The optimizer that a solver and its settings come to."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.models.sparse_model import SparseRows, step_scaled_ftrl
from mpips.optim import FTRL, SGD, Adagrad, Optimizer, RowAdagrad, Rule

_CONSTANT_RATE_BETA = 1e12


class ScaledFTRL(Rule):
    """FTRL-Proximal in each feature's own units: its running root mean square.

    A pushed row is the gradient, then the count of the feature's values and their squares' sum.
    """

    def __init__(self, dim: int, lr: float, beta: float, l1: float = 0, l2: float = 0) -> None:
        self.lr, self.beta, self.l1, self.l2 = lr, beta, l1, l2
        self.push_dim, self.state_dim = dim + 2, 2 * dim + 2

    @staticmethod
    def pushed(gradient: NDArray[np.float32], rows: SparseRows) -> NDArray[Any]:
        counts, _, squares = rows.moments()
        return np.column_stack([gradient, counts, squares])

    def step(self, values: NDArray[Any], state: NDArray[Any], pushed: NDArray[Any]) -> None:
        step_scaled_ftrl(values, state, pushed, self.lr, self.beta, self.l1, self.l2)


def optimizer(
    solver: str,
    outputs: int,
    lr: float,
    beta: float,
    penalties: tuple[float, float] = (0, 0),
    per_feature: bool = False,
) -> Optimizer:
    """Adagrad and SGD have no penalties of their own, but are FTRL's two limits in beta."""
    if solver == "sgd":
        if not (per_feature or any(penalties)):
            return SGD(lr)
        lr, beta = lr * _CONSTANT_RATE_BETA, _CONSTANT_RATE_BETA
    if per_feature:
        return ScaledFTRL(outputs, lr, beta, *penalties)
    if any(penalties):
        return FTRL(lr, beta, *penalties)
    if outputs > 1:
        # With a rate for each class, the many tiny gradients of unlikely classes would take
        # steps as long as the true class's. RowAdagrad sums means, and these are for sums.
        root = math.sqrt(outputs)
        return RowAdagrad(lr / root, eps=beta / root)
    return FTRL(lr, beta) if solver == "ftrl" else Adagrad(lr, eps=beta)
