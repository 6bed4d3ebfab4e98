"""The mean, spread and range of the ratings seen."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class RatingScale(NamedTuple):
    rows: float = 0
    total: float = 0
    squares: float = 0
    # Finite, so that an empty scale can be saved as JSON.
    lowest: float = 1e300
    highest: float = -1e300

    @classmethod
    def of(cls, ratings: NDArray[np.float32]) -> RatingScale:
        exact = ratings.astype(np.float64)
        sums = exact.sum(), np.square(exact).sum(), exact.min(), exact.max()
        return cls(len(exact), *map(float, sums))

    @property
    def mean(self) -> float:
        return self.total / max(self.rows, 1)

    @property
    def variance(self) -> float:
        if self.lowest >= self.highest:
            return 0.0
        return max(self.squares / self.rows - self.mean**2, 0)

    @property
    def spread(self) -> float:
        """The standard deviation, or 1 while all ratings are equal."""
        return math.sqrt(self.variance) or 1.0

    def joined(self, other: RatingScale) -> RatingScale:
        return RatingScale(
            self.rows + other.rows,
            self.total + other.total,
            self.squares + other.squares,
            min(self.lowest, other.lowest),
            max(self.highest, other.highest),
        )
