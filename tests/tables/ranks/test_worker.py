"""Roles, collectives, retiring, threads and statistics."""

import json
import os
import time

import numpy as np
import pytest
from layouts import WORLD, meet, node_count, run_job, some_ranks
from mpi4py import MPI
from numpy.testing import assert_array_equal

import mpips


def describe(ps):
    return ps.rank, ps.size, ps.comm.rank, ps.comm.size, len(ps.table("t").ranges()), ps.seed


@pytest.mark.mpi(min_size=8)
@pytest.mark.parametrize("servers", ["auto", "colocated", 1, 3])
def test_each_layout_deals_the_roles(servers):
    expected = {"auto": 2 if node_count() == 2 else "colocated"}.get(servers, servers)
    shards, workers = (8, 8) if expected == "colocated" else (expected, 7 - expected)

    results = WORLD.allgather(mpips.run(describe, servers=servers, seed=5))

    assert sorted(filter(None, results)) == [
        (rank, workers, rank, workers, shards, 5) for rank in range(workers)
    ]
    assert (results[0] is None) == (expected != "colocated")


def test_impossible_settings_are_refused_on_every_rank():
    for settings in [
        {"servers": 0},
        {"servers": WORLD.size - 1},
        {"servers": "many"},
        {"server_memory": "lots"},
    ]:
        with pytest.raises(ValueError):
            mpips.run(describe, **settings)


def test_a_run_frees_what_it_took_and_leaves_the_users_messages_alone():
    def resources():
        return [len(os.listdir(f"/proc/self/{kind}")) for kind in ("task", "fd")]

    comm = some_ranks(2)
    if comm != MPI.COMM_NULL:
        sending = comm.isend("kept", 1 - comm.rank)
        mpips.run(describe, comm=comm)
        before = resources()
        for _ in range(3):
            assert mpips.run(lambda ps: len(ps.table("t")) + ps.step, comm=comm) == 0
        # Linux lists a joined thread until it has had a core on which to exit.
        deadline = time.monotonic() + 5
        while (np.array(resources()) > before).any() and time.monotonic() < deadline:
            time.sleep(0.01)
        assert (np.array(resources()) <= before).all(), (resources(), before)
        assert comm.recv() == "kept"
        sending.wait()
    meet(WORLD)


def test_allreduce_returns_the_kind_it_was_given(ps):
    total = ps.size * (ps.size - 1) // 2
    assert ps.allreduce(2**60 + ps.rank) == 2**60 * ps.size + total
    assert isinstance(ps.allreduce(1), int)
    assert ps.allreduce(ps.rank + 0.5, "max") == ps.size - 0.5
    assert ps.allreduce(ps.rank + 0.5, op="min") == 0.5
    mine = np.full((700, 3), ps.rank, np.float32).T
    assert_array_equal(ps.allreduce(mine), np.full((3, 700), total, np.float32), strict=True)
    assert (mine == ps.rank).all()
    assert ps.allreduce(np.empty(0)).shape == (0,)
    with pytest.raises(ValueError):
        ps.allreduce(1, op="mean")
    with pytest.raises(ValueError):
        ps.allreduce(np.ones(1 + ps.rank))


@pytest.mark.parametrize("survivor", [0, -1])
def test_retired_workers_keep_their_updates_and_are_not_awaited(ps, survivor):
    table, keys = ps.table("t", consistency=mpips.SSP(0), cache_rows=10), np.arange(50)
    table.push_async(keys, np.ones(50))
    if ps.rank != survivor % ps.size:
        return
    ps.clock()
    assert (table.pull(keys) == ps.size).all()
    assert ps.allreduce(5) == 5
    assert_array_equal(ps.allreduce(np.ones(10**5)), 1)
    late_table, late_array = ps.table("late table"), ps.array("late array", 10)
    late_table.push(keys, np.ones(50))
    late_array.push(np.ones(10))
    ps.barrier()

    assert len(late_table) == 50
    assert late_array.pull().sum() == 10


def test_a_busy_owner_still_answers(mpi_tmp_path):
    answered = mpi_tmp_path / "answered"

    def work(ps):
        table, array = ps.table("t"), ps.array("a", 10)
        ps.barrier()
        if ps.rank == 0:
            deadline = time.monotonic() + 20
            while not answered.exists():
                sum(range(100_000))
                assert time.monotonic() < deadline
        else:
            time.sleep(0.1)
            table.push(np.arange(10), np.ones(10))
            array.push(np.ones(10))
            assert table.pull(np.arange(10)).sum() == array.pull().sum() == 10
            answered.touch()

    run_job(work, workers=2)


def test_threads_have_their_own_clocks_and_return_in_order(ps):
    table = ps.table("t", dtype="int64", consistency=mpips.SSP(1), cache_rows=50)
    keys = np.arange(100)
    ps.clock()

    def count(index):
        for _ in range(5 * index):
            table.pull(keys)
            table.push(keys, np.ones(100, int))
            ps.clock()
        table.push(keys, np.ones(100, int))
        return index, ps.step

    for rounds in 1, 2:
        start = ps.step
        assert ps.threads(count, 3) == [(0, start), (1, start + 5), (2, start + 10)]
        ps.barrier()
        assert (table.pull(keys) == rounds * 18 * ps.size).all()
        ps.barrier()


def test_in_a_lone_process_a_threads_error_reaches_the_caller():
    def work(ps):
        table = ps.table("t", consistency=mpips.SSP(0))

        def step(index):
            if index == 1:
                raise KeyError("from a thread")
            for _ in range(3):
                table.pull([1])
                ps.clock()

        with pytest.raises(KeyError, match="from a thread"):
            ps.threads(step, 2)

    run_job(work, workers=1)


def test_stats_count_keys_bytes_and_time(ps):
    table, keys = ps.table("t", 4), np.arange(1000)
    before = ps.stats()
    table.push(keys, np.ones((1000, 4)))
    table.pull(keys)
    assert ps.stats()["scheduler_messages"] == before["scheduler_messages"]
    time.sleep(0.1 * (ps.rank == 0))
    ps.barrier()
    stats = json.loads(json.dumps(ps.stats()))

    def total(name):
        return sum(server[name] for server in stats["servers"])

    assert total("keys_pushed") == total("keys_pulled") == 1000
    assert (ps.allreduce(total("bytes_sent")) > 1000) == (node_count() > 1)
    assert total("bytes_sent") == total("raw_bytes_sent")
    assert set(stats["seconds"]) == {"computing", "communicating", "waiting"}
    assert ps.allreduce(stats["seconds"]["computing"], "max") >= 0.1
    assert stats["seconds"]["waiting"] > 0 or ps.rank == 0
