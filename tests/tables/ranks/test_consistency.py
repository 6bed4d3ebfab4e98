"""What each consistency model promises, beyond the reads that the histories check."""

import time

import numpy as np
import pytest
from layouts import meet, run_job
from numpy.testing import assert_allclose, assert_array_equal
from reference_optimizers import OPTIMIZERS, ReferenceRows

from mpips import ASP, BSP, SSP, SoftSync, optim


def train_under_bsp(ps):
    tables = {
        name: ps.table(name, 3, "float64", optimizer=optimizer, consistency=BSP())
        for name, optimizer in OPTIMIZERS.items()
    }
    layer = ps.array("layer", (20, 3), "float64", optimizer=OPTIMIZERS["adam"], consistency=BSP())
    for keys, targets in batches():
        keys, targets = keys[ps.rank :: ps.size], targets[ps.rank :: ps.size]
        for table in tables.values():
            table.push(keys, (table.pull(keys) - targets) / 4)
        layer.push((layer.pull() - targets[:, None]).sum(axis=0))
        ps.clock()
    return {name: table.pull(np.arange(20)) for name, table in tables.items()}, layer.pull()


def batches():
    random = np.random.default_rng(0)
    return [(random.integers(20, size=24), random.normal(size=(24, 3))) for _ in range(8)]


@pytest.mark.parametrize("workers", [1, 2, 4])
def test_bsp_equals_one_process_and_any_server_count_gives_the_same_bits(workers):
    tables, layer = run_job(train_under_bsp, workers=workers, servers=1)[0]
    spread_tables, spread_layer = run_job(train_under_bsp, workers=workers, servers=3)[-1]

    for name, optimizer in OPTIMIZERS.items():
        reference = ReferenceRows(optimizer, 20, 3)
        for keys, targets in batches():
            reference.push(keys, (reference.values[keys] - targets) / 4)
        assert_allclose(tables[name], reference.values, rtol=0, atol=1e-7, err_msg=name)
        assert tables[name].tobytes() == spread_tables[name].tobytes()
    reference = ReferenceRows(OPTIMIZERS["adam"], 20, 3)
    for _, targets in batches():
        reference.push(np.arange(20), (reference.values - targets[:, None]).sum(axis=0))
    assert_allclose(layer, reference.values, rtol=0, atol=1e-7)
    assert layer.tobytes() == spread_layer.tobytes()


def test_a_bsp_step_deletes_then_puts_then_pushes(ps):
    table = ps.table("t", consistency=BSP())
    array = ps.array("a", 5, consistency=BSP())
    table.put([1, 2, 3], [50, 50, 50])
    ps.clock()
    time.sleep(0.02 * (ps.size - ps.rank))  # the highest rank writes first
    table.push([1, 2], [1, 1])
    table.put([1], [10 * ps.rank])
    table.delete([1, 2, 3])
    array.push(np.ones(5))
    array.put(np.full(5, 10 * ps.rank))
    assert table.pull([1, 2, 3])[:, 0].tolist() == [50, 50, 50]
    ps.clock()

    expected = 10 * (ps.size - 1) + ps.size
    assert table.pull([1, 2, 3], default=-1)[:, 0].tolist() == [expected, ps.size, -1]
    assert (array.pull() == expected).all()


def test_bsp_sums_in_worker_order():
    def work(ps):
        table = ps.table("t", consistency=BSP())
        time.sleep(0.02 * (ps.size - ps.rank))
        table.push([0], [[1e8, -1e8, 1][ps.rank]])
        ps.clock()
        return table.pull(0)[0]

    assert run_job(work, workers=3) == [1, 1, 1]


@pytest.mark.parametrize("ending", ["barrier", "allreduce", "retire"])
def test_uneven_work_ends_and_counts_once(ending):
    def work(ps):
        settings = [{"consistency": model} for model in (ASP(), SSP(1), BSP(), BSP(2), SoftSync(3))]
        tables = [ps.table(str(s), optimizer=optim.SGD(1), **s) for s in settings]
        arrays = [ps.array(f"array {s}", 4, optimizer=optim.SGD(1), **s) for s in settings]
        tables.append(ps.table("cached", consistency=SSP(1), cache_rows=10))
        for _ in range([0, 1, 7][ps.rank]):
            for table in tables:
                table.pull(np.arange(9))
                table.push(np.arange(9), np.ones(9))
            for array in arrays:
                array.pull()
                array.push(np.ones(4))
            ps.clock()
        if ending == "retire" and ps.rank < 2:
            return
        if ending == "allreduce":
            assert ps.allreduce(1) == 3
        ps.barrier()

        assert ps.step == 7
        assert all((abs(table.pull(np.arange(9))) == 8).all() for table in tables)
        assert all((array.pull() == -8).all() for array in arrays)

    run_job(work, workers=3)


def test_a_barrier_applies_partial_steps_and_later_steps_stay_whole(ps):
    tables = [ps.table(str(model), consistency=model) for model in (BSP(), BSP(2), SSP(2))]
    for table in tables:
        table.push([1], [1])
    ps.barrier()
    assert [table.pull(1) for table in tables] == [ps.size] * 3
    assert ps.step == 0
    tables[0].push([1], [1])
    assert tables[0].pull(1) == ps.size
    ps.clock()

    assert tables[0].pull(1) == 2 * ps.size


def test_reads_within_the_bound_do_not_wait(ps):
    free = [ps.table(str(m), optimizer=optim.SGD(1), consistency=m) for m in (ASP(), SoftSync(2))]
    bounded = [ps.table(str(model), consistency=model) for model in (SSP(2), BSP(2))]
    keys = np.arange(20)
    if ps.rank == 0:
        for _ in range(2):
            ps.clock()
            for table in bounded:
                table.pull(keys)
        ps.clock()
        early = [table.pull_async(keys) for table in bounded]
        for table in free:
            table.pull(keys)
        assert not any(handle.done() for handle in early)
    meet(ps.comm)
    if ps.rank == 0:
        assert all((handle.wait() == ps.size - 1).all() for handle in early)
    else:
        for table in bounded:
            table.push(keys, np.ones(20))
        ps.clock()


def test_softsync_steps_once_for_n_pushes(ps):
    table = ps.table("t", 1, "float64", optimizer=optim.Adagrad(1, eps=0), consistency=SoftSync(2))
    for worker, gradient, expected in (0, 1, 0), (1, 2, -1), (1, 4, -1):
        if ps.rank == worker:
            table.push([5], [gradient])
            assert table.pull(5) == expected
        meet(ps.comm)
    ps.barrier()

    assert table.pull(5) == pytest.approx(-1.8)


def test_softsync_gathers_fewer_pushes_once_workers_retire(ps):
    table = ps.table("t", optimizer=optim.SGD(1), consistency=SoftSync(8))
    if ps.rank == 0:
        ps.barrier()
        table.push([5], [1])
        assert table.pull(5) == -1


def test_a_stale_push_takes_a_shorter_step(ps):
    for model in ASP(scale_by_staleness=True), SSP(1, scale_by_staleness=True):
        table = ps.table(f"table {model}", optimizer=optim.SGD(1), consistency=model)
        array = ps.array(f"array {model}", 6, optimizer=optim.SGD(1), consistency=model)
        for pull, push in [
            (lambda table=table: table.pull(5), lambda g, table=table: table.push([5], [g])),
            (array.pull, lambda g, array=array: array.push(np.full(6, g))),
        ]:
            pull()
            meet(ps.comm)
            if ps.rank == 1:
                for _ in range(4):
                    push(1)
                assert (pull() == -4).all()
            meet(ps.comm)
            if ps.rank == 0:
                push(1)
                assert (pull() == -4.25).all()
                push(1)
                assert (pull() == -5.25).all()


@pytest.mark.parametrize("servers", ["colocated", 2])
def test_equal_asp_workers_see_a_staleness_of_one_push_from_each_other(servers):
    def work(ps):
        table, keys = ps.table("t", optimizer=optim.SGD(1)), np.arange(100)
        ps.barrier()
        # As in a real job, steps take far longer than messages, and workers are out of phase.
        for seconds in np.random.default_rng(ps.rank).permutation(np.linspace(0.03, 0.09, 24)):
            table.pull(keys)
            time.sleep(seconds)
            table.push(keys, np.ones(100))
            ps.clock()
        ps.barrier()
        return ps.stats()["staleness"]

    for counts in [np.array(found) for found in run_job(work, workers=4, servers=servers)]:
        assert np.average(np.arange(len(counts)), weights=counts) == pytest.approx(3, abs=0.6)


def test_the_lag_of_reads_is_counted_and_bounded(ps):
    table = ps.table("t", consistency=SSP(2))
    for _ in range(10):
        time.sleep(0.01 * (ps.rank == 0))
        table.pull([1])
        ps.clock()
    lags = ps.stats()["clock_lag"]

    assert sum(lags) == 10
    assert_array_equal(lags[3:], 0)
    assert ps.allreduce(sum(lags[1:])) > 0
