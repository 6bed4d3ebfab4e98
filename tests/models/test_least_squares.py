"""The kernels of implicit feedback against plain NumPy."""

import numpy as np
import pytest

from mpips._kernels.models.alternation import Problems
from mpips._models.mf.als.least_squares import Basis
from mpips._models.mf.matrix import collect
from mpips.training import Numbering


@pytest.mark.parametrize("dim", [1, 5, 32, 64, 70])
def test_conjugate_gradients_reach_the_least_squares_solution(dim):
    random = np.random.default_rng(dim)
    offsets = np.cumsum([0, 1, 0, 7, 1500, 90])
    others = random.normal(size=(200, dim)).astype(np.float32)
    columns = random.integers(200, size=offsets[-1], dtype=np.int32)
    weights, targets = random.random((2, offsets[-1]), np.float32) * 20
    (penalties, scales), gram = (
        random.random((2, 5), np.float32) + 1,
        others.T.astype(float) @ others,
    )

    expected, lowest = np.zeros((5, dim)), 0
    for row, pairs in enumerate(map(slice, offsets[:-1], offsets[1:])):
        chosen = others[columns[pairs]].astype(float)
        matrix = scales[row] * gram + penalties[row] * np.eye(dim)
        matrix += (chosen.T * weights[pairs]) @ chosen
        expected[row] = np.linalg.solve(matrix, targets[pairs] @ chosen)
        lowest -= expected[row] @ matrix @ expected[row]

    problems, basis = Problems(offsets, columns, weights, targets, penalties, scales), Basis(gram)
    np.testing.assert_allclose(basis.solved(problems, 5, others), expected, atol=1e-4)
    start = random.normal(0, 0.1, (5, dim)).astype(np.float32)
    assert basis.improve(problems, start, others, 99) == pytest.approx(lowest, rel=1e-3)
    with pytest.raises(IndexError):
        basis.solved(problems, 5, others[:100])


def test_numbered_keys_are_found():
    numbering, keys = Numbering(), np.uint64([2**64 - 1, 0, *range(5, 5000)])
    numbering.add(keys[:3000])
    assert numbering.find(keys).tolist() == [*range(3000), *[-1] * (len(keys) - 3000)]


def test_pairs_are_grouped_and_their_repeats_summed():
    random = np.random.default_rng(0)
    keys = np.append(random.integers(2**64, size=1500, dtype=np.uint64), np.uint64(0))
    first, second = random.integers(1501, size=9000), random.integers(9, size=9000)
    values, matrix = random.integers(1, 5, 9000), np.zeros((1501, 9))
    np.add.at(matrix, (first, second), values)
    parts = np.array_split(np.arange(9000), 4)
    rounds = [(keys[first[part]], second[part].astype(np.uint64), values[part]) for part in parts]

    pairs, found = collect(rounds).rows(keys), np.zeros_like(matrix)
    found[pairs.row_numbers, pairs.key_lists().keys] = pairs.values
    np.testing.assert_array_equal(found, matrix)
    rows, columns = np.indices((1501, 10))
    has = pairs.has(rows, columns.astype(np.uint64))
    np.testing.assert_array_equal(has, np.pad(matrix, ((0, 0), (0, 1))) > 0)
    runs = [run.compacted().listed() for run in pairs.in_runs(100, 30)]
    assert max(len(run[0]) for run in runs) <= 100
    for joined, whole in zip(zip(*runs, strict=True), pairs.listed(), strict=True):
        np.testing.assert_array_equal(np.concatenate(joined), whole)
