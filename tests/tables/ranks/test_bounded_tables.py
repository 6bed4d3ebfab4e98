"""Rebalancing, admission, and the reuse of memory."""

import numpy as np
import pytest
from layouts import run_job
from numpy.testing import assert_allclose, assert_array_equal
from reference_optimizers import OPTIMIZERS, ReferenceRows

from mpips import ASP, BSP, SSP, KeyRange, SoftSync, optim


def all_on(server, servers, end):
    after = servers - server - 1
    return [KeyRange(0, 0)] * server + [KeyRange(0, end)] + [KeyRange(end, end)] * after


def test_a_million_keys_on_one_server_are_spread_with_pushes_in_flight():
    def work(ps):
        table = ps.table("t", dtype="int64", key_range=KeyRange(0, 2**64))
        keys = np.arange(1_000_000)
        table.push(keys, keys)
        ps.barrier()
        assert list(table.shard_sizes()) == [1_000_000, 0, 0, 0]
        handles = [table.push_async(part, part) for part in np.split(keys, 10)]
        ps.rebalance(table)
        table.push(keys, keys)
        for handle in handles:
            handle.wait()
        ps.barrier()

        assert_allclose(table.shard_sizes(), 250_000, rtol=0.05)
        assert len(table) == 1_000_000
        assert_array_equal(table.pull(keys)[:, 0], 3 * ps.size * keys)

    run_job(work, workers=2, servers=4)


def test_rows_move_with_their_state_as_servers_drain_and_refill(ps):
    adam, random = OPTIMIZERS["adam"], np.random.default_rng(ps.rank)
    table, reference = ps.table("t", 3, "float64", optimizer=adam), ReferenceRows(adam, 200, 3)
    servers, even = len(table.ranges()), table.ranges()
    for ranges in all_on(0, servers, 2**64), all_on(servers - 1, servers, 2**64), None, even:
        gradients = random.normal(size=(200, 3))
        table.push_async(np.arange(200) + 1000 * ps.rank, gradients)
        reference.push(np.arange(200), gradients)
        ps.rebalance(table, ranges)

        assert ranges is None or list(table.ranges()) == list(ranges)
        assert [size == 0 for size in table.shard_sizes()] == [r.empty for r in table.ranges()]
        assert len(table) == 200 * ps.size
        assert_allclose(table.pull(np.arange(200) + 1000 * ps.rank), reference.values, atol=1e-10)


def test_pending_and_cached_updates_move_once(ps):
    keys = np.arange(60)
    for settings in [
        {"consistency": SSP(2), "cache_rows": 100},
        {"consistency": BSP(1)},
        {"consistency": SoftSync(2), "optimizer": optim.SGD(1)},
    ]:
        table = ps.table(str(settings), key_range=KeyRange(0, 60), **settings)
        servers = len(table.ranges())
        for server in range(servers):
            table.pull(keys)
            table.push(keys, np.ones(60))
            ps.rebalance(table, all_on(server, servers, 60))
            ps.clock()
        ps.barrier()

        assert (abs(table.pull(keys)) == servers * ps.size).all()


def test_a_hot_range_is_given_fewer_keys(ps):
    table, keys = ps.table("t", key_range=KeyRange(0, 6000)), np.arange(6000)
    table.push(keys, np.ones(6000))
    for _ in range(100):
        table.pull(keys[:1000])
    before = table.ranges()[0].size
    ps.rebalance(table)

    assert table.ranges()[0].size < 0.8 * before


def test_ranges_that_do_not_tile_the_keys_are_refused(ps):
    table = ps.table("t", key_range=KeyRange(0, 60))
    ps.rebalance(table)
    before = list(table.ranges())
    servers = len(before)
    for ranges in [
        before[:-1],
        all_on(0, servers, 59),
        [KeyRange(0, 60)] * servers,
        all_on(ps.rank % 2, servers, 60),
    ]:
        with pytest.raises(ValueError):
            ps.rebalance(table, ranges)

    assert list(table.ranges()) == before


@pytest.mark.parametrize("model", [ASP(), BSP()], ids=str)
def test_a_key_is_stored_at_its_nth_push(ps, model):
    table, keys = ps.table("t", admit_after=3, consistency=model), np.arange(2000)
    for push in range(4):
        if push % ps.size == ps.rank:
            table.push(keys, np.ones(2000))
        ps.rebalance(table, all_on(push % 2, len(table.ranges()), 2**64))
        ps.barrier()
        stored, rows = len(table), table.pull(keys)
        ps.barrier()
        # The sketch may count too many pushes, never too few.
        assert stored < 20 if push < 2 else stored == 2000
        assert np.median(rows) == max(push - 1, 0)
    table.put([10**6], [7])
    ps.barrier()

    assert table.pull(10**6) == 7


def test_clear_forgets_rows_and_counted_pushes(ps):
    table, keys = ps.table("t", admit_after=2), np.arange(200)
    sizes = []
    for _ in range(2):
        if ps.rank == 0:
            table.push(keys, np.ones(200))
            table.push(keys[:50], np.ones(50))
        ps.barrier()
        sizes.append(len(table))
        ps.clear(table)
        sizes.append(len(table))
        ps.barrier()

    assert sizes == [50, 0, 50, 0]


@pytest.mark.parametrize("dim", [1, 64])
def test_freed_memory_is_used_again(dim):
    count = 4_000_000 // (4 * dim + 16)

    def work(ps):
        table = ps.table("t", dim, key_range=KeyRange(0, 2**64))
        for turn in range(16):
            keys = np.arange(count) + turn * count
            table.push(keys, np.ones((count, dim), np.float32))
            ps.rebalance(table, all_on(turn % 2, 2, 2**64))
            assert len(table) == count
            table.delete(keys)
        return len(table)

    assert run_job(work, workers=1, servers=2, server_memory="24M") == [0]
