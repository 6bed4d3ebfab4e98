import dataclasses
import os
import resource

import h5py
import numpy as np
import pytest
from saved_models import ARRAY, DENSE, DENSE_STATE, KEYS, TABLE, flip, rows_of, save_once

from mpips._checkpoint import ArrayPart, DamagedError, Snapshot, TablePart, load, write_shard
from mpips._checkpoint.files import FileReader, create_file
from mpips.errors import CheckpointError
from mpips.keys import KeyRange


def restored_keys(snapshot, spec, servers):
    found = []
    for server in range(servers):
        wanted = spec.axis.even_divide(servers, server)
        for keys, values, state in snapshot.rows(spec, wanted, chunk_bytes=100):
            assert all(position in wanted for position in spec.positions(keys))
            np.testing.assert_equal((values, state), rows_of(spec, keys))
            found += keys.tolist()
    return sorted(found)


@pytest.mark.parametrize("keys", [KEYS, KEYS[:1], KEYS[:0]], ids=len)
@pytest.mark.parametrize("saved_on", [1, 4, 17])
def test_any_number_of_servers_reads_what_any_other_wrote(keys, saved_on, tmp_path):
    snapshot = Snapshot.open(save_once(tmp_path, servers=saved_on, keys=keys))
    snapshot.verify()
    assert snapshot.manifest.tables == {"weights": TABLE}
    for servers in 1, 3, 4, 20:
        assert restored_keys(snapshot, TABLE, servers) == keys.tolist()
    for begin, end in (0, 15), (2, 9), (14, 15):
        values, state = np.empty(end - begin), np.empty((2, end - begin))
        assert snapshot.read_array("layer", begin, values, state) == 9
        np.testing.assert_equal((values, state), (DENSE[begin:end], DENSE_STATE[:, begin:end]))


def test_the_key_range_may_change_but_never_drops_a_row(tmp_path):
    snapshot = Snapshot.open(save_once(tmp_path, keys=KEYS[:50]))
    wide, narrow = (dataclasses.replace(TABLE, key_range=KeyRange(0, end)) for end in (50, 49))
    assert restored_keys(snapshot, wide, 4) == list(range(50))
    with pytest.raises(CheckpointError, match="key 49, which is outside"):
        restored_keys(snapshot, narrow, 4)


def test_the_rows_that_a_server_expects_are_near_those_it_gets_or_fewer(tmp_path):
    keys = np.arange(30_000, dtype=np.uint64)
    ranged = dataclasses.replace(TABLE, name="ranged", key_range=KeyRange(0, 100_000))
    snapshot = Snapshot.open(save_once(tmp_path, servers=4, tables=[TABLE, ranged], keys=keys))
    for server in range(3):
        wanted = TABLE.axis.even_divide(3, server)
        got = sum(len(chunk[0]) for chunk in snapshot.rows(TABLE, wanted))
        assert snapshot.expected_rows(TABLE, wanted) == pytest.approx(got, rel=0.03)
    assert snapshot.expected_rows(ranged, KeyRange(0, 26_000)) == 25_000
    assert snapshot.expected_rows(ranged, KeyRange(30_000, 100_000)) == 0
    moved = dataclasses.replace(ranged, key_range=KeyRange(0, 50_000))
    assert snapshot.expected_rows(moved, KeyRange(25_000, 50_000)) == 0


def test_only_overlapping_shards_are_opened(tmp_path):
    spec = dataclasses.replace(TABLE, key_range=KeyRange(0, 40), admit_after=2)
    step = save_once(tmp_path, servers=4, tables=[spec], keys=KEYS[:40])
    (step / "shard-00000.h5").unlink()
    snapshot, wanted = Snapshot.open(step), KeyRange(10, 25)
    assert sum(len(keys) for keys, _, _ in snapshot.rows(spec, wanted)) == 15
    np.testing.assert_equal(list(snapshot.sketches(spec, wanted)), list(np.eye(100)[1:3]))


def test_plain_h5py_reads_a_moved_checkpoint_with_any_names(tmp_path):
    names = {"w": "w", "a/b": "a%2Fb", "a%2Fb": "a%252Fb", ".": "%2E", "é.%b": "é.%25b", "..": ".."}
    save_once(tmp_path / "old", tables=[dataclasses.replace(TABLE, name=name) for name in names])
    moved = (tmp_path / "old").rename(tmp_path / "new")
    with h5py.File(moved / "latest" / "checkpoint.h5") as file:
        assert file.attrs["format_version"] == 2
        np.testing.assert_equal(file["arrays/layer/values"][:], DENSE)
        for name, group in names.items():
            keys, values = (file[f"tables/{group}/{field}"][:] for field in ("keys", "values"))
            assert sorted(keys) == list(KEYS)
            np.testing.assert_equal(values, rows_of(TABLE, keys)[0])
            np.testing.assert_equal(load(moved)[name].pull(keys), values)


def test_a_large_file_is_whole_though_it_leaves_the_page_cache(tmp_path, monkeypatch):
    advised, advise = [], os.posix_fadvise
    monkeypatch.setattr(os, "posix_fadvise", lambda *args: advised.append(advise(*args)))
    numbers = np.arange(9 << 20)
    with create_file(tmp_path / "large.h5", {"numbers": (numbers.dtype, numbers.shape)}) as writer:
        for piece in np.split(numbers, 36):
            writer.append("numbers", piece)
    assert len(advised) == 2
    FileReader(tmp_path, writer.record).verify()
    with h5py.File(tmp_path / "large.h5") as file:
        assert np.array_equal(file["numbers"], numbers)


@pytest.mark.parametrize("name", ["checkpoint.h5", "shard-00001.h5", "worker-00000.h5"])
def test_a_change_anywhere_in_any_file_is_found(name, tmp_path):
    step = save_once(tmp_path)
    size = (step / name).stat().st_size
    for offset in [0, size - 1, *np.random.default_rng(0).integers(size, size=60)]:
        flip(step / name, offset)
        with pytest.raises(DamagedError, match=name):
            Snapshot.open(step).verify()
        flip(step / name, offset)
    Snapshot.open(step).verify()


def test_a_later_format_is_not_taken_for_damage(tmp_path):
    step = save_once(tmp_path)
    with h5py.File(step / "checkpoint.h5", "r+") as file:
        file.attrs["format_version"] = 3
    with pytest.raises(CheckpointError, match=r"format version 3.*upgrade") as caught:
        Snapshot.open(step)
    assert not isinstance(caught.value, DamagedError)


@pytest.mark.parametrize("bad", [np.nan, -np.inf])
def test_values_that_are_not_finite_are_refused(bad, tmp_path):
    values, state = rows_of(TABLE, KEYS)
    values[-1, 1] = bad
    part = TablePart(TABLE, TABLE.axis, len(KEYS), [(KEYS, values, state)])
    with pytest.raises(CheckpointError, match=f"table 'weights' .* key {2**64 - 1}"):
        write_shard(tmp_path, 0, [part])
    dense = ArrayPart(ARRAY, 5, 7, np.array([0, bad]), np.zeros((2, 2)), 0)
    with pytest.raises(CheckpointError, match=r"array 'layer' .* index 6"):
        write_shard(tmp_path, 0, [], [dense])


@pytest.mark.parametrize("announced", [len(KEYS) - 1, len(KEYS) + 1])
def test_a_wrong_row_count_is_never_saved(announced, tmp_path):
    part = TablePart(TABLE, TABLE.axis, announced, [(KEYS, *rows_of(TABLE, KEYS))])
    with pytest.raises(RuntimeError, match="announced"):
        write_shard(tmp_path, 0, [part])


@pytest.mark.parametrize("room", [600, 20_000])
def test_running_out_of_room_keeps_the_earlier_checkpoint(room, tmp_path):
    save_once(tmp_path, clock=1)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(CheckpointError, match=r"cannot write .*shard-00000.* free some space"):
            save_once(tmp_path, clock=2, keys=np.arange(5000, dtype=np.uint64))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert load(tmp_path).step == 1
    assert not list(tmp_path.glob(".partial-*"))
