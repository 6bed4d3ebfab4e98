import math
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from mpips import metrics
from mpips.metrics import auc, logloss, rmse


def on_workers(metric, labels, scores, cuts):
    """Return what each worker gets, with the rows divided at ``cuts``."""
    shares = list(zip(np.split(labels, cuts), np.split(scores, cuts), strict=True))
    given, barrier = [None] * len(shares), threading.Barrier(len(shares), timeout=20)

    def work(rank):
        def allreduce(value, op):
            given[rank] = value
            barrier.wait()
            total = getattr(np, op)(given, axis=0)
            barrier.wait()
            return total

        ps = SimpleNamespace(rank=rank, size=len(shares), allreduce=allreduce)
        try:
            return metric(*shares[rank], ps=ps)
        except ValueError as error:
            return type(error)

    with ThreadPoolExecutor(len(shares)) as threads:
        return list(threads.map(work, range(len(shares))))


@pytest.mark.parametrize("classes", [(0, 1), (-1, 1), (1, 2)])
@pytest.mark.parametrize("positive_share", [0.2, 0.8])
def test_metrics_equal_their_definitions_however_rows_are_shared(
    monkeypatch, classes, positive_share
):
    monkeypatch.setattr(metrics, "_SCORES_PER_ROUND", 7)
    rng = np.random.default_rng(0)
    positive = np.sort(rng.random(300) < positive_share)
    scores = np.round(0.1 + 0.6 * rng.random(300) + 0.2 * positive, 1)
    labels = np.array(classes)[positive.astype(int)]
    expected = {
        auc: np.mean(np.sign(scores[positive][:, None] - scores[~positive]) + 1) / 2,
        logloss: -np.mean(np.log(np.where(positive, scores, 1 - scores))),
        rmse: np.sqrt(np.mean((labels - scores) ** 2)),
    }
    for metric, value in expected.items():
        results = [metric(labels, scores), *on_workers(metric, labels, scores, [0, 20, 270])]
        assert results == pytest.approx([value] * 5, abs=1e-12)


def test_edges():
    assert auc([0, 1, 0, 1], [3, 3, 3, 3]) == 0.5
    assert auc([False, True], [[-math.inf], [math.inf]]) == 1
    assert logloss([1, 0], [0, 0]) == pytest.approx(-math.log(1e-15) / 2)
    assert all(map(math.isnan, [auc([1, 1], [0, 1]), auc([], []), logloss([], []), rmse([], [])]))
    with pytest.raises(ValueError, match="one prediction for each label"):
        rmse([1, 2], [1])


@pytest.mark.parametrize(
    ("metric", "labels", "scores"),
    [(auc, [0, 1, 2], [0, 0, 0]), (auc, [0, 1, 1], [0, 0, math.nan]), (logloss, [0, 1], [0, 3])],
)
def test_one_workers_fault_is_raised_on_all(metric, labels, scores):
    assert on_workers(metric, np.array(labels), np.array(scores), [1]) == [ValueError] * 2


@pytest.mark.parametrize("positive_share", [0.2, 0.8])
def test_a_weight_counts_as_that_many_rows(monkeypatch, positive_share):
    monkeypatch.setattr(metrics, "_SCORES_PER_ROUND", 7)
    random = np.random.default_rng(0)
    labels, weights = random.random(200) < positive_share, random.integers(0, 4, 200)
    scores = random.integers(0, 9, 200) + labels

    def weighted(labels, rows, ps):
        return auc(labels, rows[:, 0], weights=rows[:, 1], ps=ps)

    found = on_workers(weighted, labels, np.column_stack([scores, weights]), [0, 50])
    assert found == [auc(labels.repeat(weights), scores.repeat(weights))] * 3
    with pytest.raises(ValueError, match="not negative"):
        auc(labels, scores, weights=weights - 1)
