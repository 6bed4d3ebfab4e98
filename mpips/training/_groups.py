"""How well the rows of each group, such as one user's, are ranked among themselves."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

import mpips
from mpips._owners import Route, owners_of
from mpips.keys import Keys
from mpips.training._losses import Doubles

_TOP = 10


def group_scores(
    groups: Keys, gains: Doubles, scores: Doubles, weights: Doubles, ps: "mpips.Worker | None"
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
