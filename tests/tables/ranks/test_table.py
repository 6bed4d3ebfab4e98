"""Each member of a table, under ASP."""

import numpy as np
import pytest
from layouts import meet, run_job
from numpy.testing import assert_array_equal

import mpips
from mpips.initializers import Constant, Normal, Uniform

DTYPES = ["float32", "float64", "int32", "int64"]


def own_keys(ps, n):
    return np.arange(n) + ps.rank * 10**9


def test_random_operations_match_a_dict(ps):
    random = np.random.default_rng(ps.rank)
    for dtype, dim in zip(DTYPES * 2, [1, 1, 1, 1, 3, 17, 64, 2], strict=True):
        table = ps.table(f"{dtype} {dim}", dim, dtype, init=Constant(2))
        assert (table.name, table.dim, table.dtype) == (f"{dtype} {dim}", dim, dtype)
        universe, model = own_keys(ps, 60), {}
        for operation in random.choice(["push", "push_async", "put", "delete", "pull"], 30):
            keys = random.choice(universe, random.integers(40))
            rows = random.integers(-9, 9, (len(keys), dim))
            if operation == "pull":
                expected = [model.get(key, np.full(dim, 2)) for key in keys]
                assert_array_equal(table.pull(keys), np.reshape(expected, (-1, dim)))
            elif operation == "delete":
                table.delete(keys)
                model = {key: row for key, row in model.items() if key not in keys}
            else:
                getattr(table, operation)(keys, rows)
                for key, row in zip(keys, rows, strict=True):
                    model[key] = row if operation == "put" else model.get(key, 2) + row
        ps.barrier()

        assert len(table) == sum(table.shard_sizes()) == ps.allreduce(len(model))
        stored = {k: v for keys, rows in table.scan() for k, v in zip(keys, rows, strict=True)}
        assert len(stored) == len(table)
        assert all((stored[key] == row).all() for key, row in model.items())


def test_contains_and_sample_see_the_whole_table(ps):
    for name, consistency in ("free", mpips.ASP()), ("stale", mpips.SSP(1)), ("even", mpips.BSP()):
        table = ps.table(name, consistency=consistency)
        with pytest.raises(ValueError, match="no keys to draw"):
            table.sample(1)
        ps.barrier()
        table.push(own_keys(ps, 20), np.ones(20))
        ps.clock()
        ps.barrier()
        asked = np.arange(40) + np.arange(ps.size)[:, None] * 10**9

        assert_array_equal(table.contains(asked), asked % 10**9 < 20, strict=True)
        assert table.contains([]).shape == table.sample(0).shape == (0,)
        drawn = table.sample(4000, seed=ps.rank)
        assert len(drawn) == 4000 and set(drawn[:2000].tolist()) == set(asked[:, :20].flat)


def test_shapes_defaults_and_out(ps):
    table, narrow = ps.table("wide", 3, init=Constant(1)), ps.table("narrow")
    keys = own_keys(ps, 6).reshape(2, 3)
    rows = np.arange(18, dtype=np.float32).reshape(2, 3, 3)

    assert_array_equal(table.pull(keys, default=0), np.zeros((2, 3, 3)))
    assert table.pull([]).shape == (0, 3)
    assert table.pull(7).shape == (3,)
    assert table.pull(keys).dtype == np.float32
    assert len(table) == 0
    ps.barrier()

    table.put(keys, rows)
    out = np.empty((3, 2, 3), np.float32)
    assert table.pull(keys.T, out) is out
    assert_array_equal(out, rows.transpose(1, 0, 2))
    assert_array_equal(table.pull([keys[0, 1], 99], default=np.nan), [rows[0, 1], [np.nan] * 3])
    narrow.push(keys, rows[..., 0])
    narrow.push(keys, rows[..., :1])
    assert_array_equal(narrow.pull(keys), 2 * rows[..., :1])


def test_the_callers_arrays_are_neither_changed_nor_kept(ps):
    table = ps.table("t", 2, optimizer=mpips.optim.SGD(1))
    keys = np.tile(own_keys(ps, 500)[::-1], 2).astype(np.uint64)
    rows = np.ones((1000, 2), np.float32)
    original = keys.copy()
    keys.flags.writeable = rows.flags.writeable = False
    table.push(keys, rows)
    keys.flags.writeable = rows.flags.writeable = True
    table.push(keys, rows)
    assert_array_equal(keys, original)
    assert (rows == 1).all()
    keys[:], rows[:] = 0, 99

    assert (table.pull(original) == -4).all()


def test_handles_keep_program_order(ps):
    table, keys = ps.table("t", dtype="int64"), own_keys(ps, 100)
    pulls = []
    for _ in range(20):
        push = table.push_async(keys, np.ones(100, int))
        pulls.append(table.pull_async(keys))
    push.wait()
    while not pulls[-1].done():
        pass

    assert push.done()
    for count, pull in reversed(list(enumerate(pulls, 1))):
        assert (pull.wait() == count).all()
        assert pull.done()
        assert (pull.wait() == count).all()


def test_bad_calls_are_refused_and_change_nothing(ps):
    table, counts = ps.table("weights", 2), ps.table("counts", dtype="int32")
    keys, rows = np.arange(100, 200), np.ones((100, 2))
    for poison in np.nan, np.inf, -np.inf, 1e300:
        rows[57, 1] = poison
        for write in table.push, table.push_async:
            with pytest.raises(ValueError, match=r"weights.*157|157.*weights"):
                write(keys, rows)
    for floats in [1.0], np.ones(1), [1, 2.5], ["a"]:
        with pytest.raises(TypeError):
            table.pull(floats)
    for misshapen in np.ones((99, 2)), np.ones((100, 3)), np.ones(100), np.ones((2, 100)):
        for write in table.push, table.put:
            with pytest.raises(ValueError, match="weights"):
                write(keys, misshapen)
    for out in np.empty((100, 3), np.float32), np.empty((100, 2), np.float64):
        with pytest.raises((ValueError, TypeError), match="out"):
            table.pull(keys, out)
    for unfit in [0.5], [np.nan], [2**31]:
        with pytest.raises((ValueError, TypeError), match="counts"):
            counts.push([1], unfit)
    with pytest.raises(ValueError):
        table.pull([2**64])
    ps.barrier()

    assert len(table) == len(counts) == 0


def test_bad_declarations_are_refused_on_every_worker(ps):
    for settings in [
        {"dim": 0},
        {"dim": 1 + ps.rank},
        {"dtype": "float16"},
        {"dtype": "int32", "optimizer": mpips.optim.SGD(1)},
        {"optimizer": mpips.optim.SGD(1 + ps.rank)},
        {"consistency": mpips.SSP(ps.rank)},
        {"consistency": mpips.SoftSync(2)},
        {"consistency": mpips.ASP(scale_by_staleness=True)},
        {"consistency": mpips.ASP(scale_by_staleness=True), "optimizer": mpips.optim.FTRL(1)},
        {"cache_rows": -1},
        {"admit_after": 0},
    ]:
        with pytest.raises(ValueError):
            ps.table("t", **settings)
    with pytest.raises(ValueError):
        ps.table(f"t{ps.rank}")

    assert ps.table("t", 5).pull([1]).shape == (1, 5)


def test_concurrent_inserts_and_adds_are_exact_and_whole(ps):
    narrow, wide = ps.table("narrow", dtype="int64"), ps.table("wide", 40)
    random = np.random.default_rng(ps.rank)
    for start in range(0, 60_000, 2000):
        keys = np.append(random.permutation(2000) + start, 2**40)
        narrow.push(keys, np.ones(len(keys), int))
        wide.push(keys, np.ones((len(keys), 40)))
        rows = wide.pull(keys)
        assert (rows == rows[:, :1]).all()
        assert rows.min() >= 1
    ps.barrier()

    for table in narrow, wide:
        assert len(table) == 60_001
        assert (table.pull(np.arange(60_000)) == ps.size).all()
        assert (table.pull(2**40) == 30 * ps.size).all()


def test_int64_values_never_pass_through_floats(ps):
    table = ps.table("t", dtype="int64")
    table.push([1, 1], [2**60, 1])
    ps.barrier()

    assert int(table.pull(1)[0]) == (2**60 + 1) * ps.size
    assert int(table.pull(2, default=2**62 + 1)[0]) == 2**62 + 1


def test_shares_of_a_scan_hold_each_key_once(ps):
    table, keys = ps.table("t", dtype="int64"), np.arange(5000)
    table.put(keys, keys)
    ps.barrier()

    for n in 1, 2, 7:
        batches = [batch for i in range(n) for batch in table.scan(part=(i, n))]
        assert_array_equal(np.sort(np.concatenate([found for found, _ in batches])), keys)
        assert all((found == rows[:, 0]).all() for found, rows in batches)
        sizes = [sum(len(found) for found, _ in table.scan(part=(i, n))) for i in range(n)]
        assert min(sizes) > 0.8 * len(keys) / n
    with pytest.raises(ValueError):
        list(table.scan(part=(2, 2)))


def test_first_values_depend_on_seed_name_and_key_alone():
    keys = np.arange(5000)

    def first_values(ps):
        table, other = (ps.table(name, 4, init=Normal(0.5)) for name in "ab")
        uniform = ps.table("c", 4, "float64", init=Uniform(-1, 3)).pull(keys)
        first = table.pull(keys[::-1])[::-1]
        ps.barrier()
        table.push(keys, np.zeros((5000, 4)))
        ps.barrier()
        assert_array_equal(table.pull(keys), first)
        meet(ps.comm)
        table.delete(keys)
        assert_array_equal(table.pull(keys), first)
        return first, other.pull(keys), uniform

    normal, renamed, uniform = run_job(first_values, workers=1, seed=3)[0]
    spread = run_job(first_values, workers=2, servers=3, seed=3)
    reseeded = run_job(first_values, workers=1, seed=4)[0][0]

    assert all((found[0] == normal).all() for found in spread)
    assert normal.mean() == pytest.approx(0, abs=0.02)
    assert normal.std() == pytest.approx(0.5, abs=0.02)
    assert np.mean(abs(normal) > 1) == pytest.approx(0.0455, abs=0.008)
    assert np.quantile(uniform, [0, 0.25, 1]) == pytest.approx([-1, 0, 3], abs=0.06)
    columns = np.hstack([normal, renamed, reseeded, np.roll(normal, 1, axis=0)])
    assert abs(np.corrcoef(columns.T) - np.eye(16)).max() < 0.06


def test_two_hundred_tables():
    def work(ps):
        tables = [ps.table(f"table {i}") for i in range(200)]
        for i, table in enumerate(tables):
            table.push([1, 2, 3], [i, i, i])
        ps.barrier()
        return [table.pull([1, 2, 3]).sum() for table in tables]

    assert run_job(work, workers=2) == [[6 * i for i in range(200)]] * 2


@pytest.mark.parametrize("repeats", [0, 500])
def test_a_push_that_travels_in_pieces_is_one_step_and_counts_once(ps, repeats):
    table = ps.table("wide", 512, optimizer=mpips.optim.Adagrad(1, eps=0))
    keys = np.append(np.arange(4000), np.arange(repeats)) + 4000 * ps.rank
    signs = np.where(keys % 3, 1, -1)[:, None]
    table.push(keys, signs * np.ones(512))

    # Adagrad's first step is 1 for a gradient of any size; a second would add to it.
    assert (table.pull(keys) == -signs).all()
    assert sum(ps.stats()["staleness"]) == len(table.ranges())
