"""What the factors minimise. With s the dot product of a user's and an item's row, it is

  the sum over ALL users and items of s^2
+ the sum over the pairs that happened of weight * (s - 1)^2
+ the sum over all rows of penalty * |row|^2.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from mpips._kernels.models.alternation import Problems
from mpips._models.mf.matrix import Floats, PairMatrix

USERS, ITEMS = 0, 1
_PENALTY_POWER = 0.5  # of a row's number of pairs


class Census(NamedTuple):
    """What the objective needs to know of all training pairs."""

    pairs: int
    users: int
    items: int
    typical_count: float
    """The geometric mean."""
    has_counts: bool
    """Whether any two differ."""
    groups: float = 1
    """The exponential of what a pair's user tells of its item (their mutual information). Users in
    so many groups, each of which has all of its own items and no others, would tell as much."""

    def mean_pairs(self, side: int) -> float:
        return self.pairs / (self.users, self.items)[side]

    @property
    def noise(self) -> float:
        """About the largest singular value that as many random pairs would have."""
        return math.sqrt(self.mean_pairs(USERS)) + math.sqrt(self.mean_pairs(ITEMS))


class Objective(NamedTuple):
    census: Census
    alpha: float
    """The weight of a pair with the typical count."""
    l2: float
    """The penalty on a row with the mean number of pairs."""
    count_power: float

    @staticmethod
    def of(saved: list[object]) -> Objective:
        census, *settings = saved
        return Objective(Census(*census), *settings)  # type: ignore[misc,arg-type]

    def to_json(self) -> list[object]:
        return [list(self.census), *self[1:]]

    def penalties(self, pairs: PairMatrix, side: int) -> Floats:
        relative = pairs.sizes / self.census.mean_pairs(side)
        return (self.l2 * relative**_PENALTY_POWER).astype(np.float32)

    def weights(self, pairs: PairMatrix) -> Floats:
        if not self.census.has_counts:
            return np.full(len(pairs.values), self.alpha, np.float32)
        relative = np.log2(1 + pairs.values / np.float32(self.census.typical_count))
        return np.float32(self.alpha) * relative ** np.float32(self.count_power)

    def problems(self, pairs: PairMatrix, side: int) -> Problems:
        weights = self.weights(pairs)
        return Problems(pairs.offsets, pairs.columns, weights, weights, self.penalties(pairs, side))
