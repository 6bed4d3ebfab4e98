"""The quality of a model's margins on labelled rows."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from mpips import metrics
from mpips._models.linear.losses import Classifier, Doubles, Logistic, Loss, total
from mpips.errors import InputError
from mpips.training._application import CONSTANT, Metrics

if TYPE_CHECKING:
    import mpips
    from mpips.data import Batch
    from mpips.training._job import Source

_ROWS_AT_ONCE = 2048
_MARGINS_AT_ONCE = 1 << 15


def rows_at_once(loss: Loss) -> int:
    """Return a batch size for scoring, which keeps the weights of many classes small in memory."""
    return min(_ROWS_AT_ONCE, max(_MARGINS_AT_ONCE // loss.outputs, 16))


def score(
    loss: Loss,
    margins_of: Callable[[Batch], Doubles],
    source: Source,
    ps: mpips.Worker | None = None,
) -> Metrics:
    """Return the quality on ``source``, in which a row counts by its weight.

    Given ``ps`` this is collective, and each worker reads a share.
    """
    nothing = np.empty(0, np.float32)
    label_sums = loss.label_sums(loss.targets(nothing, source), None)
    summed_loss = right = 0.0
    ranked: list[tuple[Any, ...]] = [(np.empty(0, bool), np.empty(0), nothing)]
    for batch in source.read(rows_at_once(loss), part=(ps.rank, ps.size) if ps else None):
        margins, weights = margins_of(batch), batch.weights
        targets = loss.targets(batch.labels, source, held_out=True)
        label_sums += loss.label_sums(targets, weights)
        summed_loss += total(loss.losses_and_slopes(margins, targets)[0], weights)
        if isinstance(loss, Classifier):
            right += total(loss.are_right(margins, targets), weights)
        if isinstance(loss, Logistic):
            counts = np.ones(len(batch), np.float32) if weights is None else weights
            ranked.append((targets > 0, margins[:, 0], counts))
    if ps:
        label_sums = ps.allreduce(label_sums)
        summed_loss, right = ps.allreduce(np.array([summed_loss, right]))
    if not label_sums[0]:
        raise InputError(f"there are no rows to score in {source}, or all have a weight of 0")

    mean, constant = summed_loss / label_sums[0], loss.constant_loss(label_sums)
    if not isinstance(loss, Classifier):
        return {"rmse": math.sqrt(2 * mean), CONSTANT: math.sqrt(2 * constant)}
    scores = {"logloss": mean}
    if isinstance(loss, Logistic):
        positive, margins, counts = map(np.concatenate, zip(*ranked, strict=True))
        scores["auc"] = metrics.auc(positive, margins, weights=counts, ps=ps)
    return {**scores, "accuracy": right / label_sums[0], CONSTANT: constant}
