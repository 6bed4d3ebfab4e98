"""Tables with max_rows, expire_after and float16 storage, as workers see them."""

import numpy as np
import pytest
from layouts import run_job
from numpy.testing import assert_array_equal

from mpips import ASP, BSP, SSP, KeyRange, SoftSync, optim
from mpips.errors import InputError
from mpips.initializers import Normal


def test_a_table_never_has_more_than_max_rows(ps):
    models = [ASP(), SSP(1), BSP(), SoftSync(2)]
    settings = {"optimizer": optim.SGD(1), "max_rows": 600}
    tables = [ps.table(str(model), consistency=model, **settings) for model in models]
    for step in range(20):
        keys = np.append(np.arange(40) + 1000 * (step * ps.size + ps.rank + 1), 7)
        for table in tables:
            table.push(keys, np.full(41, -1))
            assert len(table) <= 600
        ps.clock()
        if step % 2:
            ps.barrier()
    for table in tables:
        assert 540 <= len(table) <= 600 and table.contains(keys).all()
        assert table.pull([7, 1000]).ravel().tolist() == [20 * ps.size, 0]
        evicted = 800 * ps.size + 1 - len(table)
        assert ps.stats()["dropped"][table.name] == {"evicted": evicted, "expired": 0}


def test_a_row_goes_so_many_clocks_after_its_last_push(ps):
    tables = [ps.table(str(model), expire_after=3, consistency=model) for model in (ASP(), BSP())]
    keys = np.arange(50)
    for step in range(8):
        for table in tables:
            alive = keys[:50] if 1 <= step <= 3 else keys[:10] if 4 <= step <= 5 else keys[:0]
            scanned = [key for found, _ in table.scan() for key in found]
            assert sorted(scanned) == keys[table.contains(keys)].tolist() == alive.tolist()
            assert len(table) == np.count_nonzero(table.pull(keys)) == len(alive)
            assert not len(alive) or table.sample(20).max() <= alive.max()
            ps.barrier()
            if step in (0, 2, 7):
                table.push(some := keys[: 10 if step else 50], np.ones(len(some)))
        ps.clock()
        ps.barrier()
    for table in tables:
        assert_array_equal(table.pull(keys[:10]), ps.size)
        assert ps.stats()["dropped"][table.name] == {"evicted": 0, "expired": 50}


@pytest.mark.parametrize("lag", [0, 2])
def test_expiry_under_bsp_follows_the_steps_on_any_number_of_servers(lag):
    def pushed(step, worker):
        return np.unique(np.random.default_rng([step, worker]).integers(0, 200, 15))

    def work(ps):
        table, seen = ps.table("t", consistency=BSP(lag), expire_after=4), []
        for step in range(40):
            seen.append(table.pull_async(np.arange(200)))
            table.push(keys := pushed(step, ps.rank), np.ones(len(keys)))
            ps.clock()
            seen[max(0, step - ps.rank)].wait()
        return [handle.wait()[:, 0] for handle in seen]

    values, written, versions = np.zeros(200), np.zeros(200), [np.zeros(200)] * lag
    for step in range(40):
        values[written + 4 < step] = 0
        versions.append(values.copy())
        for worker in range(3):
            values[pushed(step, worker)] += 1
            written[pushed(step, worker)] = step
    for servers in 1, 3:
        assert_array_equal(run_job(work, workers=3, servers=servers), [versions[:40]] * 3)


def test_ages_and_the_bound_move_with_a_rebalance(ps):
    table = ps.table("t", max_rows=400, expire_after=5, key_range=KeyRange(0, 2**20))
    for step in range(4):
        table.put(np.arange(step, 100, 4), np.ones(25))
        ps.barrier()
        ps.clock()
    ps.rebalance(table)
    assert len(table) == 100 and min(table.shard_sizes()) > 20
    ps.barrier()
    for _ in range(3):
        ps.clock()
    assert_array_equal(table.contains(np.arange(100)), np.arange(100) % 4 >= 2)
    ps.rebalance(table, [KeyRange(0, 2**20)] + [KeyRange(0, 0)] * (len(table.ranges()) - 1))
    table.put(np.arange(1000, 1400), np.ones(400))
    ps.barrier()
    assert len(table) == 400 and table.contains(np.arange(1000, 1400)).all()


def test_float16_is_bit_equal_on_any_number_of_servers_and_follows_the_seed():
    def work(ps):
        settings = {"optimizer": optim.RowAdagrad(0.1), "consistency": BSP(), "storage": "float16"}
        tables = [
            ps.table("random", 9, init=Normal(1), **settings),
            ps.table("zero", 9, **settings),
        ]
        for step in range(5):
            for table in tables:
                table.push(np.arange(99), table.pull(np.arange(99)) + np.sin(step + np.arange(9)))
            ps.clock()
        return [table.pull(np.arange(120)) for table in tables]

    one, three, reseeded = (
        run_job(work, workers=2, servers=servers, seed=seed)[0]
        for servers, seed in [(1, 0), (3, 0), (1, 1)]
    )
    assert_array_equal(one, three)
    assert one[0].dtype == np.float32 and (one[0] == one[0].astype(np.float16)).all()
    assert 0 < np.abs(one[1] - reseeded[1]).max() < 0.01


def test_what_float16_cannot_hold_is_refused_and_changes_nothing(ps):
    table = ps.table("t", storage="float16")
    for write, values in (table.put, [1, -7e4, 1]), (table.push, [1, 4e4, 4e4]):
        with pytest.raises(ValueError, match=r"table 't'.*key 5.*65504"):
            write(np.array([4, 5, 5]), np.float32(values))
    assert len(table) == 0


def test_limits_that_make_no_sense_are_refused(ps):
    for settings, message in [
        ({"max_rows": 0}, "max_rows"),
        ({"expire_after": 0}, "expire_after"),
        ({"storage": "int8"}, "storage"),
        ({"storage": "float16", "dtype": "float64"}, "float32 table"),
        ({"storage": "float16", "init": Normal(1e5)}, "65504"),
    ]:
        with pytest.raises(ValueError, match=message):
            ps.table("t", **settings)
    with pytest.raises(InputError, match="room for a row"):
        ps.table("t", max_rows=1)
