"""Darlin's kernels against dense NumPy."""

import numpy as np
import pytest

from mpips._kernels.models.columns import Columns, keep_apart, shuffle_keys

ROWS, WIDTH = 300, 40


@pytest.fixture(params=["ones", "values"])
def problem(request):
    random = np.random.default_rng(0)
    dense = (random.random((ROWS, WIDTH)) < 0.2).astype(np.float32)
    dense[5] = 0
    if request.param == "values":
        dense *= random.normal(size=dense.shape).astype(np.float32)
    keys = np.sort(random.integers(0, 2**64, WIDTH, np.uint64))

    def batch(part):
        offsets = np.append(0, np.cumsum(np.count_nonzero(part, axis=1)))
        return offsets, keys[np.nonzero(part)[1]], part[part != 0]

    matrix = Columns(map(batch, np.split(dense, [100, 100, 250])))
    np.testing.assert_array_equal(matrix.keys, keys)
    terms = np.column_stack([random.normal(size=ROWS), random.random(ROWS)])
    return matrix, dense.astype(float), terms, random.permutation(WIDTH)[:25], random


def test_derivatives_and_products(problem):
    matrix, dense, terms, columns, random = problem
    expected = np.column_stack([terms[:, 0] @ dense, terms[:, 1] @ dense**2])
    np.testing.assert_allclose(matrix.derivatives(columns, terms), expected[columns])
    margins, weights = np.ones(ROWS), random.normal(size=len(columns))
    matrix.add_to(margins, columns, weights)
    np.testing.assert_allclose(margins, 1 + dense[:, columns] @ weights)
    with pytest.raises(IndexError):
        matrix.derivatives(np.array([WIDTH]), terms)


def test_moves_follow_the_quadratic_model(problem):
    matrix, dense, terms, columns, random = problem
    steps = random.normal(size=len(columns))
    slopes, met = terms[:, 0].copy(), 0
    for column, step in zip(columns, steps, strict=True):
        met += step * dense[:, column] @ slopes
        slopes += step * dense[:, column] * terms[:, 1]
    assert matrix.move(columns, steps, terms) == pytest.approx(met)
    np.testing.assert_allclose(terms[:, 0], slopes)


@pytest.mark.parametrize("lag", [0, 1])
def test_overlaps_make_the_diagonal_bound_the_hessian(problem, lag):
    matrix, dense, terms, columns, _ = problem
    overlaps = matrix.overlaps(columns, np.array([0, 10, 18, 25]), lag, terms)
    together = slice(18 if lag else 10)
    part = dense[:, columns[together]]
    hessian = part.T * terms[:, 1] @ part
    bound = np.diag(hessian.diagonal() * (1 + overlaps[together]))
    assert np.linalg.eigvalsh(bound - hessian).min() > -1e-4
    assert not matrix.overlaps(columns, np.arange(26), 0, terms).round(4).any()


def test_sketches_keep_dot_products(problem):
    matrix, dense, _, columns, _ = problem
    folded = matrix.sketch(columns, 2**18, 1)
    np.testing.assert_allclose(folded @ folded.T, (dense.T @ dense)[np.ix_(columns, columns)], 0, 2)


def test_correlated_coordinates_get_different_blocks_or_wait():
    correlations = np.kron(np.eye(2), np.ones((4, 4))) * 0.9
    chosen = keep_apart(correlations, 3, 0, 0.5).reshape(2, 4)
    assert np.sort(chosen).tolist() == [[-1, 0, 1, 2]] * 2


def test_keys_shuffle_alike_for_one_seed_and_evenly():
    keys = np.arange(8000, dtype=np.uint64)
    np.testing.assert_array_equal(shuffle_keys(keys, 1)[100:], shuffle_keys(keys[100:], 1))
    assert (shuffle_keys(keys, 1) != shuffle_keys(keys, 2)).all()
    assert np.bincount((shuffle_keys(keys, 1) % 8).astype(int)).min() > 880
