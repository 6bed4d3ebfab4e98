"""The small sums and checks of a step, against NumPy."""

import numpy as np
import pytest

from mpips._kernels.models.reductions import all_within, clear_missing, group_moments


@pytest.mark.parametrize("value", [2, -2, np.nan, np.inf])
@pytest.mark.parametrize("place", [0, 50, 104])
@pytest.mark.parametrize(("dtype", "order"), [("float32", "C"), ("float64", "F")])
def test_one_value_out_of_range_is_found(value, place, dtype, order):
    values = np.full((15, 7), -1.5, dtype, order)
    assert all_within(values, 2)
    values.flat[place] = value
    assert not all_within(values, 2)


def test_missing_rows_become_zero():
    rows = np.float32([[1, 2], [np.nan, np.nan], [3, 4]])
    assert clear_missing(rows).tolist() == [False, True, False]
    assert rows.tolist() == [[1, 2], [0, 0], [3, 4]]


@pytest.mark.parametrize("width", [1, 19])
def test_moments_by_group(width):
    random = np.random.default_rng(0)
    rows, groups = random.normal(size=(40, width)), random.integers(3, size=40, dtype=np.uint16)
    centred = rows - rows.mean(axis=1, keepdims=True) * (width > 1)
    expected = [[(centred[groups == n] ** power).sum(0) for power in (1, 2)] for n in range(4)]
    np.testing.assert_allclose(group_moments(rows, groups, 4), expected)
    with pytest.raises(ValueError, match="a group below 2"):
        group_moments(rows, groups, 2)
