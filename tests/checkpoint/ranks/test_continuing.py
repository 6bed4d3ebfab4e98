"""Incremental checkpoints, and new runs that continue old ones."""

import operator
import shutil

import h5py
import numpy as np
import pytest
from launcher import FIXTURES
from mpi4py import MPI
from numpy.testing import assert_array_equal

import mpips
from mpips import optim
from mpips._checkpoint import Snapshot
from mpips._checkpoint.lineage import has_finished
from mpips._checkpoint.listing import list_steps
from mpips._scheduler.chain import LONGEST_CHAIN
from mpips.errors import CheckpointError

pytestmark = pytest.mark.mpi(min_size=6)
WORLD = MPI.COMM_WORLD
TABLES = {
    "plain": {"optimizer": optim.Adam(0.1)},
    "bounded": {"optimizer": optim.Adagrad(0.1), "max_rows": 2500},
    "expiring": {"optimizer": optim.FTRL(0.1), "expire_after": 12, "admit_after": 2},
    "half": {"optimizer": optim.RowAdagrad(0.1), "storage": "float16", "expire_after": 30},
}


def train(first, last, saves=False, tables=TABLES):
    """Return a job that takes the steps from ``first`` to ``last``, if it has not yet."""

    def work(ps):
        settings = {"init": mpips.initializers.Normal(1), "consistency": mpips.BSP()}
        made = [ps.table(name, 3, **TABLES[name], **settings) for name in tables]
        while (step := first + ps.step) < last:
            random = np.random.default_rng(step)
            keys = random.integers(0, 4000, 100 if step > 1 else 4000)
            if ps.rank == 0:
                ps.name_keys([f"key {key}" for key in keys], keys=keys)
                for table in made:
                    table.push(keys, 0.1 * table.pull(keys) + random.normal(size=(len(keys), 3)))
                    table.delete(random.integers(0, 4000, 20))
            ps.clock()
            if saves and step:
                ps.checkpoint()

    return work


def records(path):
    """Return all that a checkpoint has of each table's rows, by key."""
    snapshot, found = Snapshot.open(mpips.load(path).path), {}
    for name, spec in snapshot.manifest.tables.items():
        chunks = [[data.copy() for data in chunk] for chunk in snapshot.rows(spec, spec.axis)]
        keys, *others = map(np.concatenate, zip(*chunks, strict=True))
        found[name] = [data[keys.argsort()] for data in (keys, *others)]
        if spec.aged:
            found[name][-1] >>= 24  # the step of each stamp
    return found


def on_first(action):
    WORLD.Barrier()
    if WORLD.rank == 0:
        action()
    WORLD.Barrier()


def test_a_chain_reads_and_restores_as_whole_saves_do(mpi_tmp_path):
    whole, chain, cut = (mpi_tmp_path / name for name in ("whole", "chain", "cut"))
    mpips.run(train(0, 8), servers=2, checkpoint_dir=whole)
    mpips.run(train(0, 8, saves=True), servers=2, checkpoint_dir=chain, incremental=True)
    final, last = list_steps(chain)[:2]
    with h5py.File(final / "checkpoint.h5") as file:
        assert len(file["tables/plain/values"]) == len(mpips.load(whole)["plain"])
    manifest = Snapshot.open(last).manifest
    assert manifest.format_version == 2 and len(manifest.earlier_shards) > 3
    assert all("stored" in shard["tables"]["bounded"] for shard in manifest.shards)
    assert sum(shard["tables"]["bounded"]["losses"][0] for shard in manifest.shards) > 0
    np.testing.assert_equal(records(last), records(whole))

    expected, actual, keys = mpips.load(whole), mpips.load(last), np.arange(4100)
    assert actual.names(keys) == expected.names(keys) and "key 5" in actual.names(keys)
    for name, table in actual.items():
        stored = np.sort(np.concatenate([k for i in range(3) for k, _ in table.scan((i, 3))]))
        assert_array_equal(stored, keys[expected[name].contains(keys)])
        assert_array_equal(table.pull(keys), expected[name].pull(keys))
        assert len(table) == len(stored) and table.contains(table.sample(500)).all()

    ignored = shutil.ignore_patterns(final.name, "latest")
    on_first(lambda: shutil.copytree(chain, cut, ignore=ignored))
    for folder in cut, whole:
        mpips.run(train(0, 8), servers=3, checkpoint_dir=folder)
    restored, straight = records(cut), records(whole)
    np.testing.assert_equal(restored, straight)
    assert mpips.load(cut).names(keys) == mpips.load(whole).names(keys)


def test_a_chain_is_bounded_and_keeps_what_it_needs(mpi_tmp_path):
    def work(ps):
        table, lengths = ps.table("t", 8), []
        table.put(np.arange(20_000), np.ones((20_000, 8)))
        for step in range(LONGEST_CHAIN + 4):
            table.push([step], np.ones((1, 8)))
            ps.clock()
            ps.checkpoint("kept" if step == 1 else None)
            newest = Snapshot.open(list_steps(mpi_tmp_path)[0])
            newest.verify()
            lengths.append((len(newest.manifest.earlier_shards), len(list_steps(mpi_tmp_path))))
        return lengths

    found = mpips.run(
        work, servers=2, checkpoint_dir=mpi_tmp_path, keep_checkpoints=1, incremental=True
    )
    assert found in (
        None,
        [(0, 1), *((n, n + 1) for n in range(LONGEST_CHAIN + 1)), (0, 2), (1, 3)],
    )


def state_of(folder):
    """All but the ctime, which the hard links of a job that holds the files move."""
    fields = operator.attrgetter("st_ino", "st_mode", "st_nlink", "st_mtime_ns")
    paths = [folder, *folder.rglob("*")]
    return {path: (fields(path.stat()), path.is_file() and path.read_bytes()) for path in paths}


def test_a_run_continued_is_bit_equal_to_one_never_stopped(mpi_tmp_path):
    whole, days = mpi_tmp_path / "whole", [mpi_tmp_path / f"day-{day}" for day in range(3)]
    tables = ["plain", "expiring", "half"]
    mpips.run(train(0, 36, tables=tables), servers=2, seed=3, checkpoint_dir=whole)
    mpips.run(train(0, 12, tables=tables), servers=2, seed=3, checkpoint_dir=days[0])
    before = state_of(days[0])
    mpips.run(
        train(12, 24, tables=tables), servers=3, checkpoint_dir=days[1], continue_from=days[0]
    )
    WORLD.Barrier()  # the scheduler has let go of the files
    assert before == state_of(days[0])
    for last in 30, 36:  # the second time it resumes
        job = train(24, last, tables=tables)
        mpips.run(job, servers=1, checkpoint_dir=days[2], continue_from=days[1])
    np.testing.assert_equal(records(days[2]), records(whole))
    assert mpips.load(days[2]).names(np.arange(4000)) == mpips.load(whole).names(np.arange(4000))

    for folder, message in (days[0], "only read"), (whole, "continues no other"):
        with pytest.raises(CheckpointError, match=message):
            mpips.run(job, checkpoint_dir=folder, continue_from=days[0])


@pytest.mark.parametrize("version", [1, 2])
def test_every_format_version_can_be_continued_with_a_bound(version):
    folder = FIXTURES / f"format-{version}"
    old = mpips.load(folder)["weights"]
    spec = old._spec

    def work(ps):
        settings = {"optimizer": spec.optimizer, "storage": spec.storage, "max_rows": 4}
        table = ps.table("weights", spec.dim, spec.dtype, key_range=spec.key_range, **settings)
        assert ps.step == 0 and not ps.restored and len(ps.continued) > 0
        assert len(table) == 4 < len(old)
        for keys, values in table.scan():
            assert_array_equal(values, old.pull(keys))

    mpips.run(work, servers=1, continue_from=folder)


def test_names_go_with_their_rows(mpi_tmp_path):
    def work(ps):
        table = ps.table("t", max_rows=200)
        for step in [*range(12), 0]:
            keys = ps.name_keys([f"{step}/{number}" for number in range(100)])
            table.put(keys, np.ones(100))
            ps.checkpoint()
            saved = mpips.load(mpi_tmp_path)
            assert saved.names(keys[:1]) == [f"{step}/0"]
            files = Snapshot.open(saved.path).manifest.names
            assert sum(file["datasets"]["stored"]["shape"][0] for file in files) <= 200

    mpips.run(work, servers=1, checkpoint_dir=mpi_tmp_path)


def test_names_without_a_row_are_not_handed_on_from_one_best_epoch_to_the_next(mpi_tmp_path):
    def work(ps):
        table, rows = ps.table("t", max_rows=50), mpi_tmp_path / "rows.svm"
        ps.dataset("rows", rows)
        day = ps.state["day"] = ps.continued[0]["day"] + 1 if ps.continued else 0
        table.put(ps.name_keys([f"{day}/{number}" for number in range(100)]), np.ones(100))
        ps.checkpoint("best")

    on_first(lambda: (mpi_tmp_path / "rows.svm").write_text("1 1:1\n"))
    best = None
    for day in range(3):
        mpips.run(work, servers=1, checkpoint_dir=mpi_tmp_path / str(day), continue_from=best)
        best = mpi_tmp_path / str(day) / "tags" / "best"
    files = Snapshot.open(best).manifest.names
    assert sum(file["datasets"]["stored"]["shape"][0] for file in files) == 100


@pytest.mark.parametrize("later", [optim.FTRL(0.02, l1=1), optim.FTRL(0.5, beta=3, l1=1)])
def test_another_rate_leaves_the_weights_of_ftrl_where_they_were(mpi_tmp_path, later):
    keys = np.arange(100)

    def first(ps):
        table = ps.table("t", 2, optimizer=optim.FTRL(0.1, l1=1))
        table.push(keys, np.random.default_rng(ps.rank).normal(size=(100, 2)))

    def second(ps):
        table = ps.table("t", 2, optimizer=later)
        table.push(keys, np.zeros((100, 2)))
        return table.pull(keys)

    mpips.run(first, servers=1, checkpoint_dir=mpi_tmp_path)
    before = mpips.load(mpi_tmp_path)["t"].pull(keys)
    assert 0 < np.count_nonzero(before) < before.size
    if (after := mpips.run(second, servers=2, continue_from=mpi_tmp_path)) is not None:
        np.testing.assert_allclose(after, before, atol=1e-6)


def test_rows_that_a_shorter_life_ends_are_not_saved_again(mpi_tmp_path):
    def first(ps):
        table = ps.table("t", expire_after=100, consistency=mpips.BSP())
        for step in range(10):
            table.put([step], [1])
            ps.clock()

    def second(ps):
        assert len(ps.table("t", expire_after=3, consistency=mpips.BSP())) == 3

    old, new = mpi_tmp_path / "old", mpi_tmp_path / "new"
    mpips.run(first, servers=1, checkpoint_dir=old)
    mpips.run(second, servers=1, checkpoint_dir=new, continue_from=old)
    assert len(mpips.load(new)["t"]) == 3


def test_a_run_killed_after_its_best_epoch_has_not_finished(mpi_tmp_path):
    def work(ps):
        ps.checkpoint("best")
        assert not has_finished(Snapshot.open(mpips.load(mpi_tmp_path, "best").path))
        ps.clock()

    mpips.run(work, servers=1, checkpoint_dir=mpi_tmp_path)
    assert has_finished(Snapshot.open(mpips.load(mpi_tmp_path, "best").path))


@pytest.mark.parametrize("saves", [True, False])
def test_the_old_run_may_drop_its_checkpoint_before_a_table_is_declared(saves, mpi_tmp_path):
    old, keys = mpi_tmp_path / "old", np.arange(50)

    def first_day(ps):
        ps.table("t").put(keys, keys)
        ps.state["day"] = 1

    def second_day(ps):
        if ps.rank == 0:
            shutil.rmtree(list_steps(old)[0])
        ps.barrier()
        return (ps.table("t").pull(keys)[:, 0] == keys).all() and ps.continued[-1] == {"day": 1}

    mpips.run(first_day, checkpoint_dir=old)
    new = mpi_tmp_path / "new" if saves else None
    assert mpips.run(second_day, servers="colocated", checkpoint_dir=new, continue_from=old)
