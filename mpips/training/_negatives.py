"""Drawing the entities that a batch is scored against, from the whole graph."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

import mpips
from mpips.keys import Keys

POOL_KEYS = 1 << 17
# Entities with many edges are the likelier wrong answers, so they are drawn more often.
_DEGREE_POWER = 0.75


class Negatives:
    """Draws from a pool of keys: a uniform sample of the ``entities``, or all of a small graph.

    An entity's score is raised by the logarithm of how rarely it is drawn, whether it is a negative
    or the answer. The sampled softmax then has the same optimum as that over all entities.
    """

    def __init__(
        self, entities: mpips.Table, degrees: mpips.Table, count: int, random: np.random.Generator
    ) -> None:
        self._entities, self._degrees, self._random = entities, degrees, random
        self._stored = len(entities)
        self._count = min(count, self._stored)
        self._draws_left = 0
        if self._stored <= POOL_KEYS:
            self._fill(np.sort(np.concatenate([keys for keys, _ in entities.scan()])))

    def draw(self) -> Keys:
        """Return distinct keys."""
        if not self._draws_left:
            self._renew()
        self._draws_left -= 1
        # Evenly spaced points on a line where each key takes up its chance of being drawn.
        points = self._random.random() + np.arange(self._count)
        places = np.minimum(self._ends.searchsorted(points, "right"), len(self._ends) - 1)
        chosen = self._order[places[np.append(True, places[1:] != places[:-1])]]
        return self._pool[chosen]

    def log_weights(self, degrees: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return the negative logarithm of the chance that entities with ``degrees`` are drawn."""
        return np.log(self._stored / len(self._pool) / self._chances_of(degrees), dtype=np.float32)

    def _renew(self) -> None:
        if self._stored > POOL_KEYS:
            self._fill(np.unique(self._entities.sample(POOL_KEYS, self._random)))
        self._order = self._random.permutation(len(self._pool))
        self._ends = np.cumsum(self._chances[self._order])
        self._draws_left = -(-len(self._pool) // self._count)

    def _fill(self, keys: Keys) -> None:
        self._pool = keys
        degrees = self._degrees.pull(keys)
        self._factor = chance_factor(_sizes(degrees), min(self._count, len(keys)))
        self._chances = self._chances_of(degrees)

    def _chances_of(self, degrees: NDArray[np.float32]) -> NDArray[np.float64]:
        return np.minimum(1, self._factor * _sizes(degrees))


def _sizes(degrees: NDArray[np.float32]) -> NDArray[np.float64]:
    return (1 + degrees[:, 0].astype(np.float64)) ** _DEGREE_POWER


def chance_factor(sizes: NDArray[np.float64], count: int) -> float:
    """Return the factor that makes ``sizes`` chances that add up to ``count``, if cut off at 1."""
    ascending = np.sort(sizes)
    # The factor that would do if the largest 0, 1, 2... were certain; the first that fits is right.
    factors = (count - np.arange(count)) / np.cumsum(ascending)[::-1][:count]
    fits = factors * ascending[::-1][:count] <= 1 + 1e-9
    return float(factors[fits.argmax()])
