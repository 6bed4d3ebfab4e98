"""How far to trust the linear part and the network, judged on rows that neither has learned."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import mpips
from mpips._models.linear.parameters import Doubles
from mpips.training import Loss

_NEWTON_STEPS, _NUDGE = 8, 1e-3


def fitted(
    ps: "mpips.Worker",
    loss: Loss,
    parts: Doubles,
    targets: NDArray[Any],
    weights: Doubles,
    prior: Doubles,
    stiffness: float,
) -> Doubles:
    """Return the factors of the ``parts`` whose sum has the least loss. Collective."""

    def gradient(factors: Doubles) -> Doubles:
        slopes = loss.losses_and_slopes(np.tensordot(factors, parts, 1), targets)[1]
        return np.tensordot(parts, slopes * weights[:, None], 2)

    factors, eye = prior, np.eye(len(prior))
    for _ in range(_NEWTON_STEPS):
        found = ps.allreduce(np.array([gradient(factors + each) for each in (0, *_NUDGE * eye)]))
        curvature = (found[1:] - found[0]) / _NUDGE + stiffness * eye
        step = np.linalg.solve(curvature, found[0] + stiffness * (factors - prior))
        factors = factors - step / max(1, 4 * np.abs(step).max())
    return factors
