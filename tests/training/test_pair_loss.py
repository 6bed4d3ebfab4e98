"""Negative sampling, against plain NumPy."""

import numpy as np
import pytest

from mpips.training import pair_loss


def plain(queries, items, asked, positives, negatives, ratio):
    loss, by_queries, by_items = 0, np.zeros(queries.shape), np.zeros(items.shape)
    for query, true, false in zip(asked, positives, negatives, strict=True):
        true, false = true[true >= 0], false[false >= 0]
        for chosen, sign, weight in (
            (true, 1, 1),
            (false, -1, ratio * len(true) / max(len(false), 1)),
        ):
            margins = sign * items[chosen].astype(float) @ queries[query]
            slopes = -sign * weight * (1 - np.tanh(margins / 2)) / 2
            loss += weight * np.logaddexp(0, -margins).sum()
            by_queries[query] += slopes @ items[chosen]
            np.add.at(by_items, chosen, np.outer(slopes, queries[query]))
    return loss, by_queries, by_items


@pytest.mark.parametrize(
    ("dim", "true", "false", "size"),
    [
        (1, 1, 1, 1),
        (7, 3, 0, 1),
        (100, 10, 20, 0.2),
        (13, 70, 200, 0),
        (16, 2, 5, 30),
        (4, 0, 2, 1),
    ],
)
def test_the_loss_and_its_gradients(dim, true, false, size):
    random = np.random.default_rng(dim)
    queries, items = (size * random.standard_normal((n, dim), np.float32) for n in (6, 9))
    places = random.integers(6, size=40), *(random.integers(-1, 9, (40, n)) for n in (true, false))
    found, expected = (each(queries, items, *places, 2.5) for each in (pair_loss, plain))
    for own, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(own, other, atol=1e-4 * np.abs(other).max())


@pytest.mark.parametrize(
    ("asked", "positives", "negatives", "message"),
    [
        ([2], [[0]], [[0]], "outside the 2 queries"),
        ([-1], [[0]], [[0]], "outside the 2 queries"),
        ([0], [[0]], [[3]], "outside the 3 items"),
        ([0, 1], [[0]], [[0]], "needs a row"),
        ([0], [[2**32]], [[0]], "number_keys"),
    ],
)
def test_positions_that_do_not_fit_are_refused(asked, positives, negatives, message):
    with pytest.raises((IndexError, ValueError), match=message):
        pair_loss(np.ones((2, 4)), np.ones((3, 4)), asked, positives, negatives)
