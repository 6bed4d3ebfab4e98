import errno
import fcntl
import os
import shutil
import sys
import uuid
from contextlib import closing
from pathlib import Path

import pytest
from launcher import Job
from saved_models import flip_values, save, save_once

from mpips._checkpoint import Folder, States, load, lock
from mpips._checkpoint.holding import hold
from mpips.errors import CheckpointError

DAMAGE = {
    "flipped": flip_values,
    "cut": lambda step: os.truncate(step / "shard-00002.h5", 1000),
    "missing shard": lambda step: (step / "shard-00001.h5").unlink(),
    "missing state": lambda step: (step / "worker-00000.h5").unlink(),
    "empty manifest": lambda step: os.truncate(step / "checkpoint.h5", 0),
    "deleted": shutil.rmtree,
}


@pytest.fixture
def folder(tmp_path):
    with closing(Folder(tmp_path)) as folder:
        yield folder


@pytest.fixture
def quick_lock(monkeypatch):
    monkeypatch.setattr(lock, "BEAT_SECONDS", 0.01)
    monkeypatch.setattr(lock, "EXIT_SECONDS", 0)


def without_file_locks(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr(fcntl, "flock", refuse)


def steps(folder):
    return sorted(path.name for path in folder.path.glob("step-*"))


def test_the_newest_and_the_tagged_are_kept(folder):
    assert folder.resume() is None
    for clock, tag in (1, "best"), (2, None), (3, None), (4, None):
        save(folder, clock, tag=tag)
    assert steps(folder) == ["step-00000001", "step-00000003", "step-00000004"]
    assert (load(folder.path).step, load(folder.path, "best").step) == (4, 1)
    save(folder, 5, tag="best")
    assert steps(folder) == ["step-00000004", "step-00000005"]
    with pytest.raises(CheckpointError, match="its tags are best"):
        load(folder.path, "worst")
    with pytest.raises(CheckpointError, match="cannot name"):
        save(folder, 6, tag="../up")


def test_of_several_saves_at_one_clock_the_last_wins(folder):
    for turn in range(12):
        newest = save(folder, 7, servers=1, state={"turn": turn})
        assert load(folder.path).states[0] == {"turn": turn}
    assert folder.resume().path == (folder.path / "latest").resolve() == newest
    assert len(steps(folder)) == 2


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_checkpoint_neither_shadows_nor_evicts_whole_ones(damage, folder, caplog):
    save(folder, 10)
    damage(save(folder, 20))
    assert folder.resume().manifest.clock == 10
    assert "step-00000020" in caplog.text and "falling back" in caplog.text
    save(folder, 15)
    assert steps(folder) == ["step-00000010", "step-00000015"]
    assert load(folder.path).step == 15


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_with_no_whole_checkpoint_there_is_no_fresh_start(damage, folder):
    damage(save(folder, 10))
    for _ in range(2):
        with pytest.raises(CheckpointError, match=r"no checkpoint in .* is whole"):
            folder.resume()


def test_a_kill_between_the_rename_and_the_links_is_mended(folder):
    old, new = save(folder, 1, tag="best"), save(folder, 2, tag="best")
    for link in folder.path / "latest", folder.path / "tags" / "best":
        link.unlink()
        link.symlink_to(old)
    assert folder.resume().path == new
    assert (folder.path / "latest").resolve() == load(folder.path, "best").path == new


def test_a_copy_that_followed_the_links_goes_on(tmp_path):
    save_once(tmp_path / "run", tag="best")
    with closing(Folder(shutil.copytree(tmp_path / "run", tmp_path / "copy"))) as folder:
        assert folder.resume().manifest.clock == 1
        save(folder, 2, tag="best")
        assert load(folder.path, "best").step == 2


def test_restored_states_outlive_their_checkpoint(folder):
    first = save(folder, 1)
    saved = folder.resume()
    records = saved.manifest.states
    states = States(hold(saved, filter(None, records), folder.begin()).folder, records)
    save(folder, 2)
    save(folder, 3)
    assert not first.exists()
    assert states == [{"clock": 1}, {}]


@pytest.mark.parametrize("file_locks", [True, False])
def test_a_second_live_job_is_refused(file_locks, quick_lock, monkeypatch, tmp_path):
    if not file_locks:
        without_file_locks(monkeypatch)
    with closing(Folder(tmp_path)) as first:
        staging = first.begin()
        with pytest.raises(CheckpointError, match=f"in use .*process {os.getpid()} "):
            Folder(tmp_path)
        assert staging.exists()
    Folder(tmp_path).close()


@pytest.mark.parametrize("file_locks", [True, False])
def test_a_killed_jobs_lock_is_no_obstacle(file_locks, monkeypatch, tmp_path):
    program = f"""
import time
from mpips._checkpoint import Folder
folder = Folder({str(tmp_path)!r})
print(folder.begin(), flush=True)
time.sleep(60)
"""
    with Job([sys.executable, "-c", program]) as job:
        job.wait_until(lambda: job.stdout)
    if not file_locks:
        without_file_locks(monkeypatch)
        monkeypatch.setattr(lock, "SILENCE_SECONDS", 0.1)
    save_once(tmp_path)
    assert load(tmp_path).step == 1
    assert not list(tmp_path.glob(".partial-*"))


def on_another_node(monkeypatch, tmp_path):
    (tmp_path / "boot_id").write_text(uuid.uuid4().hex)
    monkeypatch.setattr(lock, "_BOOT_ID", tmp_path / "boot_id")


def as_on_smb(monkeypatch):
    """As flock(2) has it: a locked file cannot be read or written by another descriptor."""
    flock, open_path, locked = fcntl.flock, Path.open, []

    def mandatory_flock(file, operation):
        try:
            flock(file, operation)
        except BlockingIOError:
            raise PermissionError(errno.EACCES, "locked") from None
        locked.append(file)

    def checked_open(path, mode="r", *arguments, **options):
        # Files are opened for appending only to be locked.
        if mode != "ab" and any(not file.closed and file.name == str(path) for file in locked):
            raise PermissionError(errno.EACCES, "locked")
        return open_path(path, mode, *arguments, **options)

    monkeypatch.setattr(fcntl, "flock", mandatory_flock)
    monkeypatch.setattr(Path, "open", checked_open)


@pytest.mark.parametrize("smb", [False, True])
def test_a_lock_held_from_another_node_lasts_as_long_as_its_beats(
    smb, quick_lock, monkeypatch, tmp_path
):
    if smb:
        as_on_smb(monkeypatch)
    run = tmp_path / "run"
    with closing(Folder(run)) as first:
        save(first, 1)
        on_another_node(monkeypatch, tmp_path)
        with pytest.raises(CheckpointError, match=f"in use .*process {os.getpid()} "):
            Folder(run)
        first._lock._released.set()  # its node dies, and the file server keeps its lock
        first._lock._heart.join()
        monkeypatch.setattr(lock, "SILENCE_SECONDS", 0.05)
        with closing(Folder(run)) as second:
            save(second, 2)
            with pytest.raises(CheckpointError, match="in use"):
                Folder(run)
        monkeypatch.setattr(lock.FolderLock, "_await_silence", None)  # later jobs do not wait
        Folder(run).close()
    assert load(run).step == 2


def test_a_suspended_job_on_this_node_keeps_its_lock(quick_lock, monkeypatch, tmp_path):
    monkeypatch.setattr(lock, "BEAT_SECONDS", 60)
    with closing(Folder(tmp_path)), pytest.raises(CheckpointError, match="in use"):
        Folder(tmp_path)


def test_a_job_that_lost_its_lock_saves_nothing(monkeypatch, tmp_path):
    without_file_locks(monkeypatch)
    monkeypatch.setattr(lock, "BEAT_SECONDS", 60)  # as if suspended
    monkeypatch.setattr(lock, "SILENCE_SECONDS", 0)
    with closing(Folder(tmp_path)) as suspended:
        with closing(Folder(tmp_path)) as successor:
            with pytest.raises(CheckpointError, match="in use"):
                save(suspended, 1)
            save(successor, 2)
        with pytest.raises(CheckpointError, match="while this one was suspended"):
            save(suspended, 1)
        assert steps(successor) == ["step-00000002"]
