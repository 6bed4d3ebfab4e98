"""Blockwise rankings against a plain sort of all scores."""

import numpy as np
import pytest

from mpips.training import _ranking as ranking
from mpips.training._numbering import number_keys
from mpips.training._ranking import Candidates, KeyLists


class Table:
    def __init__(self, keys, rows):
        self.keys, self.rows, self.scans = keys, rows, 0

    def scan(self, part):
        self.scans += 1
        for start in range(0, len(self.keys), 500):
            yield self.keys[start : start + 500], self.rows[start : start + 500]


@pytest.mark.parametrize("chunk_bytes", [1, 1 << 28])
@pytest.mark.parametrize(("count", "dim", "coarse"), [(1700, 19, False), (900, 3, True), (9, 8, 0)])
def test_the_best_and_the_ranks_are_those_of_a_plain_sort(
    monkeypatch, chunk_bytes, count, dim, coarse
):
    monkeypatch.setattr(ranking, "CHUNK_BYTES", chunk_bytes)
    random = np.random.default_rng(count)
    rows = random.normal(size=(count, dim)) * random.lognormal(size=(count, 1))
    queries = random.normal(size=(300, dim))
    queries[0], rows[1] = 0, rows[0]
    # Whole numbers give many ties.
    rows, queries = ((x.round() if coarse else x).astype(np.float32) for x in (rows, queries))
    keys = random.permutation(count).astype(np.uint64) << np.uint64(50)
    answers = random.integers(count, size=len(queries))
    hidden = random.random((len(queries), count)) < random.random((len(queries), 1)) ** 4
    excluded = KeyLists(np.append(0, hidden.sum(1).cumsum()), keys[hidden.nonzero()[1]])

    scores = (queries.astype(float) @ rows.astype(float).T).astype(np.float32)
    targets = scores[np.arange(len(queries)), answers, None]
    ahead = (scores > targets).sum(1) + (scores == targets).sum(1) / 2
    scores[hidden] = -np.inf
    order = np.lexsort((np.broadcast_to(keys, scores.shape), -scores))[:, :20]
    expected = np.take_along_axis(scores, order, 1)

    table = Table(keys, rows)
    candidates = Candidates(table)
    best = candidates.top(queries, 20, excluded)
    filled = np.isfinite(expected)
    assert np.array_equal(best.scores[:, :count], expected)
    assert np.array_equal(best.keys[:, :count][filled], keys[order][filled])
    assert np.array_equal(candidates.count_ahead(queries, targets[:, 0]), ahead)
    assert table.scans == (2 if chunk_bytes == 1 and count > 500 else 1)


@pytest.mark.parametrize("shape", [(0,), (500,), (40, 3)])
def test_keys_are_numbered_as_they_first_appear(shape):
    keys = np.random.default_rng(0).integers(-30, 30, shape).view(np.uint64)
    distinct, places = number_keys(keys)
    assert distinct.tolist() == list(dict.fromkeys(keys.ravel().tolist()))
    np.testing.assert_array_equal(distinct[places], keys)
