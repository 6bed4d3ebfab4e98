"""Every 64-bit key has one owner, and the owners' loads are even."""

from itertools import pairwise

import numpy as np
import pytest
from layouts import run_job
from numpy.testing import assert_array_equal

from mpips import KeyRange


@pytest.mark.parametrize("servers", [1, 3, 7])
def test_keys_at_the_bounds_round_trip(servers):
    def work(ps):
        for key_range in None, KeyRange(0, 2**64), KeyRange(10, 13), KeyRange(2**64 - 50, 2**64):
            table = ps.table(str(key_range), dtype="int64", key_range=key_range)
            whole, ranges = key_range or KeyRange(0, 2**64), table.ranges()
            assert (len(ranges), ranges[0].begin, ranges[-1].end) == (
                servers,
                whole.begin,
                whole.end,
            )
            assert all(left.end == right.begin for left, right in pairwise(ranges))
            bounds = {0, 2**63, 2**64, *(part.begin for part in ranges), whole.end}
            keys = sorted({b + step for b in bounds for step in (-1, 0, 1) if b + step in whole})
            table.push(keys, np.arange(len(keys)))
            ps.barrier()

            assert_array_equal(table.pull(keys)[:, 0], np.arange(len(keys)) * ps.size)
            assert sorted(int(key) for found, _ in table.scan() for key in found) == keys
            if key_range:
                expected = [sum(key in part for key in keys) for part in ranges]
                assert list(table.shard_sizes()) == expected

    run_job(work, workers=servers)


def test_patterned_ids_spread_evenly(ps):
    for stride in 1, 4, 2**32:
        table = ps.table(f"stride {stride}")
        table.push(
            np.arange(100_000)[ps.rank :: ps.size] * stride, np.ones(100_000)[ps.rank :: ps.size]
        )
        ps.barrier()
        sizes = table.shard_sizes()

        assert sum(sizes) == 100_000
        assert max(sizes) <= 1.05 * min(sizes)


def test_ids_are_exact_however_they_are_given(ps):
    table = ps.table("t", dtype="int32")
    huge = [2**62 + i for i in range(100)]
    table.put(huge, np.arange(100))
    table.put([1, 2**64 - 1, 2**63 + 1, 2**63], [1, 2, 3, 4])
    ps.barrier()

    for keys in huge, tuple(huge), np.array(huge, np.int64), np.array(huge, ">u8"):
        assert_array_equal(table.pull(keys)[:, 0], np.arange(100))
    assert table.pull([-1, 2**63 + 1, -(2**63), 1])[:, 0].tolist() == [2, 3, 4, 1]
    for dtype in np.int8, np.int16, np.int32, np.int64:
        assert table.pull(np.array([-1, 1], dtype))[:, 0].tolist() == [2, 1]
    assert table.pull(np.array([255, 1], np.uint8))[:, 0].tolist() == [0, 1]
    assert len(table) == 104


def test_a_key_outside_the_range_is_refused(ps):
    table = ps.table("narrow", key_range=KeyRange(10, 20))
    for key in 9, 20, 2**64 - 1:
        for call in table.pull, table.delete, lambda keys: table.push(keys, [1, 1]):
            with pytest.raises(ValueError, match=f"narrow.*{key}|{key}.*narrow"):
                call([15, key])
    ps.barrier()

    assert len(table) == 0


def test_a_server_without_keys_in_a_batch_gets_no_message(ps):
    table = ps.table("t", key_range=KeyRange(0, 600))
    before = ps.stats()["servers"]
    table.push([1, 2, 3], [1, 1, 1])
    table.pull([1, 2, 3, 4])
    after = ps.stats()["servers"]

    assert after[0]["keys_pushed"] - before[0]["keys_pushed"] == 3
    assert after[0]["keys_pulled"] - before[0]["keys_pulled"] == 4
    assert after[1:] == before[1:]
