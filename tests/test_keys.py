from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mpips import KeyRange

bounds = st.one_of(st.integers(0, 20), st.integers(2**64 - 20, 2**64), st.integers(0, 2**64))
ranges = st.tuples(bounds, bounds).map(lambda pair: KeyRange(*sorted(pair)))
seeded = settings(derandomize=True, database=None, deadline=None)


def test_the_middle_third():
    assert KeyRange(0, 120).even_divide(3, 1) == KeyRange(40, 80)


@seeded
@given(ranges, st.integers(1, 50))
def test_even_parts_tile_the_range(whole, n):
    parts = [whole.even_divide(n, i) for i in range(n)]

    assert (parts[0].begin, parts[-1].end) == (whole.begin, whole.end)
    assert all(left.end == right.begin for left, right in pairwise(parts))
    assert {part.size - whole.size // n for part in parts} <= {0, 1}
    assert all(part.empty == (part.size == 0) for part in parts)


@seeded
@given(ranges, ranges, st.lists(bounds.filter(lambda key: key < 2**64)).map(sorted))
def test_members_are_found_intersected_and_projected(first, second, keys):
    inside = [key for key in keys if first.begin <= key < first.end]

    assert [key for key in keys if key in first] == inside
    assert keys[first.find(keys)] == keys[first.find(np.array(keys, np.uint64))] == inside
    assert [key for key in keys if key in first.intersection(second)] == [
        key for key in inside if key in second
    ]
    assert all(first.project(key) == sorted([first.begin, key, first.end])[1] for key in keys)


def test_numpy_bounds_do_not_wrap():
    whole = KeyRange(np.uint64(2**63), np.uint64(2**64 - 1))

    assert whole.even_divide(np.int64(4), np.int64(3)).end == 2**64 - 1


@pytest.mark.parametrize("pair", [(-1, 5), (5, 4), (0, 2**64 + 1), (0.0, 5)])
def test_impossible_bounds_are_refused(pair):
    with pytest.raises((ValueError, TypeError)):
        KeyRange(*pair)
