"""Names from a worker's calls to a loaded checkpoint, without a job."""

import dataclasses

import numpy as np
import pyarrow as pa
import pytest
from launcher import FIXTURES
from saved_models import KEYS, TABLE, flip, name_files, save_once

import mpips
from mpips._checkpoint import Snapshot
from mpips._checkpoint.name_merging import merge
from mpips._checkpoint.strings import Strings
from mpips._files import WriteError
from mpips._kernels.store.names import RecentKeys
from mpips._worker.naming import Naming
from mpips.data import hash_strings
from mpips.errors import CheckpointError
from mpips.keys import KeyRange

WORDS = ["a", "", "Tromsø", "a", "東京", "x\0y"]


@pytest.fixture
def small_buffers(monkeypatch):
    monkeypatch.setattr("mpips._checkpoint.names.FILE_BYTES", 20_000)
    monkeypatch.setattr("mpips._worker.naming._RECENT_SLOTS", 64)
    monkeypatch.setattr("mpips._worker.naming._FEWEST_FILES_MERGED", 4)


def test_recent_keys_gives_the_first_place_of_each_new_key():
    keys = np.random.default_rng(0).integers(0, 3000, 10_000).astype(np.uint64)
    recent = RecentKeys(1 << 13)
    places = [recent.add(keys[:4000]), 4000 + recent.add(keys[4000:])]
    assert 0 in keys
    assert np.concatenate(places).tolist() == sorted(np.unique(keys, return_index=True)[1])


def test_full_recent_keys_repeats_keys_and_misses_none():
    keys = np.random.default_rng(0).integers(0, 300, 10_000).astype(np.uint64)
    new = keys[RecentKeys(16).add(keys)]
    assert set(new) == set(keys) and 300 < len(new) < len(keys)


def test_strings_are_taken_as_numpy_takes_them():
    indices = np.random.default_rng(0).integers(0, 2 * len(WORDS), 100)
    strings = Strings.join([Strings.of(WORDS), Strings.of([]), Strings.of(WORDS)])
    assert strings.take(indices).to_list() == np.array(WORDS * 2, object)[indices].tolist()
    for outside in -1, len(strings):
        with pytest.raises(IndexError):
            strings.take(np.array([0, outside]))


@pytest.mark.parametrize(
    "container",
    [
        list,
        iter,
        lambda words: [word.encode() for word in words],
        lambda words: np.array(words).reshape(2, 3),
        lambda words: pa.array(["cut", *words])[1:],
        lambda words: pa.chunked_array([words[:2], [], words[2:]], pa.large_string()),
        lambda words: pa.array(words).dictionary_encode(),
    ],
)
def test_strings_come_back_from_any_container(container, tmp_path):
    naming, strings = Naming(tmp_path, 0), container(WORDS)
    given = hash_strings(WORDS) if type(strings).__module__.startswith("pyarrow") else None
    keys = naming.name_keys(strings, given)
    assert keys.ravel().tolist() == hash_strings(WORDS).tolist()
    save_once(tmp_path / "run", keys=np.unique(keys), names=naming.hand_over())
    names = mpips.load(tmp_path / "run").names(keys)
    assert names == (strings.tolist() if isinstance(strings, np.ndarray) else WORDS)


def test_a_function_is_asked_only_for_new_keys(tmp_path):
    naming, asked = Naming(tmp_path, 0), []

    def spell(indices):
        asked.append(indices.tolist())
        return ["name"] * len(indices)

    with pytest.raises(ValueError, match="1 names for 2 keys"):
        naming.name_keys(lambda indices: ["one"], [7, 8])
    for keys in [7, 8, 7], [8, 7], [8, 9, 9]:
        naming.name_keys(spell, keys)
    Naming(None, 0).name_keys(spell, [10])
    assert asked == [[0, 1], [1]]


@pytest.mark.parametrize("strings", ["ab", ["a", None], pa.array(["a", None]), pa.array([1, 2])])
def test_only_text_is_a_name(strings, tmp_path):
    with pytest.raises(TypeError, match="str"):
        Naming(tmp_path, 0).name_keys(strings, [1, 2])


@pytest.mark.parametrize("key_range", [None, KeyRange(0, 4000)], ids=["mixed", "ranged"])
def test_names_survive_spills_merges_and_other_server_counts(key_range, small_buffers, tmp_path):
    run, random = tmp_path / "run", np.random.default_rng(0)
    tables = [dataclasses.replace(TABLE, key_range=key_range)]
    everything, named, kept = np.arange(4000, dtype=np.uint64), set(), []
    for clock, servers in enumerate([3, 1, 4]):
        files = []
        for worker in range(2):
            naming = Naming(tmp_path, 2 * clock + worker)
            for keys in random.integers(0, 4000, (5, 200)):
                naming.name_keys([f"word {key}" for key in keys], keys)
                named.update(keys.tolist())
            files += naming.hand_over()
        stored = random.choice(everything, 2000, replace=False)
        options = {"tables": tables, "keys": stored, "keep_waiting": clock < 2}
        step = save_once(run, clock=clock, servers=servers, names=[*kept, *files], **options)
        kept = Snapshot.open(step).name_files()
        visible = named & set(stored.tolist())
        expected = [f"word {key}" if key in visible else None for key in range(4000)]
        assert mpips.load(run).names(everything) == expected
        assert sum(len(piece.mixed) for piece in merge(kept)) == len(
            named if clock < 2 else visible
        )


def test_scratch_files_do_not_grow_with_the_epochs(small_buffers, tmp_path):
    naming, words = Naming(tmp_path, 0), [f"word {index}" for index in range(1000)]
    for _ in range(30):
        keys = naming.name_keys(words)
    files = naming.hand_over()
    assert len(files) == len(list(tmp_path.iterdir())) < 10
    save_once(tmp_path / "run", keys=keys, names=files)
    assert mpips.load(tmp_path / "run").names(keys) == words


def test_names_outlive_a_failed_write_and_the_later_one_wins(tmp_path):
    naming = Naming(tmp_path / "absent", 0)
    naming.name_keys(["new"], [1])
    with pytest.raises(WriteError):
        naming.hand_over()
    (tmp_path / "absent").mkdir()
    older = name_files(tmp_path / "older", {1: "old", 2: "kept"})
    save_once(tmp_path / "run", names=[*older, *naming.hand_over()])
    model = mpips.load(tmp_path / "run")
    assert (model.names([1, 2, 3]), model.names([])) == (["new", "kept", None], [])


def test_a_checkpoint_from_before_names_has_none():
    model = mpips.load(FIXTURES / "format-1")
    assert model.names(KEYS[:2]) == [None, None]


def test_a_damaged_name_is_never_returned(tmp_path):
    step = save_once(tmp_path / "run", names=name_files(tmp_path / "scratch", {1: "one"}))
    (record,) = Snapshot.open(step).manifest.names
    flip(step / record["file"], record["datasets"]["text"]["offset"])
    for read in Snapshot.open(step).verify, lambda: mpips.load(step).names([1]):
        with pytest.raises(CheckpointError, match=r"names-.* is damaged"):
            read()
