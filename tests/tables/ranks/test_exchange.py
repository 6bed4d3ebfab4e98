"""A pull and its push as one exchange."""

import numpy as np
import pytest
from layouts import node_count, run_job

import mpips
from mpips.filters import Compress, KeyCache, Quantize
from mpips.optim import SGD, Adagrad

SETTINGS = [
    {},
    {"dtype": "int32"},
    {"dtype": "float64", "optimizer": Adagrad(0.1), "init": mpips.initializers.Normal(1)},
    {"admit_after": 2, "storage": "float16"},
    {"optimizer": SGD(0.1), "filters": [Compress(), KeyCache()], "max_rows": 10**6},
    {"optimizer": Adagrad(0.1), "consistency": mpips.BSP(), "expire_after": 3},
    {"dtype": "int64", "consistency": mpips.SSP(0), "cache_rows": 100},
]


def total(ps, count):
    return sum(server[count] for server in ps.stats()["servers"])


def test_it_does_what_a_pull_and_a_push_do(ps):
    random = np.random.default_rng(ps.rank)
    for number, settings in enumerate(SETTINGS):
        dim, default = 1 + 2 * (number % 2), [None, 7][number % 3 == 1]
        plain, table = (ps.table(f"{name}{number}", dim, **settings) for name in "pt")
        if "init" in settings:  # which depends on the table's name
            first = np.arange(ps.rank, 20_000 * ps.size, ps.size)
            plain.put(first, table.pull(first))
        for step, shape in enumerate([(0,), (3, 4), (9000,), (9000,), (9000,)]):
            own = random.choice(20_000, shape, replace=step % 2 == 1)
            keys = own * ps.size + ps.rank
            gradient = random.integers(-1, 2, (*shape, dim)).astype(table.dtype)
            where = random.random(shape) < 0.5 if step in (1, 4) else None
            exchange = table.exchange(given := keys.copy(), default=default)
            given[...] = 0
            assert np.array_equal(exchange.wait(), plain.pull(keys, default=default))
            exchange.push(gradient, where)
            plain.push(*((keys, gradient) if where is None else (keys[where], gradient[where])))
            ps.clock()
        ps.barrier()
        keys = np.arange(20_000 * ps.size)
        assert np.array_equal(table.pull(keys), plain.pull(keys))
        assert "init" in settings or len(table) == len(plain)


def test_a_push_finds_its_rows_whatever_has_happened_since_the_pull(ps):
    table, keys = ps.table("t"), np.arange(12_000)
    table.put(keys[::2], np.zeros(6000))
    ps.barrier()
    held = [table.exchange(keys) for _ in range(3)]
    events = [
        lambda: table.delete(keys[::5]),
        lambda: table.put(np.arange(10**5, 2 * 10**5), np.ones(10**5)),
        lambda: ps.rebalance(table, table.ranges()[::-1]),
    ]
    for count, (exchange, event) in enumerate(zip(held, events, strict=True), 1):
        ps.barrier()
        event()
        ps.barrier()
        exchange.push(keys[:, None].astype(np.float32))
        ps.barrier()
        assert np.array_equal(table.pull(keys)[:, 0], count * ps.size * keys)


def test_staleness_counts_from_the_exchanges_own_pull():
    def work(ps):
        table = ps.table("t", optimizer=SGD(1), consistency=mpips.ASP(scale_by_staleness=True))
        early = table.exchange([1])
        early.wait()
        ps.barrier()
        for _ in range(10 * (ps.rank == 0)):
            table.push([1], [0])
        ps.barrier()
        if ps.rank == 1:
            late = table.exchange([1])
            late.wait()
            early.push([1]).wait()
            late.push([0]).wait()
        ps.barrier()
        return np.flatnonzero(ps.stats()["staleness"]).tolist(), table.pull([1])[0, 0]

    assert run_job(work, workers=2)[1] == ([1, 10], np.float32(-0.1))


def test_neither_keys_nor_missing_rows_nor_zeros_travel_with_it():
    def work(ps):
        table, keys = ps.table("t", 8, admit_after=5), np.arange(10_000)
        exchange = table.exchange(keys, default=np.nan)
        assert np.isnan(exchange.wait()).all()
        pulled = total(ps, "bytes_sent")
        exchange.push(np.zeros((len(keys), 8))).wait()
        return pulled, total(ps, "bytes_received"), total(ps, "bytes_sent") - pulled

    for pulled, received, pushed in run_job(work, workers=2):
        assert (pulled > 0) == (node_count() > 1)
        assert max(received, pushed) <= pulled / 40


def test_rounding_spares_the_default(ps):
    table, keys = ps.table("t", 8, filters=[Quantize(8)]), np.arange(100)
    table.exchange(keys[:50]).push(np.ones((50, 8)))
    ps.barrier()
    rows = table.exchange(keys, default=0.123).wait()
    assert np.allclose(rows[:50], ps.size, rtol=0.05)
    assert (rows[50:] == np.float32(0.123)).all()


def test_bad_pushes_are_refused_and_change_nothing(ps):
    table = ps.table("t")
    exchange = table.exchange([4, 5])
    with pytest.raises(ValueError, match="need a row each"):
        exchange.push([1, 2, 3])
    with pytest.raises(ValueError, match="for key 5 is nan"):
        exchange.push([1, np.nan])
    with pytest.raises(ValueError, match="a bool for each key"):
        exchange.push([1, 2], where=[0, 1])
    with pytest.raises(OverflowError, match="key 9"):
        ps.table("n", dtype="int32").exchange([1, 9, 9]).push([1, 2**30, 2**30])
    exchange.push([1, np.nan], where=[True, False])
    ps.barrier()
    assert table.pull([4, 5], default=-1)[:, 0].tolist() == [ps.size, -1]
