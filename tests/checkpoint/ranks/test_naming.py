"""Names of keys, from any worker to a loaded checkpoint, across stops and failed saves."""

import shutil

import pytest
from mpi4py import MPI

import mpips
from mpips.data import hash_strings
from mpips.errors import CheckpointError

pytestmark = pytest.mark.mpi(min_size=4)


def test_a_name_given_once_survives_a_stop_and_other_ranks(mpi_tmp_path):
    def first(ps):
        keys = ps.name_keys([f"worker {ps.rank}", "shared", "pushed later", "never pushed"])
        ps.table("t").push(keys[:2], [1, 1])
        while True:
            ps.clock()

    def second(ps):
        ps.table("t").push(hash_strings(["pushed later"]), [1])
        ps.table("ids").push(ps.name_keys(["seven"], keys=[7]), [1])

    words = ["worker 0", "worker 2", "shared", "pushed later", "never pushed"]
    with pytest.raises(mpips.Preempted):
        mpips.run(first, servers=1, checkpoint_dir=mpi_tmp_path, time_limit=0.1)
    stopped = mpips.load(mpi_tmp_path)
    mpips.run(second, servers="colocated", checkpoint_dir=mpi_tmp_path)
    ended = mpips.load(mpi_tmp_path)
    assert stopped.names(hash_strings(words)) == [*words[:3], None, None]
    assert ended.names(hash_strings(words)) == [*words[:4], None]
    assert ended.names([7]) == ["seven"]


def test_names_outlive_a_failed_save_and_a_deleted_checkpoint(mpi_tmp_path):
    def work(ps):
        table = ps.table("t")
        table.push(ps.name_keys(["saved"]), [1])
        ps.checkpoint()
        table.push(ps.name_keys([f"worker {ps.rank}"]), [1])
        if ps.rank == 0:
            shutil.rmtree((mpi_tmp_path / "latest").resolve())
            ps.state["unsaveable"] = object()
        with pytest.raises(CheckpointError, match="unsaveable"):
            ps.checkpoint()
        ps.state.clear()

    mpips.run(work, servers=2, checkpoint_dir=mpi_tmp_path, keep_checkpoints=1)
    MPI.COMM_WORLD.Barrier()
    words = ["saved", "worker 0", "worker 1"]
    assert mpips.load(mpi_tmp_path).names(hash_strings(words)) == words
    assert not list(mpi_tmp_path.glob(".partial-*"))


def test_names_follow_their_rows_whether_they_are_merged_or_copied(mpi_tmp_path):
    words = [f"word {number}" for number in range(40)]
    keys = hash_strings(words)

    def work(ps):
        table = ps.table("t")
        ps.name_keys(words[:30])
        for tag, pushed in {"first": keys[:10], "same": keys[:10], "more": keys[:20]}.items():
            table.push(pushed, [1] * len(pushed))
            ps.checkpoint(tag)
        table.push(keys[30:], [1] * 10)
        ps.checkpoint("unnamed")
        ps.name_keys(words[30:])
        ps.checkpoint("named")

    mpips.run(work, servers=2, checkpoint_dir=mpi_tmp_path)
    MPI.COMM_WORLD.Barrier()
    all_named = words[:20] + words[30:]
    expected = {"first": words[:10], "same": words[:10], "more": words[:20], "unnamed": words[:20]}
    for tag, named in (expected | {"named": all_named, None: all_named}).items():
        saved = mpips.load(mpi_tmp_path, tag)
        saved._verify()
        assert list(filter(None, saved.names(keys))) == named
    # The names that never got a row are dropped at the end.
    assert sum(it["datasets"]["stored"]["shape"][0] for it in saved._manifest.names) == 30
