"""mpips replaces and removes only what it has made."""

import errno
import os
import shutil
from contextlib import closing
from pathlib import Path

import h5py
import numpy as np
import pytest
from launcher import FIXTURES
from saved_models import save, save_once

from mpips._checkpoint import Folder, load
from mpips._files import RunFiles, is_run_file, output_file, write_new
from mpips.errors import CheckpointError, InputError

NAMES = ["latest", "resume", "summary.json", "metrics.jsonl", "plot.png", ".lock", ".flock"]
CONTENTS = [b"my notes\n", b'{"epoch": 1, "seconds": 2}\n', b"\xff\xfe", b"[" * 100_000]


def contents_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def steps(folder):
    return sorted(path.name for path in folder.glob("step-*"))


@pytest.mark.parametrize("name", NAMES)
def test_a_users_file_with_one_of_our_names_is_refused(name, tmp_path):
    files, path = RunFiles(tmp_path), tmp_path / name
    for content in CONTENTS:
        path.write_bytes(content)
        for change in files.remove, lambda name: files.append(name, b"x"), files.require_free:
            with pytest.raises(CheckpointError, match=f"{name} was not made by mpips"):
                change(name)
        assert path.read_bytes() == content
    path.unlink()
    (tmp_path / "mine").mkdir()
    for make in path.mkdir, lambda: path.symlink_to("mine"), lambda: os.mkfifo(path):
        make()
        assert not is_run_file(path)
        path.rename(tmp_path / os.urandom(4).hex())


@pytest.mark.parametrize("name", ["latest", "resume", ".lock"])
def test_a_job_refuses_the_folder_before_it_writes(name, tmp_path):
    (tmp_path / name).write_text("mine")
    with pytest.raises(CheckpointError, match="was not made by mpips"):
        Folder(tmp_path)
    assert contents_of(tmp_path) == {tmp_path / name: b"mine"}


def test_all_that_earlier_releases_left_in_a_run_is_known():
    runs = {path.parent for path in FIXTURES.rglob("latest")}
    ours = [run / name for run in runs for name in os.listdir(run) if name in NAMES]
    assert len(ours) > 8 and [path for path in ours if not is_run_file(path)] == []


def test_saving_and_pruning_leave_the_users_files_alone(tmp_path):
    theirs = ["step-5/checkpoint.h5", "step-00000002/model.bin", "tags/best", ".partial-results"]
    for name in [*theirs, "checkpoint.h5"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    before = contents_of(tmp_path)
    with closing(Folder(tmp_path, keep=1)) as folder:
        assert folder.resume() is None
        exported = save(folder, 1) / "model.npz"
        exported.write_text("exported")
        for clock, tag in (2, "best"), (3, None), (4, None):
            save(folder, clock, tag=tag)
    assert contents_of(tmp_path).items() > before.items() and exported.exists()
    assert (load(tmp_path).step, load(tmp_path, "best").step) == (4, 2)
    assert not (tmp_path / "step-00000003").exists()


@pytest.fixture
def run(tmp_path):
    with closing(Folder(tmp_path / "run", keep=3)) as folder:
        for clock, tag in (1, "first"), (2, None), (3, "best"), (4, "best"), (5, None):
            save(folder, clock, tag=tag)
    return folder.path


@pytest.mark.parametrize("links", ["dropped", "followed", "as text"])
def test_a_copy_without_links_works_the_same(links, run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy", symlinks=links != "followed")
    for link in [path for path in copy.rglob("*") if path.is_symlink()]:
        target = os.readlink(link)
        link.unlink()
        if links == "as text":
            link.write_text(target)
    assert [load(copy, tag).step for tag in (None, "first", "best")] == [5, 1, 4]
    assert (load(copy / "latest").step, load(copy / "tags" / "best").step) == (5, 4)
    with closing(Folder(copy, keep=1)) as folder:
        folder.resume()
        save(folder, 6)
    assert steps(copy) == ["step-00000001", "step-00000004", "step-00000006"]
    assert (copy / "tags" / "best").resolve().name == "step-00000004"


@pytest.mark.parametrize("linked", [True, False])
def test_a_damaged_best_is_not_passed_over_for_an_earlier_one(linked, run):
    os.truncate(run / "step-00000004" / "checkpoint.h5", 600)
    if not linked:
        shutil.rmtree(run / "tags")
    with pytest.raises(CheckpointError, match=r"step-00000004.* damaged"):
        load(run, "best")


def test_a_filesystem_without_links_will_do(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EPERM, "no links here")

    monkeypatch.setattr(os, "symlink", refuse)
    save_once(tmp_path, tag="best")
    assert load(tmp_path, "best").step == 1 and not os.path.lexists(tmp_path / "latest")


@pytest.mark.parametrize("unlisted", ["tags", "step-00000001"])
def test_a_listing_that_fails_deletes_nothing(unlisted, run, monkeypatch):
    def listdir(path, listdir=os.listdir):
        if os.path.basename(path) == unlisted and (run / "step-00000006").exists():
            raise OSError(errno.EIO, "Input/output error", path)
        return listdir(path)

    before = steps(run)
    with closing(Folder(run, keep=1)) as folder:
        monkeypatch.setattr(os, "listdir", listdir)
        save(folder, 6)
    assert steps(run) == [*before, "step-00000006"]


def test_a_loaded_model_outlives_its_checkpoint(run):
    model, expected = load(run), list(load(run).states)
    shutil.rmtree(run)
    assert list(model.states) == expected and expected[0]


def test_plain_h5py_reads_a_missing_shard_as_nan(run):
    step = run / "step-00000005"
    name = next(iter(load(run)))
    (step / "shard-00001.h5").unlink()
    with h5py.File(step / "checkpoint.h5") as file:
        keys, values = file[f"tables/{name}/keys"][:], file[f"tables/{name}/values"][:]
    missing = np.isnan(values).all(axis=1)
    assert 0 < missing.sum() < len(keys) and (keys[missing] == 2**64 - 1).all()


def test_a_named_output_replaces_anything_but_the_runs_data(run, tmp_path):
    data, other = tmp_path / "train.csv", tmp_path / "other.csv"
    for path in data, other:
        path.write_text("mine")
    (tmp_path / "link.csv").symlink_to(data)
    for path in (
        data,
        shutil.copy(data, run),
        tmp_path / "link.csv",
        run / "latest" / "shard-00000.h5",
    ):
        with pytest.raises(InputError, match="another file"), output_file(Path(path), [data]):
            pass
    with output_file(other, [data, "gone.csv"]) as partial:
        partial.write_text("new")
    assert (data.read_text(), other.read_text()) == ("mine", "new")


def test_a_file_that_the_user_did_not_name_replaces_nothing(tmp_path):
    for _ in range(2):
        write_new(tmp_path / "train.csv", b"made")
    with pytest.raises(InputError, match="exists already"):
        write_new(tmp_path / "train.csv", b"else")
    assert contents_of(tmp_path) == {tmp_path / "train.csv": b"made"}
