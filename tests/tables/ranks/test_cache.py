"""What the row cache saves, and that its writer cannot tell it is there."""

import threading

import numpy as np
from layouts import node_count
from numpy.testing import assert_array_equal

from mpips import SSP
from mpips.initializers import Constant

KEYS = np.arange(300)


def total(ps, counter):
    return sum(server[counter] for server in ps.stats()["servers"])


def test_a_cached_table_behaves_as_a_plain_one(ps):
    random = np.random.default_rng(ps.rank)
    cached, plain = (
        ps.table(f"{rows} rows", 3, "int32", init=Constant(1), consistency=SSP(5), cache_rows=rows)
        for rows in (12, 0)
    )
    started = []
    for operation in random.choice(["push", "put", "delete", "default", "clock"], 60):
        keys = random.integers(30, size=12) + 100 * ps.rank
        rows = random.integers(9, size=(12, 3))
        if random.integers(2):
            assert_array_equal(cached.pull(keys), plain.pull(keys))
        started.append((cached.pull_async(keys), plain.pull(keys)))
        if operation == "clock":
            ps.clock()
        elif operation == "default":
            assert_array_equal(cached.pull(keys, default=-1), plain.pull(keys, default=-1))
        else:
            for table in cached, plain:
                getattr(table, operation)(*[keys] if operation == "delete" else [keys, rows])
    ps.barrier()

    for handle, rows in started:
        assert_array_equal(handle.wait(), rows)
    assert len(cached) == len(plain)
    assert_array_equal(cached.pull(KEYS), plain.pull(KEYS))


def test_a_remote_row_is_fetched_once_while_fresh_and_sent_once_a_clock(ps):
    table = ps.table("t", consistency=SSP(3), cache_rows=300)
    table.pull(KEYS)
    remote = ps.stats()["cache"]["misses"]
    assert (ps.allreduce(remote) > 0) == (node_count() > 1)
    for clock in range(3):
        sent = total(ps, "bytes_sent")
        for _ in range(5):
            table.push(KEYS, np.ones(300))
        assert table.pull(KEYS).min() >= 5 * (clock + 1)
        assert total(ps, "bytes_sent") == sent
        ps.clock()

    assert ps.stats()["cache"] == {"thread_hits": 0, "process_hits": 3 * remote, "misses": remote}
    assert total(ps, "keys_pushed") == 3 * (remote + 5 * (300 - remote))
    ps.clock()
    table.pull(KEYS)
    assert ps.stats()["cache"]["misses"] == 2 * remote


def test_threads_share_what_one_of_them_fetched(ps):
    table = ps.table("t", consistency=SSP(0), cache_rows=300)
    ps.threads(lambda _: [table.pull(KEYS) for _ in range(2)], 3)
    counts = ps.stats()["cache"]

    assert (ps.allreduce(counts["misses"]) > 0) == (node_count() > 1)
    assert counts["process_hits"] == 2 * counts["misses"]
    assert counts["thread_hits"] == 3 * counts["misses"]


def test_the_misses_of_grouped_tables_travel_together_and_so_do_their_writes(ps):
    tables = [
        ps.table(f"t{n}", dtype="int64", consistency=SSP(9), cache_rows=300) for n in range(4)
    ]
    keys, ones = KEYS + 1000 * ps.rank, np.ones(300, np.int64)
    tables[0].pull(keys + 300)
    one = total(ps, "messages")
    with ps.grouped():
        before = [table.pull_async(keys) for table in tables]
        for table in tables:
            table.push_async(keys, ones)
        after = [table.pull_async(keys) for table in tables]
        assert total(ps, "messages") == 2 * one
        ps.clock()

    assert total(ps, "messages") == 3 * one
    assert [set(handle.wait().flat) for handle in before + after] == [{0}] * 4 + [{1}] * 4


def test_a_row_in_flight_is_not_shared_without_another_threads_write(ps):
    table = ps.table("t", dtype="int64", consistency=SSP(9), cache_rows=300)
    keys, turn = KEYS + 1000 * ps.rank, threading.Barrier(2, timeout=60)

    def read_or_write(thread):
        handle = None if thread else table.pull_async(keys)
        turn.wait()
        if thread:
            table.push(keys, np.ones(300, np.int64))
            ps.clock()
        turn.wait()
        early = None if thread else handle.wait()
        turn.wait()
        return set((table.pull(keys) if thread else early).flat)

    assert ps.threads(read_or_write, 2) == [{0}, {1}]
