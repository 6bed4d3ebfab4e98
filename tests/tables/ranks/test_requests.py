"""What crosses between nodes: one message a node, for any number of servers and tables."""

import numpy as np
import pytest
from layouts import node_count, run_job

import mpips
from mpips._transport import calls

KEYS = np.arange(200, dtype=np.uint64)
MODELS = {"asp": mpips.ASP(), "ssp": mpips.SSP(0), "bsp": mpips.BSP()}


def messages(ps):
    return sum(server["messages"] for server in ps.stats()["servers"])


def test_a_call_is_one_message_for_each_other_node():
    def work(ps):
        table, counts = ps.table("t"), []
        for call in table.pull, table.delete, lambda keys: table.push(keys, np.ones(len(keys))):
            before = messages(ps)
            call(KEYS)
            counts.append(messages(ps) - before)
        return counts

    assert run_job(work, workers=4) == [[node_count() - 1] * 3] * 4


@pytest.mark.parametrize("model", MODELS)
def test_grouped_calls_on_any_tables_are_as_many_messages_as_one(model, layout):
    def work(ps):
        options = [{}, {"filters": [mpips.filters.Compress(), mpips.filters.KeyCache()]}] * 3
        tables = [
            ps.table(f"t{dim}", dim, consistency=MODELS[model], **own)
            for dim, own in enumerate(options, 1)
        ]
        before = messages(ps)
        tables[0].pull(KEYS)
        one = messages(ps) - before
        keys = KEYS.copy()
        with ps.grouped():
            for table in tables:
                values = np.ones((len(KEYS), table.dim), np.float32)
                table.push_async(keys, values)
                values[:] = 100  # a caller may reuse its arrays at once
            keys[:] = 0
            assert messages(ps) - before == one
            ps.clock()
            assert messages(ps) - before == 2 * one
        if model == "asp":
            ps.barrier()
        with ps.grouped():
            handles = [table.pull_async(KEYS) for table in tables]
        assert all((handle.wait() == ps.size).all() for handle in handles)
        return one, messages(ps) - before

    for one, sent in run_job(work, **layout):
        # Reads that must wait for the clock may find it reached after some of them.
        assert 3 * one <= sent <= (3 if model == "asp" else 4) * one


def test_operations_keep_their_order_inside_a_group(ps):
    table, keys = ps.table("t", dtype="int64"), KEYS + 1000 * ps.rank
    ones = np.ones(len(keys), np.int64)
    with ps.grouped():
        table.push_async(keys, ones)
        first = table.pull_async(keys)
        with ps.grouped():
            table.push_async(keys, ones)
        assert table.contains(keys).all()
        second = table.pull_async(keys)
        while not second.done():
            pass
        table.put(keys, 7 * ones)
        third = table.pull_async(keys)
    assert [set(handle.wait().flat) for handle in (first, second, third)] == [{1}, {2}, {7}]


def test_an_error_inside_a_group_loses_no_earlier_push(ps):
    table = ps.table("t")
    with pytest.raises(ValueError, match="not a finite"), ps.grouped():
        table.push_async(KEYS, np.ones(len(KEYS), np.float32))
        table.push_async(KEYS, np.full(len(KEYS), np.nan, np.float32))
    ps.barrier()
    assert (table.pull(KEYS) == ps.size).all()


def test_a_scan_shows_the_workers_own_writes(ps):
    table = ps.table("t")
    if ps.rank == 0:
        table.push(KEYS, np.ones(len(KEYS)))
        batches = table.scan()
        first, _ = next(batches)
        table.delete(KEYS)
        assert 0 < len(first) < len(KEYS) and not list(batches)


@pytest.mark.parametrize("servers", ["colocated", 1])
def test_the_scheduler_hears_once_a_clock_from_each_node(servers):
    def work(ps):
        table = ps.table("t", consistency=mpips.SSP(1))
        before = ps.stats()["scheduler_messages"]
        for _ in range(10):
            table.pull(KEYS)
            ps.clock()
        sent = ps.stats()["scheduler_messages"] - before
        table.pull(KEYS)
        return sent

    sent = sum(run_job(work, workers=4 if servers == "colocated" else 3, servers=servers))
    assert sent == 10 * (node_count() - 1)


def test_values_for_many_ranks_are_passed_on(monkeypatch):
    monkeypatch.setattr(calls, "FAN_OUT", 2)

    def work(ps):
        table = ps.table("t", dtype="int64", consistency=mpips.BSP())
        table.push(KEYS, np.ones(len(KEYS), np.int64))
        ps.barrier()
        return ps.allreduce(int(table.pull(KEYS).sum())) if ps.rank else None

    assert run_job(work, workers=5) == [None, *[4 * 5 * len(KEYS)] * 4]


def test_arrays_share_a_few_windows():
    def work(ps):
        optimizers = None, mpips.optim.SGD(1)
        arrays = [ps.array(f"a{n}", 700 * n, optimizer=optimizers[n % 2]) for n in range(1, 21)]
        for n, array in enumerate(arrays):
            array.push(np.full(array.shape, n))
        ps.barrier()
        values = [set(np.abs(array.pull()).tolist()) for array in arrays]
        return values, len(ps._session.job.array_memory.windows)

    for values, windows in run_job(work, workers=2):
        assert values == [{2 * n} for n in range(20)] and windows <= 6
