"""The store's kernels against plain NumPy and a dict."""

import numpy as np
import pytest
from stores import Store

from mpips import initializers, optim
from mpips._kernels.store import aggregate, shard
from mpips._kernels.transport import slicing
from mpips._store.table_spec import TableSpec
from mpips.errors import ServerMemoryError
from mpips.keys import ALL_KEYS, KeyRange


@pytest.fixture
def store():
    return Store()


def scanned(rows, most=1000, begin=0, end=shard.SCAN_END):
    found = {}
    while begin < end:
        begin, keys, values = rows.scan(begin, end, most, False)
        assert found.keys().isdisjoint(keys.tolist())
        found.update(zip(keys.tolist(), values.tolist(), strict=True))
    return found


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
@pytest.mark.parametrize("dim", [1, 3, 17])
def test_random_writes_and_deletes_match_a_dict(store, dtype, dim):
    rng = np.random.default_rng(dim)
    rows, model = store.shard(dim=dim, dtype=dtype), {}
    universe = np.append(rng.integers(0, 2**64, 20_000, np.uint64), np.uint64([0, 1, 2**64 - 1]))
    for action in ["add", "put", "add", "delete", "add", *["delete"] * 5, "put"]:
        keys = rng.choice(universe, 20_000)
        values = rng.integers(-9, 9, (len(keys), dim)).astype(dtype)
        if action == "add":
            distinct, sources, sums = aggregate.sum_by_key(keys, values)
            rows.step(distinct, values, sources, sums, 1)
        elif action == "put":
            rows.put(keys, values, None, 1)
        else:
            rows.delete(keys)
        for key, row in zip(keys.tolist(), values, strict=True):
            if action == "delete":
                model.pop(key, None)
            else:
                model[key] = row + (model.get(key, 0) if action == "add" else 0)
        assert len(rows) == len(model)
    assert scanned(rows) == {key: row.tolist() for key, row in model.items()}
    out, stored = np.empty((len(universe), dim), dtype), np.empty(len(universe), bool)
    rows.pull(universe, out, None, np.full(dim, 77, dtype), stored)
    assert stored.tolist() == [key in model for key in universe.tolist()]
    assert np.array_equal(rows.contains(universe), stored)
    assert np.array_equal(out, [model.get(key, [77] * dim) for key in universe.tolist()])


@pytest.mark.parametrize("stored", [1, 100, 5000])
def test_a_sample_draws_each_stored_key_equally_often(store, stored):
    rows, keys = store.shard(), np.arange(2 * stored, dtype=np.uint64)
    assert not len(rows.sample(10, 1))
    rows.put(keys, np.ones((len(keys), 1), np.float32), None, 1)
    rows.delete(keys[stored:])
    counts = np.bincount(rows.sample(100 * stored, 1).astype(np.int64))
    assert len(counts) == stored and counts.sum() == 100 * stored
    chi_squared = ((counts - 100) ** 2).sum() / 100
    assert abs(chi_squared - stored) < 5 * np.sqrt(2 * stored)


def test_a_scan_meets_each_row_once_while_the_shard_grows(store):
    rows = store.shard()
    old = np.arange(5000, dtype=np.uint64)
    rows.put(old, np.ones((5000, 1), "f"), None, 1)
    cursor, met, new = 0, [], old
    while cursor < shard.SCAN_END:
        cursor, keys, _ = rows.scan(cursor, shard.SCAN_END, 2000, False)
        met.append(keys)
        new = new + np.uint64(5000)
        rows.put(new[:1000], np.ones((1000, 1), "f"), None, 1)
    met = np.concatenate(met)
    assert np.array_equal(np.sort(met[met < 5000]), old)


@pytest.mark.parametrize("dim", [1, 64])
def test_another_table_reuses_what_delete_frees(store, dim):
    keys, values = np.arange(200_000, dtype=np.uint64), np.ones((200_000, dim), "f")
    first, second = store.shard(dim=dim), store.shard(dim=dim)
    first.put(keys, values, None, 1)
    committed = store.arena.committed
    first.delete(keys)
    second.put(keys, values, None, 1)
    assert store.arena.committed <= committed + 2**21


@pytest.mark.parametrize("dim", [1, 64])
def test_a_full_arena_is_an_error_and_keeps_its_rows(dim):
    store = Store(1 << 20)
    rows = store.shard(dim=dim)
    keys, values = np.arange(200_000, dtype=np.uint64), np.ones((200_000, dim), "f")
    rows.put(keys[:100], values[:100], None, 1)
    with pytest.raises(ServerMemoryError, match=r"table 't'.*server_memory"):
        rows.put(keys, values, None, 1)
    assert all(scanned(rows)[key] == [1] * dim for key in (0, 99))


@pytest.mark.parametrize("count", [*range(20_000, 200_000, 17_000)])
def test_expecting_rows_takes_the_memory_that_storing_them_would(count):
    keys, values = np.arange(count, dtype=np.uint64), np.arange(count, dtype="f")[:, None]
    plain, early = Store(), Store()
    plain.shard().put(keys, values, None, 1)
    rows = early.shard()
    rows.put(keys[:100], values[:100], None, 1)
    rows.expect(count)
    assert plain.arena.used / 2 < early.arena.used <= plain.arena.used * 1.02
    rows.put(keys[100:], values[100:], None, 1)
    assert early.arena.used <= plain.arena.used * 1.02
    assert scanned(rows) == {key: [key] for key in range(count)}


def test_expecting_more_than_fits_keeps_the_rows():
    rows = Store(1 << 20).shard()
    rows.put(np.arange(100, dtype=np.uint64), np.ones((100, 1), "f"), None, 1)
    rows.expect(2**60)
    assert scanned(rows) == {key: [1] for key in range(100)}


def test_integer_overflow_names_the_key(store):
    rows, keys, values = store.shard(dtype="int32"), np.uint64([7]), np.int32([[2**30]])
    rows.step(keys, values, None, None, 1)
    with pytest.raises(OverflowError, match="key 7"):
        rows.step(keys, values, None, None, 1)
    assert scanned(rows) == {7: [2**30]}
    with pytest.raises(OverflowError):
        aggregate.sum_by_key(np.uint64([7, 7]), np.int32([[2**30], [2**30]]))


def test_the_sketch_never_admits_late(store):
    rows, keys = store.shard(sketch_bytes=1 << 20), np.arange(10_000, dtype=np.uint64)
    early = [rows.admit(keys, 3).mean() for _ in range(2)]
    assert max(early) < 0.01
    assert rows.admit(keys, 3).all()


def test_a_sketch_takes_memory_for_the_keys_that_it_has_counted(store):
    rows, keys = store.shard(sketch_bytes=1 << 30), np.arange(10_000, dtype=np.uint64)
    assert not rows.admit(keys, 2).any()
    assert 9_900 < len(rows.sketch()) <= 10_000
    assert rows.admit(keys, 2).all()
    rows.clear_sketch()
    assert not rows.admit(keys, 2).any()
    with pytest.raises(ServerMemoryError):
        Store(1 << 22).shard(sketch_bytes=1 << 30).admit(np.arange(10**5, dtype=np.uint64), 2)


@pytest.mark.parametrize("sizes", [(24, 24), (24, 18), (18, 24), (20, 22)])
def test_a_merged_sketch_of_any_size_counts_no_key_lower(store, sizes):
    old, new = (store.shard(sketch_bytes=1 << size) for size in sizes)
    keys = np.arange(9_000, dtype=np.uint64)
    old.admit(keys[:3_000].repeat(2), 3)
    new.admit(keys[3_000:6_000].repeat(2), 3)
    new.merge_sketch(old.sketch())
    assert new.admit(keys[6_000:], 3).mean() < 0.1
    assert new.admit(keys[:6_000], 3).all()


def test_ftrl_continues_from_a_put(store):
    rows = store.shard(dtype="float64", optimizer=optim.FTRL(0.5, l1=2, l2=3))
    keys, values = np.uint64([1, 2, 3]), np.array([[1.5], [-0.25], [0]])
    rows.put(keys, values, None, 0.5)
    rows.step(keys, np.zeros((3, 1)), None, None, 0.5)
    assert scanned(rows) == {1: [1.5], 2: [-0.25], 3: [0]}


def test_initial_values_have_their_distribution():
    keys = np.arange(50_000, dtype=np.uint64)

    def draw(init, name="t"):
        return TableSpec(name=name, dtype="float64", dim=3, init=init).initial_rows(keys)

    normal, uniform = draw(initializers.Normal(2)), draw(initializers.Uniform(1, 3))
    assert np.allclose(np.cov(normal.T), 4 * np.eye(3), atol=0.1)
    assert abs((np.abs(normal) < 2).mean() - 0.6827) < 0.01
    assert np.allclose(np.quantile(uniform, [0, 0.25, 1]), [1, 1.5, 3], atol=0.02)
    assert not np.array_equal(normal, draw(initializers.Normal(2), "other"))


@pytest.mark.parametrize("servers", [1, 2, 3, 7, 100])
@pytest.mark.parametrize("mixed", [False, True])
def test_cutting_matches_the_ranges(servers, mixed):
    ranges = [KeyRange(0, 0), *(ALL_KEYS.even_divide(servers, i) for i in range(servers))]
    edges = [(r.begin + step) % 2**64 for r in ranges for step in (-1, 0, 1)]
    keys = np.append(np.random.default_rng(0).integers(0, 2**64, 999, np.uint64), np.uint64(edges))
    positions = (slicing.mix(keys) if mixed else keys).tolist()
    owners = np.array([next(s for s, r in enumerate(ranges) if p in r) for p in positions])
    router = slicing.Router(ranges, mixed)
    assert np.array_equal(router.owners(keys), owners)
    pieces = router.cut(keys, np.arange(len(keys), dtype=np.uint32))
    assert [server for server, _, _ in pieces] == np.unique(owners).tolist()
    for server, own_keys, sources in pieces:
        assert np.array_equal(sources, np.flatnonzero(owners == server))
        assert np.array_equal(own_keys, keys[sources])


def test_the_mixer_is_splitmix64():
    assert slicing.mix(np.uint64([0x9E3779B97F4A7C15]))[0] == 0xE220A8397B1DCDAF


@pytest.mark.parametrize("n", [0, 1, 2, 1000, 100_000])
@pytest.mark.parametrize("dim", [1, 5])
def test_summing_matches_add_at_bit_for_bit(n, dim):
    rng = np.random.default_rng(n)
    keys, values = rng.zipf(1.3, n).astype(np.uint64), rng.random((n, dim), np.float32)
    distinct, sources, sums = aggregate.sum_by_key(keys, values)
    ordered, groups = np.unique(keys, return_inverse=True)
    expected = np.zeros((len(ordered), dim), np.float32)
    np.add.at(expected, groups, values)
    summed = np.empty_like(expected)
    places = ordered.searchsorted(distinct).astype(np.uint32)
    aggregate.scatter(aggregate.gather(values, sources, sums), places, summed)
    assert np.array_equal(summed, expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_any_nan_or_infinity_is_found(dtype):
    values = np.full(101, np.finfo(dtype).max, dtype)
    assert aggregate.all_finite(values) and aggregate.all_finite(-values)
    for at, bad in (0, np.nan), (50, np.inf), (100, -np.inf):
        assert not aggregate.all_finite(np.where(np.arange(101) == at, bad, values))


@pytest.mark.parametrize("dim", [1, 17])
def test_keys_that_come_and_go_in_scan_order_keep_their_rows_and_memory(store, dim):
    rows, keys = store.shard(dim=dim, dtype="int64"), np.arange(100_000, dtype=np.uint64)
    empty = store.arena.used
    rows.put(keys, np.repeat(keys.view(np.int64)[:, None], dim, 1), None, 1)
    full = store.arena.used
    _, keys, values = rows.scan(0, shard.SCAN_END, 2 * len(keys), False)
    parts = np.array_split(np.arange(len(keys)), 150)
    for order in parts, [part[::-1] for part in parts[::-1]]:
        for part in order:
            rows.delete(keys[part])
        assert len(rows) == 0 and store.arena.used < empty + full // 20
        for part in order:
            rows.put(keys[part], values[part], None, 1)
        out = np.empty_like(values)
        rows.pull(keys, out)
        assert np.array_equal(out, values) and len(rows) == 100_000
        assert store.arena.used < 2 * full


@pytest.mark.parametrize("optimizer", [optim.FTRL(0.3, 1, 0.2, 0.1), optim.Adagrad(0.3)])
def test_a_step_on_a_trail_equals_a_plain_one_while_rows_come_and_go(store, optimizer):
    rng, (plain, trailed) = (
        np.random.default_rng(0),
        (store.shard(optimizer=optimizer) for _ in "ab"),
    )
    for size in (900, 20_001, 5000, 5000, 5000):
        keys = rng.permutation(30_000)[:size].astype(np.uint64)
        pulled, gradients = rng.standard_normal((2, size, 1), np.float32)
        trail = trailed.pull_for_step(keys, pulled, None, None)
        for rows in plain, trailed:
            rows.delete(keys[::50].copy())
        plain.step(keys, gradients, None, None, 0.3)
        trailed.step_on_trail(trail, gradients, 0.3)
        np.testing.assert_array_equal(trailed.read_whole(keys, 0.3), plain.read_whole(keys, 0.3))
    assert scanned(trailed) == scanned(plain)


def test_only_the_very_keys_that_are_known_to_be_distinct_go_unchecked():
    keys = aggregate.known_distinct(np.uint64([5, 3, 9]))
    assert aggregate.number_keys(keys)[0] is keys
    with pytest.raises(ValueError, match="WRITEABLE"):
        keys.setflags(write=True)
    assert aggregate.number_keys(keys[1:])[0].base is not keys
    assert aggregate.number_keys(keys[[0, 0, 1]])[1].tolist() == [0, 0, 1]
