"""Second-order factorization machines: a linear model plus a vector of factors per feature.

Under softmax each class has a machine of its own, and a feature's row holds their factors in turn.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import mpips
from mpips._models.linear.losses import Floats
from mpips._models.linear.model import LinearSettings
from mpips._models.linear.online import OnlineLinear
from mpips._models.linear.parameters import Fetched, Parameters
from mpips._models.linear.step_sizes import ScaledFTRL
from mpips.errors import InputError
from mpips.initializers import Normal
from mpips.optim import Adagrad, Optimizer

_FIRST_STEP = 0.4
_INITIAL_SIZE = 0.2  # of a first step
_BETA = 0.2
_SCALED_BETA = 1e-6  # a feature of small values starts with tiny gradients, and must still move
_NOISE_THRESHOLD = 1.1
_MOST_FACTORS = 1 << 14  # of a feature, over all classes


@dataclass(frozen=True, kw_only=True)
class FMSettings(LinearSettings):
    rank: int
    min_count: int
    factor_lr: float | None
    factor_l2: float | None


class FactorizationMachine(OnlineLinear):
    name = "fm"
    default_epochs = 10
    has_factors = True

    def declare(self, prefix: str) -> Parameters:
        sample, settings, classes = self.sample, self.settings, self.loss.outputs
        dim = settings.rank * classes
        if dim > _MOST_FACTORS:
            raise InputError(
                f"{classes} classes with --rank {settings.rank} need {dim:,} factors for each "
                f"feature, and the limit is {_MOST_FACTORS:,}; lower --rank, or use train linear"
            )
        step = _FIRST_STEP * math.sqrt(self.spread / sample.entries)
        beta = _BETA * self.spread**1.5 * sample.weight
        rate = step * self.staleness.factor_caution(sample)
        optimizer: Optimizer
        if self.step_sizes.per_feature:
            optimizer = ScaledFTRL(dim, settings.factor_lr or rate, beta * _SCALED_BETA)
        else:
            optimizer = Adagrad(settings.factor_lr or rate / sample.scale, beta * sample.scale)
        options = self.job.table_options(mpips.ASP())
        options["admit_after"] = max(settings.min_count, self.job.admit_after)
        init = Normal(_INITIAL_SIZE * step / sample.scale)
        tables = super().declare(prefix)
        tables.factors = self.ps.table(
            f"{prefix}factors", dim, optimizer=optimizer, init=init, **options
        )
        return tables

    def learn(
        self, fetched: Fetched, targets: NDArray[Any], weights: Floats | None, epoch: int
    ) -> float:
        rows, margins, factors = fetched.rows, fetched.linear_margins(), fetched.factors.wait()
        missing = np.isnan(factors[:, 0])
        factors[missing] = 0
        sums = rows.add_pairs(factors, margins)
        loss, slopes = self.push_linear(rows, margins, targets, weights)
        gradient = rows.factor_gradient(factors, sums, slopes, self._decay(slopes))
        # A push counts towards admission, and a later epoch only meets the same rows again.
        self.push(self.trained.factors, rows, gradient, ~missing if epoch else slice(None))
        return loss

    def _decay(self, slopes: Floats) -> float:
        """Return the penalty under which factors that would only fit noise shrink to zero."""
        if self.settings.factor_l2 is not None:
            return self.settings.factor_l2
        noise = np.square(slopes, dtype=np.float64).mean()
        partners = self.sample.entries - 1
        return _NOISE_THRESHOLD * math.sqrt(noise * partners / self.sample.occurrences)
