"""Batch sizes and optimizers that suit a data set, whatever its size and units."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.models.sparse_model import SparseRows, step_scaled_ftrl
from mpips._models.linear.losses import Loss
from mpips._models.linear.sample import Sample
from mpips.optim import FTRL, SGD, Adagrad, Optimizer, RowAdagrad, Rule

STEPS_PER_EPOCH = 256
SMALLEST_BATCH = 8
_CACHED_ENTRIES = 1 << 18  # a batch much larger outgrows the processor's cache
_MOST_NUMBERS = 1 << 19  # that a batch pulls when each key has many; these too fit the cache
_FIRST_MARGIN_STEP = 0.65
_BETA = 0.3
_PATIENT_MARGIN_STEP, _PATIENT_BETA = 0.8, 1
_SOFTMAX_BETA = 0.7
_CONSTANT_RATE_BETA = 1e12
_SETTLING_RATE = 4  # a pass of sgd then shrinks a typical weight's error by up to e to this power


def batch_size_for(sample: Sample, outputs: int) -> int:
    """Small data needs many steps to learn at all; large data, large batches to be fast."""
    largest = np.clip(_CACHED_ENTRIES / sample.entries, 1024, 4096)
    if outputs > 1:
        largest = np.clip(_MOST_NUMBERS / (sample.entries * outputs), SMALLEST_BATCH, largest)
    return int(np.clip(sample.rows / STEPS_PER_EPOCH, SMALLEST_BATCH, largest))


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


@dataclass(frozen=True)
class StepSizes:
    """A solver with its learning rate, in the units of the features."""

    solver: str
    lr: float
    beta: float
    outputs: int
    per_feature: bool = False

    def optimizer(self, l1: float = 0, l2: float = 0) -> Optimizer:
        """Adagrad and SGD have no penalties of their own, but are FTRL's two limits in beta."""
        lr, beta = self.lr, self.beta
        if self.solver == "sgd":
            if not (self.per_feature or l1 or l2):
                return SGD(lr)
            lr, beta = lr * _CONSTANT_RATE_BETA, _CONSTANT_RATE_BETA
        if self.per_feature:
            return ScaledFTRL(self.outputs, lr, beta, l1, l2)
        if l1 or l2:
            return FTRL(lr, beta, l1, l2)
        if self.outputs > 1:
            # With a rate for each class, the many tiny gradients of unlikely classes would take
            # steps as long as the true class's. RowAdagrad sums means, and these are for sums.
            root = math.sqrt(self.outputs)
            return RowAdagrad(lr / root, eps=beta / root)
        return FTRL(lr, beta) if self.solver == "ftrl" else Adagrad(lr, eps=beta)


def adaptive_steps(
    sample: Sample,
    solver: str,
    lr: float | None,
    outputs: int,
    spread: float,
    per_feature: bool,
    patient: bool = False,
    caution: float = 1,
) -> tuple[StepSizes, StepSizes]:
    """Return the steps of the weights and of the bias. ``spread`` is the size of a first error.

    ``patient`` steps trust a feature's first few rows less, which pays where rows are plenty.
    ``caution`` is the share of a lone worker's default rate to take.
    """
    if outputs > 1:
        # The true class's margin must rise this far to stand out from all the others.
        margin_step, beta = math.log(outputs), _SOFTMAX_BETA
    elif patient:
        margin_step, beta = _PATIENT_MARGIN_STEP, _PATIENT_BETA
    else:
        margin_step, beta = _FIRST_MARGIN_STEP, _BETA if solver == "ftrl" else 1e-6
    # A row's first steps, each of size lr, add up like a random walk.
    unit_lr = caution * margin_step * spread / math.sqrt(sample.entries)
    beta *= spread * sample.weight
    scale = 1 if per_feature else sample.scale
    return (
        StepSizes(solver, lr or unit_lr / scale, beta * scale, outputs, per_feature),
        StepSizes(solver, lr * scale if lr else unit_lr, beta, outputs),
    )


def constant_steps(
    sample: Sample, lr: float | None, loss: Loss, batch_size: int, per_feature: bool, settles: bool
) -> tuple[StepSizes, StepSizes]:
    """Return the same for sgd.

    If it ``settles``, the rate is no higher than a few passes need, which leaves less noise. That
    is safe in standard units, where no direction is much flatter than the others.
    """

    def rate(length: float, shared: float, per_pass: float) -> float:
        # Half the step that the curvature of a batch's summed loss allows.
        most = 0.5 / (length + batch_size * shared)
        if settles:
            most = min(most, _SETTLING_RATE / per_pass)
        return most / (loss.curvature * sample.weight)

    unit, shared = (
        (1, sample.shared_in_own_units) if per_feature else (sample.scale**2, sample.shared)
    )
    weights_lr = rate(sample.entries * unit, shared, sample.occurrences * unit)
    return (
        StepSizes("sgd", lr or weights_lr, 0, loss.outputs, per_feature),
        StepSizes("sgd", lr or rate(3, 3, sample.rows), 0, loss.outputs),
    )
