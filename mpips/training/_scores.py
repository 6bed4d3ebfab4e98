"""The quality of a model's margins on labelled rows: all together, and within each group."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips import metrics
from mpips._owners import Route, owners_of
from mpips.data import Batch, read_ids
from mpips.errors import InputError
from mpips.keys import Keys
from mpips.training._losses import Doubles, Logistic, Loss, Poisson, total
from mpips.training._model import CONSTANT, Metrics

Scored = Iterable[tuple[Batch, Doubles]]

_TOP = 10


def scores_of(
    loss: Loss, scored: Scored, source: object, rate: float, is_grouped: bool, ps: Any
) -> Metrics:
    """Score batches of ``source`` by their margins; given ``ps``, those of all workers together.

    A row counts by its weight. Only this ``rate`` of the negatives are among the rows. If
    ``is_grouped``, a batch has kept the column that names each row's group.
    """
    is_logistic, has_calibration = isinstance(loss, Logistic), isinstance(loss, Logistic | Poisson)
    nothing = np.empty(0, np.float32)
    sums, label_sums = np.zeros(3), loss.label_sums(loss.targets(nothing, source), None)
    ranked: list[tuple[Any, ...]] = [(nothing, np.empty(0), nothing)]
    ids = [(np.empty(0, np.uint64), np.empty(0, bool))]
    for batch, margins in scored:
        weights = np.ones(len(batch), np.float32) if batch.weights is None else batch.weights
        targets = loss.targets(batch.labels, source, held_out=True)
        if rate < 1:
            weights = np.where(targets > 0, weights, weights / np.float32(rate))
        label_sums += loss.label_sums(targets, weights)
        sums[0] += total(loss.losses_and_slopes(margins, targets)[0], weights)
        if is_logistic:
            sums[1] += total((margins[:, 0] > 0) == (targets > 0), weights)
        elif loss.classes:
            sums[1] += total(margins.argmax(axis=1) == targets, weights)
        if has_calibration:
            sums[2] += total(loss.predictions(margins), weights)
        if is_logistic or is_grouped:
            ranked.append((np.maximum(targets, 0), margins[:, 0], weights))
        if is_grouped:
            if (found := read_ids(batch.kept.column(0))).rounded.any():
                raise InputError(
                    f"the ids of --group in {source} are floats too large to be told apart; "
                    "store them as text or as whole numbers"
                )
            ids.append((found.keys, found.missing))
    if ps:
        sums, label_sums = np.split(ps.allreduce(np.append(sums, label_sums)), [3])
    if not label_sums[0]:
        raise InputError(f"there are no rows to score in {source}, or all have a weight of 0")

    mean_loss, accuracy, predicted = sums / label_sums[0]
    gains, margins, weights = map(np.concatenate, zip(*ranked, strict=True))
    scores = {loss.criterion: loss.score(mean_loss)}
    if is_logistic:
        scores["auc"] = metrics.auc(gains, margins, weights=weights, ps=ps)
    if loss.classes:
        scores["accuracy"] = accuracy
    if has_calibration:
        scores["calibration"] = predicted / (loss.mean_label(label_sums) or math.nan)
    if is_grouped:
        groups, missing = map(np.concatenate, zip(*ids, strict=True))
        counted = ~missing & (weights > 0)
        gains, weights = (each[counted].astype(np.float64) for each in (gains, weights))
        scores |= group_scores(groups[counted], gains, margins[counted], weights, ps)
        if not loss.classes:
            del scores["group_auc"]
    return scores | {CONSTANT: loss.score(loss.constant_loss(label_sums))}


def group_scores(
    groups: Keys, gains: Doubles, scores: Doubles, weights: Doubles, ps: Any
) -> dict[str, float]:
    """Return ``group_auc``, for which a row with a gain is positive, and ``ndcg_at_10``.

    The first weighs each group that has both classes by its rows' weight. The second weighs each
    group that has any gain alike. Tied rows share their places. Given ``ps`` it is collective.
    """
    if ps and ps.size > 1:
        route = Route(ps.comm, owners_of(groups, ps.size))
        groups, gains, scores, weights = map(route.send, (groups, gains, scores, weights))
    order = np.lexsort((-scores, groups))
    groups, gains, scores, weights = groups[order], gains[order], scores[order], weights[order]
    starts = _differs(groups)
    group, tie = np.cumsum(starts) - 1, np.cumsum(starts | _differs(scores)) - 1
    sums = np.array([*_auc_sums(group, tie, gains > 0, weights), *_ndcg_sums(group, tie, gains)])
    auc, ndcg = (ps.allreduce(sums) if ps else sums).reshape(2, 2)
    found = {"group_auc": auc, f"ndcg_at_{_TOP}": ndcg}
    return {name: total / weight if weight else math.nan for name, (total, weight) in found.items()}


def _differs(values: NDArray[Any]) -> NDArray[np.bool_]:
    """Mark the first of each run of equal values."""
    return np.append(True, values[1:] != values[:-1])[: len(values)]


def _auc_sums(group: Any, tie: Any, is_positive: Any, weights: Doubles) -> tuple[float, float]:
    positive, negative = weights * is_positive, weights * ~is_positive
    positives, negatives = np.bincount(group, positive), np.bincount(group, negative)
    tied = np.bincount(tie, negative)
    beaten = np.cumsum(negatives)[group] - (np.cumsum(tied) - tied / 2)[tie]
    mixed = (positives > 0) & (negatives > 0)
    areas = np.bincount(group, positive * beaten)[mixed] / (positives * negatives)[mixed]
    sizes = (positives + negatives)[mixed]
    return float(areas @ sizes), float(sizes.sum())


def _ndcg_sums(group: Any, tie: Any, gains: Doubles) -> tuple[float, float]:
    places = np.arange(len(group)) - group.searchsorted(group)
    discounts = (places < _TOP) / np.log2(places + 2)
    shared = (np.bincount(tie, gains) / np.bincount(tie))[tie]
    reached = np.bincount(group, shared * discounts)
    ideal = np.bincount(group, gains[np.lexsort((-gains, group))] * discounts)
    return float((reached[ideal > 0] / ideal[ideal > 0]).sum()), int(np.count_nonzero(ideal))
