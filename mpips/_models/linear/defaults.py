"""Every setting that linear models and factorization machines choose, as one pure function."""

import math
from typing import Any, NamedTuple

import numpy as np

from mpips._kernels.models.sparse_model import SparseRows
from mpips.consistency import BSP, SoftSync
from mpips.training import Settings

# How far a row's first steps move its margin, and beta, both in first errors. An FM stops sooner,
# and its factors would take up what the weights have not yet learned.
_FIRST_STEP, _FIRST_STEP_OF_FM = (0.8, 1), (0.55, 0.2)
_STEP_FOR_AMOUNTS = 0.8  # as a share of those; most of an amount's first error tends to be noise
_STEPS_PER_EPOCH = 256
_BATCH_SIZES = 8, 4096
_CACHED_NUMBERS = 1 << 19  # that a batch pulls; many more would outgrow the processor's cache
_MOST_DROPOUT = 0.15
_LONG_EPOCH = 5e8  # products of a value and a weight
_GAIN_OF_LONG_EPOCH = 1e-3  # that makes it worth its time, as a share of the untrained score
_MOST_CHANCE_GAIN = 0.0015  # of log loss; any more would stop a model that is still learning
_SETTLING_RATE = 4  # a pass of sgd then shrinks a typical weight's error by up to e to this power
_FIRST_FACTOR_STEP = 0.4
_FACTOR_DAMPING = 0.2  # the factors' beta, and their first size as a share of a first step
_NOISE_THRESHOLD = 1.1  # of the penalty under which factors that only fit noise just fail to grow
_NOISY_ROWS = 5  # times the root of all rows; in so few, noise outweighs the common error


class Statistics(NamedTuple):
    """The size and scale of a data set, judged from its first rows."""

    rows: float  # of the whole data set
    entries: float  # non-zero values in a row
    scale: float  # the root mean square of those values
    occurrences: float  # of a typical value's feature, in the whole data set
    unseen: float  # the share of a new row's values whose features training will not have met
    shared: float  # the mean row's squared length: the curvature's part that grows with a batch
    shared_in_own_units: float  # the same, with each feature divided by its root mean square
    label_mean: float  # of two classes, the share of the positive one
    label_std: float
    weight: float  # the mean weight of a row


def measure(features: SparseRows, labels: Any, weights: Any, all_rows: float) -> Statistics:
    """Describe the first rows, whose ``features`` are given as the solver will see them."""
    rows, (counts, sums, squares) = len(labels), features.moments()
    nonzeros = max(counts.sum(), 1)
    typical_count = np.exp((counts * np.log(np.maximum(counts, 1))).sum() / nonzeros)
    weights = weights if weights is not None and weights.any() else None
    label_mean = np.average(labels := labels.astype(np.float64), weights=weights)
    measured = Statistics(
        rows=all_rows,
        entries=max(nonzeros / rows, 1),
        scale=np.sqrt(squares.sum() / nonzeros or 1),
        occurrences=typical_count * all_rows / rows,
        # Good and Turing's estimate, which falls as the vocabulary grows by Heaps' law.
        unseen=np.sum(counts == 1) / nonzeros * np.sqrt(rows / all_rows),
        shared=np.square(sums / rows).sum(),
        shared_in_own_units=(counts * sums**2 / np.where(squares, squares, 1)).sum() / rows**2,
        label_mean=label_mean,
        label_std=np.sqrt(np.average(np.square(labels - label_mean), weights=weights)),
        weight=1 if weights is None else weights.mean(dtype=np.float64),
    )
    return Statistics(*map(float, measured))


class Job(NamedTuple):
    """What the defaults depend on, besides the data and the options."""

    workers: int = 1
    held_out_rows: float = 0
    outputs: int = 1
    is_standardised: bool = False
    per_feature: bool = False  # whether each feature takes its steps in its own units


def choose(data: Statistics, job: Job, given: Settings, released: Any = None) -> dict[str, Any]:
    """Return a value for each option that depends on the data. Some follow those ``given``.

    A run of an earlier release keeps the first step and beta that were ``released`` with it.
    """
    error = first_error(data, given)
    if given.loss == "poisson":  # a row's slope and curvature grow with its count
        count = math.hypot(data.label_mean, data.label_std)
        data = data._replace(weight=data.weight * max(count, 1))
    batch_size = given.batch_size or _batch_size(data, job)
    unit = 1 if job.per_feature else data.scale
    if given.solver == "sgd":
        chosen = _constant_rates(data, job, given, batch_size * max(job.workers - 1, 1))
    else:
        # The true class's margin must rise by the logarithm of the classes, to stand out. A row's
        # first steps, each of size lr, add up like a random walk.
        step, beta = _FIRST_STEP_OF_FM if hasattr(given, "rank") else _FIRST_STEP
        step *= _STEP_FOR_AMOUNTS if given.loss == "squared" else 1
        step, beta = released or ((math.log(job.outputs), 1) if job.outputs > 1 else (step, beta))
        rate = step * error / math.sqrt(data.entries) / max(_missed_steps(job, given), 1) ** 0.25
        chosen = {
            "lr": rate / unit,
            "bias_lr": given.lr * unit if given.lr else rate,
            "beta": beta * error * data.weight * unit,
        }
    # Many classes would learn rare words by heart, and new rows have others.
    memorises = job.outputs > 1 and not (job.is_standardised or job.per_feature)
    chosen["dropout"] = min(data.unseen, _MOST_DROPOUT) if memorises else 0
    if hasattr(given, "rank"):
        chosen |= _factor_settings(data, job, given, error)
    if job.held_out_rows:
        chosen |= stopping(data, job, given)
    return {"batch_size": batch_size, **chosen}


def first_error(data: Statistics, given: Settings) -> float:
    """Return the size of an untrained model's errors, in margins."""
    if given.loss != "squared":
        return 1
    return math.hypot(data.label_std, 0 if given.bias else data.label_mean) or 1


def _missed_steps(job: Job, given: Settings) -> float:
    """Return how many steps a shard takes between a worker's pull and its push."""
    if job.workers == 1 or isinstance(model := given.consistency, BSP):
        return 0
    return max(job.workers / model.n, 1) if isinstance(model, SoftSync) else 1


def _batch_size(data: Statistics, job: Job) -> int:
    """Small data needs many steps to learn at all; large data, large batches to be fast."""
    smallest, largest = _BATCH_SIZES
    cached = _CACHED_NUMBERS / (data.entries * max(job.outputs, 2))
    most = min(largest, max(cached, smallest if job.outputs > 1 else largest // 4))
    alone = data.rows / _STEPS_PER_EPOCH
    # The batches of all workers make one step.
    together = max(alone, _NOISY_ROWS * math.sqrt(data.rows))
    return int(np.clip(min(alone, together / max(job.workers - 1, 1)), smallest, most))


def _constant_rates(data: Statistics, job: Job, given: Settings, rows: int) -> dict[str, Any]:
    """Half the step that the curvature of the summed loss of so many ``rows`` allows."""
    curvature = {"logistic": 1 / 4, "softmax": 1 / 2}.get(given.loss, 1) * data.weight

    def rate(length: float, shared: float, per_pass: float) -> float:
        # In standard units no direction is flat, so a lower rate suffices and leaves less noise.
        settling = _SETTLING_RATE / per_pass if job.is_standardised else math.inf
        return min(0.5 / (length + rows * shared), settling) / curvature

    unit, shared = (
        (1, data.shared_in_own_units) if job.per_feature else (data.scale**2, data.shared)
    )
    return {
        "lr": rate(data.entries * unit, shared, data.occurrences * unit),
        "bias_lr": given.lr or rate(3, 3, data.rows),
    }


def _factor_settings(data: Statistics, job: Job, given: Settings, error: float) -> dict[str, Any]:
    step = _FIRST_FACTOR_STEP * math.sqrt(error / data.entries)
    # In its own units a feature of small values starts with tiny gradients, and must still move.
    unit, beta_unit = (1, 1e-6) if job.per_feature else (data.scale, data.scale)
    # The other workers' gradients land a step late, and those overshoot at half the rate.
    late, missed = 1 - 1 / job.workers, _missed_steps(job, given)
    share = 1 / (1 + late) / math.sqrt(missed) if missed else 1
    return {
        "factor_lr": share * step / unit,
        "factor_beta": _FACTOR_DAMPING * error**1.5 * data.weight * beta_unit,
        "factor_init": _FACTOR_DAMPING * step / data.scale,
        "factor_decay": _NOISE_THRESHOLD * math.sqrt((data.entries - 1) / data.occurrences),
    }


def stopping(data: Statistics, job: Job, given: Settings) -> dict[str, Any]:
    """The longer an epoch takes, the more it must gain, and the fewer are spent on waiting."""
    length = min(data.rows * data.entries * job.outputs / _LONG_EPOCH, 1)
    share = length * _GAIN_OF_LONG_EPOCH
    if given.loss == "squared":
        gain = share * first_error(data, given)
    else:
        # Few rows hide the start of overfitting. If two epochs explain them alike, to within a
        # factor of e in likelihood, the earlier one is safer.
        chance = min(1 / job.held_out_rows, _MOST_CHANCE_GAIN)
        gain = max(share * math.log(max(job.outputs, 2)), chance)
    return {"min_gain": gain * given.negative_rate, "patience": round(3 - 2 * length)}
