"""Negative sampling: drawing false answers, and the loss that tells the true ones from them."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

import mpips
from mpips._kernels.models.pair_loss import gradients
from mpips.keys import Keys

Floats = NDArray[np.float32]

POOL_KEYS = 1 << 17
# Entities with many edges are the likelier wrong answers, so they are drawn more often.
_DEGREE_POWER = 0.75


class Negatives:
    """Draws from a pool of keys: a uniform sample of the ``entities``, or all of a small graph.

    An entity's score is raised by the logarithm of how rarely it is drawn, whether it is a negative
    or the answer. The sampled softmax then has the same optimum as that over all entities.
    """

    def __init__(
        self,
        entities: "mpips.Table",
        degrees: "mpips.Table",
        count: int,
        random: np.random.Generator,
    ) -> None:
        self._entities, self._degrees, self._random = entities, degrees, random
        self._stored = len(entities)
        self._count, self._draws = min(count, self._stored), self._drawing()
        if self._stored <= POOL_KEYS:
            self._fill(np.sort(np.concatenate([keys for keys, _ in entities.scan()])))

    def draw(self) -> Keys:
        """Return distinct keys."""
        return next(self._draws)

    def log_weights(self, degrees: Floats) -> Floats:
        """Return the negative logarithm of the chance that entities with ``degrees`` are drawn."""
        chances = np.minimum(1, self._factor * _sizes(degrees))
        return np.log(self._stored / len(self._pool) / chances, dtype=np.float32)

    def _drawing(self) -> Iterator[Keys]:
        while True:
            if self._stored > POOL_KEYS:
                self._fill(np.unique(self._entities.sample(POOL_KEYS, self._random)))
            order = self._random.permutation(len(self._pool))
            ends = np.minimum(1, self._factor * self._sizes[order]).cumsum()
            for _ in range(0, len(order), self._count):
                # Evenly spaced points on a line where each key takes up its chance of being drawn.
                points = self._random.random() + np.arange(self._count)
                places = np.minimum(ends.searchsorted(points, "right"), len(ends) - 1)
                yield self._pool[order[places[np.append(True, places[1:] != places[:-1])]]]

    def _fill(self, keys: Keys) -> None:
        self._pool, self._sizes = keys, _sizes(self._degrees.pull(keys))
        self._factor = chance_factor(self._sizes, min(self._count, len(keys)))


def _sizes(degrees: Floats) -> NDArray[np.float64]:
    return (1 + degrees[:, 0].astype(np.float64)) ** _DEGREE_POWER


def chance_factor(sizes: NDArray[np.float64], count: int) -> float:
    """Return the factor that makes ``sizes`` chances that add up to ``count``, if cut off at 1."""
    ascending = np.sort(sizes)
    # The factor that would do if the largest 0, 1, 2... were certain; the first that fits is right.
    factors = (count - np.arange(count)) / np.cumsum(ascending)[::-1][:count]
    fits = factors * ascending[::-1][:count] <= 1 + 1e-9
    return float(factors[fits.argmax()])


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
