"""The batch kernels and the scaled rule, against plain NumPy."""

import numpy as np
import pytest

from mpips._kernels.models.sparse_model import SparseRows
from mpips._models.linear.optimizers import ScaledFTRL
from mpips.training._losses import Logistic, Softmax


def random_rows(seed):
    """Return rows, some empty, with extreme keys, and the same as a dense matrix."""
    random = np.random.default_rng(seed)
    pool = np.array([0, 2**63, 2**64 - 1, *(key << 40 for key in range(1, 40))], np.uint64)
    chosen = [random.choice(pool, random.integers(0, 9), replace=False) for _ in range(30)]
    offsets = np.cumsum([0, *map(len, chosen)])
    keys = np.concatenate(chosen)
    values = random.standard_normal(len(keys), np.float32)
    rows = SparseRows(offsets, keys, values)
    assert rows.keys.tolist() == list(dict.fromkeys(keys.tolist()))
    dense = np.zeros((30, len(rows.keys)))
    columns = (keys[:, None] == rows.keys).argmax(axis=1)
    dense[np.repeat(np.arange(30), np.diff(offsets)), columns] = values
    return random, rows, dense


@pytest.mark.parametrize("outputs", [1, 3, 16, 20, 100])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_linear_kernels(outputs, dtype):
    random, rows, dense = random_rows(outputs)
    weights = random.standard_normal((dense.shape[1], outputs), dtype)
    slopes = random.standard_normal((30, outputs), np.float32)
    np.testing.assert_allclose(rows.margins(weights), dense @ weights, atol=1e-12)
    np.testing.assert_allclose(rows.gradient(slopes), dense.T @ slopes, atol=1e-5)
    moments = [(dense != 0).sum(0), dense.sum(0), (dense**2).sum(0)]
    np.testing.assert_allclose(rows.moments(), moments, atol=1e-12)


@pytest.mark.parametrize("outputs", [1, 3])
def test_keys_outside_the_rows_have_no_gradient(outputs):
    rows = SparseRows(np.int64([1, 3]), np.uint64([5, 6, 7, 8]), np.float32([9, 2, 3, 9]))
    np.full((4, outputs), np.nan, np.float32)  # NumPy hands this memory out again
    gradient = rows.gradient(np.ones((1, outputs), np.float32))
    assert gradient.T.tolist() == [[0, 2, 3, 0]] * outputs


@pytest.mark.parametrize("outputs", [1, 3])
@pytest.mark.parametrize("rank", [1, 5, 8, 16, 33])
def test_factor_kernels(rank, outputs):
    random, rows, dense = random_rows(rank)
    factors = random.standard_normal((dense.shape[1], outputs * rank), np.float32)
    slopes = random.standard_normal((30, outputs), np.float32)
    margins, precise = np.ones((2, 30, outputs))
    sums = rows.add_pairs(factors, margins)
    rows.add_pairs(factors.astype(np.float64), precise)
    gradients = np.hsplit(rows.factor_gradient(factors, sums, slopes, 0.25), outputs)
    for output, own in enumerate(np.hsplit(factors.astype(np.float64), outputs)):
        pairs = np.einsum("ri,ij,rj->r", dense, np.triu(own @ own.T, 1), dense)
        np.testing.assert_allclose(margins[:, output], 1 + pairs, atol=1e-4)
        np.testing.assert_allclose(precise[:, output], 1 + pairs, atol=1e-12)
        together = (dense.T * slopes[:, output]) @ dense
        np.fill_diagonal(together, 0.25 * (dense**2).sum(0))
        np.testing.assert_allclose(gradients[output], together @ own, atol=1e-4)


def test_columns_are_taken_out_and_put_back_in_every_row():
    random, rows, dense = random_rows(0)
    places = np.full(len(rows.keys), -1)
    places[[4, 1]] = 0, 2  # column 1 is in no row
    np.testing.assert_array_equal(rows.dense(places, 3), dense[:, [4, 0, 1]] * [1, 0, 1])
    keys, new = np.uint64([rows.keys[4], 77, rows.keys[1]]), random.integers(9, size=(30, 3))
    changed = rows.with_dense(places, keys, new.astype(float))
    assert changed.keys.tolist() == [*keys.tolist(), *rows.keys[places < 0].tolist()]
    everything = changed.margins(np.eye(len(changed.keys)))
    np.testing.assert_array_equal(everything, np.hstack([new, dense[:, places < 0]]))


def test_losses_stay_finite_at_huge_margins():
    margins = np.array([[1000, -1000, 1000, -1000, 0, 0.3]]).T.copy()
    targets = np.float32([1, 1, -1, -1, 1, -1])
    expected = np.logaddexp(0, -targets * margins[:, 0])
    slopes = [0, -1, 1, 0, -0.5, 1 / (1 + np.exp(-0.3))]
    found = Logistic([0, 1], None).losses_and_slopes(margins, targets)
    np.testing.assert_allclose(found[0], expected)
    np.testing.assert_allclose(found[1][:, 0], slopes, rtol=1e-6)
    # Softmax over two classes is logistic loss on the difference of their margins.
    found = Softmax([0, 1], None).losses_and_slopes(margins * [-0.5, 0.5], (targets > 0) * 1)
    np.testing.assert_allclose(found[0], expected)
    np.testing.assert_allclose(found[1], np.outer(slopes, [-1, 1]), rtol=1e-6)


def test_shapes_are_checked_before_memory_is_touched():
    keys, values = np.uint64([1, 2]), np.float32([1, 1])
    for offsets in ([0, 3], [2, 0, 2], [-1, 2]):
        with pytest.raises(ValueError, match="offsets"):
            SparseRows(np.array(offsets), keys, values)
    rows = SparseRows(np.array([0, 2]), keys, values)
    with pytest.raises(ValueError, match="1 parameters for 2 keys"):
        rows.margins(np.ones((1, 1)))
    with pytest.raises(ValueError, match="3 factors do not divide among 2 outputs"):
        rows.add_pairs(np.ones((2, 3)), np.ones((1, 2)))
    with pytest.raises(ValueError, match="outside the 2 columns"):
        rows.dense(np.array([0, 2]), 2)
    assert SparseRows(np.array([0, 0]), keys[:0], values[:0]).margins(np.ones((0, 1))) == [[0]]


@pytest.mark.parametrize("unit", [1, 1e-4, 1e6])
def test_scaled_rule_is_ftrl_in_the_features_own_units(unit):
    lr, beta, l1, l2 = 0.3, 0.5, 0.8, 0.2
    rule = ScaledFTRL(1, lr, beta, l1 * unit, l2 * unit**2)
    values, state = np.zeros((20, 1), np.float32), np.zeros((20, rule.state_dim), np.float32)
    w, z, n = np.zeros((3, 20))
    for g in np.random.default_rng(0).normal(size=(12, 20)):
        z += g - (np.sqrt(n + g * g) - np.sqrt(n)) / lr * w
        n += g * g
        w = -np.sign(z) * np.maximum(np.abs(z) - l1, 0) / ((beta + np.sqrt(n)) / lr + l2)
        pushed = np.column_stack([g * unit, np.full(20, 3), np.full(20, 3 * unit**2)])
        rule.step(values, state, np.float32(pushed))
        np.testing.assert_allclose(values[:, 0] * unit, w, atol=1e-5)
    assert 0 < np.count_nonzero(values) < 20


@pytest.mark.parametrize("pool", [1, 3000, 150_000, 2**64])
def test_keys_are_numbered_as_they_first_appear_however_many_repeat(pool):
    keys = np.random.default_rng(0).integers(0, pool, 200_000, np.uint64)
    rows = SparseRows(np.array([0, len(keys)]), keys, np.ones(len(keys), np.float32))
    np.testing.assert_array_equal(rows.keys, keys[np.sort(np.unique(keys, return_index=True)[1])])
    np.testing.assert_array_equal(rows.keys[np.asarray(rows.columns)[:-1]], keys)
