"""The kernels of an exchange, against plain NumPy."""

import numpy as np
import pytest

from mpips._kernels.store.aggregate import add_rows, number_keys
from mpips._kernels.transport import changes


@pytest.mark.parametrize(("count", "dim"), [(0, 1), (1, 1), (64, 1), (1001, 1), (300, 5)])
def test_only_the_rows_that_differ_are_packed(count, dim):
    random = np.random.default_rng(count)
    sources = random.permutation(count + 3)[:count].astype(np.uint32)
    blank = np.full(dim, np.nan, np.float32)
    known = random.random((count // 3, dim), np.float32)
    wanted = np.vstack([known, np.tile(blank, (count - len(known), 1))])
    differ = random.random(count) < 0.4
    wanted[differ, -1] = 2
    rows, out = np.zeros((2, count + 3, dim), np.float32)
    rows[sources] = wanted
    packed = np.empty(changes.head_bytes(count) + wanted.nbytes, np.uint8)

    used = changes.pack(rows, sources, known, blank, packed)

    assert packed[changes.head_bytes(count) : used].tobytes() == wanted[differ].tobytes()
    assert changes.changed_count(packed, count) == differ.sum()
    assert changes.unpack(packed[:used], known, blank, out, sources) == used
    assert out.tobytes() == rows.tobytes()


@pytest.mark.parametrize("sizes", [(0, 5), (5, 0), (3, 3), (700, 900), (40_000, 30_000)])
def test_keys_are_matched_with_earlier_ones(sizes):
    random = np.random.default_rng(0)
    earlier, keys = (random.permutation(2 * max(sizes))[:n].astype(np.uint64) for n in sizes)
    is_kept, new = np.isin(earlier, keys), keys[~np.isin(keys, earlier)]
    ordered, order, hot, packed = changes.pack_keys(earlier, keys, None)
    assert ordered.tolist() == keys[order].tolist() == [*earlier[is_kept], *new]
    assert hot == is_kept.sum()
    assert packed[changes.head_bytes(len(earlier)) - 8 :].tobytes() == new.tobytes()
    assert np.array_equal(changes.kept(packed, earlier, new), ordered)
    sources = random.permutation(len(keys)).astype(np.uint32)
    assert np.array_equal(changes.pack_keys(earlier, keys, sources)[1], sources[order])
    for dim in 1, 2, 5:
        rows = random.random((len(earlier), dim), np.float32)
        assert np.array_equal(changes.kept(packed, rows), rows[is_kept])


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
def test_rows_are_summed_by_the_numbers_of_their_keys(dtype):
    random = np.random.default_rng(0)
    keys, rows = random.integers(0, 300, 1000, np.uint64), random.integers(9, size=(1000, 3))
    distinct, numbers = number_keys(keys)
    assert distinct.tolist() == list(dict.fromkeys(keys.tolist()))
    assert np.array_equal(distinct[numbers], keys)
    assert number_keys(distinct)[1] is None
    sums, expected = np.ones((2, len(distinct), 3), dtype)
    add_rows(rows.astype(dtype), numbers, sums)
    np.add.at(expected, numbers, rows)
    assert np.array_equal(sums, expected)
