"""Batch sizes and rates for workers that do not see each other's current steps.

Such workers all correct the same error, and together overshoot. The more rows their batches hold,
and the more of them there are, the further the model swings.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from mpips._models.linear.sample import Sample
from mpips._models.linear.step_sizes import SMALLEST_BATCH, STEPS_PER_EPOCH

_NOISY_ROWS = 2.5  # times the root of all rows; in so few, noise outweighs the common error
_TOLERATED_VALUES = 1 << 15  # by the factors of an FM, in one other worker's batch


def tolerated_rows(sample: Sample) -> float:
    """Return how many rows the other workers' batches may hold together."""
    return max(sample.rows / STEPS_PER_EPOCH, _NOISY_ROWS * math.sqrt(sample.rows))


def batch_size_among(workers: int, alone: int, sample: Sample) -> int:
    """Return the batch size for each of ``workers``, if one would take ``alone``."""
    return min(alone, max(int(tolerated_rows(sample) / max(workers - 1, 1)), SMALLEST_BATCH))


@dataclass(frozen=True)
class Staleness:
    """What a step does not see."""

    steps: int = 0
    """The other workers' steps. Under BSP there are none, since all gradients make one step."""
    rows: int = 0
    """In the other workers' batches."""

    def linear_caution(self, sample: Sample) -> float:
        """Return the share of a lone worker's rate that suits weights."""
        # Adaptive rates fall by the squares of each worker's gradient, and not by their sum's.
        return max(self.steps * self.rows / tolerated_rows(sample), 1) ** -0.25

    def factor_caution(self, sample: Sample) -> float:
        """Return the same for factors, which multiply each other and so bear less."""
        return 1 / math.sqrt(1 + self.steps * self.rows * sample.entries / _TOLERATED_VALUES)
