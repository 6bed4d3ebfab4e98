"""The defaults of a model of ratings. Rates and penalties follow the ratings' scale and counts."""

import math
from typing import NamedTuple, Self

import numpy as np

from mpips._models.mf.matrix import Floats


def _pair(of_bias: float, of_factors: float) -> Floats:
    return np.array([[of_bias], [of_factors]], np.float32)


_RANK = 32
_STEPS_PER_EPOCH = 10
_SMALLEST_BATCH = 256
_MOST_BATCH_VALUES = 1 << 25  # of one side's rows, if none of them recurs

# All for ratings with a standard deviation of 1.
INITIAL_SIZE = 0.05
_FIRST_RATES = _pair(0.1, 0.5)
_SETTLING_COUNTS = _pair(4, 36)  # beyond these, rates fall with the root of the count
_RATE_DECAYS = _pair(0.3, 1.5)  # an epoch
_BIAS_PRIOR, _FACTOR_PRIOR = 2, 3  # for each row, so rows with few ratings stay near 0
_CHANCE_PENALTY = 0.22
# The factors see errors clipped to this many mean absolute deviations of the ratings. A few huge
# ratings inflate the standard deviation, and within that the factors would learn them by heart.
_LARGEST_ERROR = 3


def defaults(rows: int, workers: int, rank: int | None) -> dict[str, int]:
    """Return the settings of a run. Steps are long, since a row that recurs travels only once."""
    rank = _RANK if rank is None else rank
    largest = _MOST_BATCH_VALUES // max(rank, _RANK)
    batch_size = min(max(rows // workers // _STEPS_PER_EPOCH, _SMALLEST_BATCH), largest)
    return {"rank": rank, "batch_size": batch_size}


class RatingScale(NamedTuple):
    """The mean, spread and range of the ratings seen."""

    rows: float = 0
    total: float = 0
    squares: float = 0
    # Finite, so that an empty scale can be saved as JSON.
    lowest: float = 1e300
    highest: float = -1e300

    @classmethod
    def of(cls, ratings: Floats) -> Self:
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

    def joined(self, other: "RatingScale") -> "RatingScale":
        sums = self.rows + other.rows, self.total + other.total, self.squares + other.squares
        return RatingScale(*sums, min(self.lowest, other.lowest), max(self.highest, other.highest))


class StepRule(NamedTuple):
    """Its methods take the ``counts`` of some rows' ratings, and return a column for each row."""

    spread: float
    noise: float | None
    """The last epoch's training error."""
    age: int
    """The epochs trained."""
    lr: float | None
    l2: float | None

    def rates(self, counts: Floats) -> Floats:
        """Return the learning rates of the bias and of the factors."""
        if self.lr:
            return np.full((2, len(counts)), self.lr, np.float32)
        now = _FIRST_RATES / (1 + _RATE_DECAYS * self.age) / _pair(1, self.spread)
        return now * np.sqrt(_SETTLING_COUNTS) / np.sqrt(_SETTLING_COUNTS + counts)

    def penalties(self, counts: Floats) -> Floats:
        """Return what one rating lays on the bias, on the factors, and on both sides' factors."""
        result = np.zeros((3, len(counts)), np.float32)
        if self.l2 is not None:
            result[:2] = self.l2
            return result
        noise = min(self.noise or self.spread, self.spread)
        share = 1 / np.maximum(counts, 1)
        result[0] = _BIAS_PRIOR * share
        result[1] = _FACTOR_PRIOR * noise**2 / self.spread * share
        # Factors should fit only what stands out from the noise, whose mean over n ratings falls
        # with the root of n. A penalty that did not fall would flatten the well-known rows.
        result[2] = _CHANCE_PENALTY * noise * np.sqrt(share)
        return result

    def shares(self, rates: Floats, repeats: Floats, usual: Floats, workers: int) -> Floats:
        """Return how much to push of the change that ``repeats`` steps at ``rates`` have made.

        Every worker moves a popular row most of the way to its optimum, so those changes must be
        averaged; the small changes of a rare row add up. A row has its ``usual`` repeats in the
        other workers' batches, unless its recurring here shows that its ratings come in a burst.
        """
        elsewhere = (workers - 1) * np.maximum(usual, repeats - 1)
        way = rates * _pair(0.5, 0.5 * self.spread)
        own = 1 + way * repeats
        return own / (own + way * elsewhere)

    def largest_error(self, ratings: Floats, mean: float) -> float:
        if self.lr:
            return math.inf
        return _LARGEST_ERROR * min(float(np.abs(ratings - np.float32(mean)).mean()), self.spread)
