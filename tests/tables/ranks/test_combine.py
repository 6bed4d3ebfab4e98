"""Tables whose nodes combine their workers' traffic, and whose shards sum their pushes."""

import os
import time

import numpy as np
import pytest
from layouts import WORLD, node_count, run_job

import mpips
from mpips.filters import Compress, KeyCache, Quantize
from mpips.optim import SGD, Adagrad, Assign, Rule

KEYS = np.arange(3000)
ONES = np.ones(len(KEYS), np.float32)


# On two nodes, the last has a node with no server, whose workers cannot combine.
LAYOUTS = [
    (5, 2),
    pytest.param((int(os.environ.get("COLOCATED", 4)), "colocated"), marks=pytest.mark.slow),
    pytest.param((4, 1), marks=pytest.mark.slow),
]


@pytest.fixture(params=LAYOUTS, ids=str)
def layout(request):
    return dict(zip(("workers", "servers"), request.param, strict=True))


class Tally(Rule):
    """Keeps the sum of the pushes, and the number of steps."""

    push_dim, state_dim = 1, 0

    def step(self, values, state, pushed):
        values[:, :1] += pushed
        values[:, 1] += 1


def total(ps, count):
    return ps.allreduce(sum(server[count] for server in ps.stats()["servers"]))


def test_a_barrier_shows_every_push_of_uneven_workers(ps):
    settings = [
        {"dtype": "int64"},
        {"dim": 2, "optimizer": Tally()},
        {"storage": "float16", "max_rows": 10**5, "expire_after": 1000},
        {"optimizer": SGD(1), "filters": [Compress(), KeyCache()]},
        {"dim": 2, "optimizer": Tally(), "key_range": mpips.KeyRange(0, 3000)},
    ]
    tables = [ps.table(f"t{n}", **own, combine=True) for n, own in enumerate(settings)]
    random, expected = np.random.default_rng(ps.rank), np.zeros(len(KEYS))
    for turn in range(3):
        for step in range(3 * ((ps.rank + turn) % 4)):  # float16 counts exactly up to 2,048
            keys = random.zipf(1.1, 300) % len(KEYS)
            where = random.random(300) < (1, 0.5, 0)[step % 3]
            np.add.at(expected, keys[where], 1)
            with ps.grouped():
                exchanges = [table.exchange(keys, default=step % 2) for table in tables]
            for table, exchange in zip(tables, exchanges, strict=True):
                if (step + ps.rank) % 4:
                    exchange.push(np.ones(300), where)
                else:
                    table.push(keys[where], np.ones(where.sum()))
            ps.clock()
        ps.barrier()
        sums = ps.allreduce(expected)
        for table in tables:
            assert np.array_equal(abs(table.pull(KEYS)[:, 0]), sums)
            assert len(table) == np.count_nonzero(sums)
            ps.rebalance(table, table.ranges()[::-1] if turn else None)


def test_a_step_sums_as_many_pushes_as_there_are_workers(ps):
    table = ps.table("t", 2, optimizer=Tally(), combine=True)
    for _ in range(10):
        table.exchange(KEYS).push(ONES)
    ps.barrier()
    sums, steps = table.pull(KEYS).T
    assert (sums == 10 * ps.size).all()
    assert steps.max() <= 10


def test_a_shard_holds_back_less_than_a_push_of_each_worker(ps):
    table = ps.table("t", 2, optimizer=Tally(), combine=True)
    for pushed in range(1, 1 + 3 * ps.size * (ps.rank == ps.size - 1)):
        table.exchange(KEYS).push(ONES)
        assert (table.pull(KEYS)[:, 0] > pushed - ps.size).all()
    assert len(ps.stats()["staleness"]) <= ps.size
    ps.barrier()


def test_adagrad_steps_no_further_for_more_workers(ps):
    table = ps.table("t", optimizer=Adagrad(0.5), combine=True)
    table.push(KEYS, ONES)
    ps.barrier()
    assert np.allclose(table.pull(KEYS), -0.5)


@pytest.mark.parametrize("slack", [0, 2])
def test_ssp_keeps_its_bound(ps, slack):
    table = ps.table("t", 2, optimizer=Tally(), consistency=mpips.SSP(slack), combine=True)
    keys = KEYS[: 20 * ps.size].reshape(ps.size, -1)
    for clock in range(8):
        exchange = table.exchange(keys)
        assert (exchange.wait()[..., 0] >= clock - slack).all()
        time.sleep(0.004 * (clock // 2 % ps.size == ps.rank))
        exchange.push(np.ones(keys.shape), keys // 20 == ps.rank)
        ps.clock()


def test_a_worker_keeps_its_own_order(ps):
    table, keys = ps.table("t", combine=True), KEYS[ps.rank :: ps.size]
    table.push(keys, keys)
    assert table.contains(keys).all()
    table.push(keys, keys)
    assert np.array_equal(table.pull(keys)[:, 0], 2 * keys)
    table.push(keys, keys)
    earlier = table.pull_async(keys)
    table.put(keys, -keys)
    assert np.array_equal(earlier.wait()[:, 0], 3 * keys)
    table.push(keys, keys)
    table.delete(keys[::2])
    assert table.pull(keys[:4], default=9)[:, 0].tolist() == [9, 0, 9, 0]


def test_pushes_that_were_summed_all_count_towards_admission(ps):
    for name, default in ("plain", 0), ("zero", None), ("nan", np.nan):
        table = ps.table(name, optimizer=Adagrad(1), admit_after=ps.size, combine=True)
        where = KEYS[:100] >= 50 * (ps.rank == 0)
        if name == "plain":
            table.push(KEYS[:100][where], ONES[:100][where])
        else:
            table.exchange(KEYS[:100], default=default).push(ONES[:100], where)
        ps.barrier()
        assert np.array_equal(table.contains(KEYS[:100]), KEYS[:100] >= 50)


def test_a_replica_follows_its_row_through_change_and_eviction(ps):
    table = ps.table("t", 8, max_rows=4000, filters=[Quantize(16)], combine=True)
    for value in 1, 1, 2:
        if ps.rank == 0:
            table.put(KEYS[:1000], np.full((1000, 8), value))
        ps.barrier()
        assert np.allclose(table.exchange(KEYS[:1000], default=0.123).wait(), value, rtol=0.01)
        ps.barrier()
    assert (total(ps, "hot_keys") > 0) == (node_count() > 1)
    table.push(np.arange(10**4, 3 * 10**4), np.ones((20_000, 8)))
    ps.barrier()
    assert (table.exchange(KEYS[:1000], default=0.123).wait() == np.float32(0.123)).all()
    assert len(table) <= 4000


def test_the_last_worker_goes_on_alone(layout):
    def work(ps):
        table = ps.table("t", 2, optimizer=Tally(), combine=True)
        table.push(KEYS, ONES)
        if ps.rank < ps.size - 1:
            return None
        ps.barrier()
        seen = []
        for _ in range(3):
            table.push(KEYS, ONES)
            seen.append(set(table.pull(KEYS)[:, 0] - ps.size))
        return seen

    assert run_job(work, **layout)[-1] == [{1}, {2}, {3}]


def test_threads_share_their_workers_parcels(ps):
    table = ps.table("t", 2, optimizer=Tally(), combine=True)
    ps.threads(lambda _: [table.exchange(KEYS).push(ONES) for _ in range(4)], 3)
    ps.barrier()
    assert (table.pull(KEYS)[:, 0] == 12 * ps.size).all()


def test_a_node_sends_fewer_bytes_and_messages():
    def work(ps):
        counts = [np.zeros(2)]
        for combine in False, True:
            table = ps.table(f"t{combine}", combine=combine)
            for _ in range(20):
                table.exchange(KEYS).push(ONES)
            ps.barrier()
            counts.append([total(ps, "bytes_sent"), total(ps, "messages")])
        return np.diff(counts, axis=0)

    # Even rounds of one worker would halve both: keys stay with the replica, and a push and the
    # next pull travel together.
    plain, combined = run_job(work, workers=5, servers=2)[0]
    assert (combined <= [0.5, 0.75] * plain).all()
    assert combined.all() == (node_count() > 1)


def test_checkpoints_hold_every_push(layout, mpi_tmp_path):
    def work(ps):
        table = ps.table("t", 2, optimizer=Tally(), combine=True)
        for _ in range(ps.rank):
            table.exchange(KEYS).push(ONES)
        ps.checkpoint("early")
        table.push(KEYS[: ps.rank], ONES[: ps.rank])

    run_job(work, **layout, checkpoint_dir=mpi_tmp_path)
    workers = layout["workers"]
    early, final = (mpips.load(mpi_tmp_path, tag)["t"].pull(KEYS)[:, 0] for tag in ("early", None))
    WORLD.Barrier()
    assert (early == sum(range(workers))).all()
    assert np.array_equal(final - early, np.maximum(workers - 1 - KEYS, 0))


def test_settings_that_cannot_combine_are_refused():
    def work(ps):
        for settings, words in [
            ({"consistency": mpips.BSP()}, "plain ASP or SSP"),
            ({"consistency": mpips.ASP(True), "optimizer": SGD(1)}, "plain ASP or SSP"),
            ({"optimizer": Assign()}, "Assign"),
            ({"consistency": mpips.SSP(1), "cache_rows": 5}, "cache_rows"),
        ]:
            with pytest.raises(ValueError, match=words):
                ps.table("t", **settings, combine=True)
        with pytest.raises(ValueError, match="combine is"):
            ps.table("t", combine=ps.rank == 0)

    run_job(work, workers=2)
