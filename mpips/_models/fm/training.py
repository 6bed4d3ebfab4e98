"""Under softmax each class has a machine of its own, and a feature's row holds theirs in turn."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.models.reductions import clear_missing
from mpips._kernels.models.sparse_model import SparseRows
from mpips._models.linear.optimizers import ScaledFTRL
from mpips._models.linear.parameters import Parameters
from mpips._models.linear.training import OnlineLinear
from mpips.data import Batch
from mpips.errors import InputError
from mpips.initializers import Normal
from mpips.optim import Adagrad, Optimizer
from mpips.training import Metrics, Run

_MOST_FACTORS = 1 << 14  # of a feature, over all classes
_UNDECIDED = 1e-4, 0.25  # the size of pair terms that have neither died nor begun to count
_ROWS_OF_A_NOISY_MEAN = 256
_SETTLED = 0.05  # the change of that size in an epoch


def factor_slopes(slopes: NDArray[np.float32], workers: int) -> NDArray[np.float32]:
    """Return a batch's ``slopes`` without their mean, which is the linear part's to correct.

    All factors would follow it at once, and so make a second, far steeper bias, which swings. Each
    row gives up a part by its size, so that one that is already right is never pushed further.
    """
    sizes, at_once = np.abs(slopes), len(slopes) * workers
    share = at_once / (at_once + _ROWS_OF_A_NOISY_MEAN)  # the mean of a few rows is mostly noise
    return slopes - sizes * (share * slopes.sum(axis=0) / (sizes.sum(axis=0) + 1e-30))


class FactorizationMachine(OnlineLinear):
    default_epochs = 10
    has_factors, prefetches = True, False

    def setup(self, run: Run) -> None:
        super().setup(run)
        self._pair_sizes: dict[str, float] = run.resumed.get("pair_sizes", {})

    def declare(self, prefix: str) -> None:
        settings, classes = self.settings, self.loss.outputs
        dim = settings.rank * classes
        if dim > _MOST_FACTORS:
            raise InputError(
                f"{classes} classes with --rank {settings.rank} need {dim:,} factors for each "
                f"feature, and the limit is {_MOST_FACTORS:,}; lower --rank, or use train linear"
            )
        super().declare(prefix)
        steps = settings.factor_lr, settings.factor_beta
        rule: Optimizer = ScaledFTRL(dim, *steps) if self.per_feature else Adagrad(*steps)
        self.run.table(
            f"{prefix}factors",
            dim,
            optimizer=rule,
            init=Normal(settings.factor_init),
            admit_after=max(settings.min_count, settings.admit_after),
            combine=self.run.combines,
        )

    def learn(self, batch: Batch, rows: SparseRows, pulled: Parameters) -> float:
        factors, pairs = pulled.factors.wait(), np.zeros((len(batch), self.loss.outputs))
        missing = clear_missing(factors)
        sums = rows.add_pairs(factors, pairs)
        self.seen.pair_squares += float(np.vdot(pairs, pairs))
        loss, slopes = self.step_weights(batch, rows, pulled, pairs)
        if (decay := self.settings.factor_l2) is None:
            error = math.sqrt(np.square(slopes, dtype=np.float64).sum() / slopes.size)
            decay = self.settings.factor_decay * error
        if not self.released_step or self.run.ps.size > 1:
            slopes = factor_slopes(slopes, self.run.ps.size)
        gradient = self.pushed(rows, rows.factor_gradient(factors, sums, slopes, decay))
        # A row of zeros does not travel, but counts towards admission. Only the first epoch's
        # should, since a later one meets the same rows again.
        if not (self.epoch or self.released_step):
            gradient[missing] = 0
        pulled.factors.push(gradient, ~missing if self.epoch else None)
        return loss

    def end_epoch(self, epoch: int, rows: int, loss: float) -> Metrics:
        """Factors start near zero, where they grow slowly, while the held-out score stays level."""
        run, sizes = self.run, self._pair_sizes
        mean_square = run.ps.allreduce(self.seen.pair_squares) / rows / self.loss.outputs
        size = sizes[str(epoch)] = math.sqrt(mean_square) / self.first_error
        is_moving = abs(size - sizes.get(str(epoch - 1), 0)) > _SETTLED * size
        may_stop = run.given.valid or run.training is not run.data
        if may_stop and is_moving and _UNDECIDED[0] < size < _UNDECIDED[1]:
            run.choose(min_epochs=epoch + 3)  # the next epoch, and one to profit from it
        return super().end_epoch(epoch, rows, loss)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"pair_sizes": self._pair_sizes}
