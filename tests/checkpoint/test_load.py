import dataclasses
from contextlib import closing

import numpy as np
import pytest
from launcher import FIXTURES, run_python
from saved_models import DENSE, KEYS, TABLE, flip_values, rows_of, save, save_once

from mpips._checkpoint import Folder, Snapshot, load
from mpips._kernels.store.row_index import RowIndex
from mpips._store.table_spec import TableSpec
from mpips.errors import CheckpointError
from mpips.keys import KeyRange

VERSION_1 = FIXTURES / "format-1"
INITIAL = [0.2305932343006134, -0.6124769449234009]  # of key 1234, when that checkpoint was written


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return save_once(tmp_path_factory.mktemp("run")).parent


def test_a_checkpoint_of_format_version_1_opens():
    model = load(VERSION_1)
    snapshot = Snapshot.open(model.path)
    snapshot.verify()
    assert snapshot.manifest.tables == {"weights": TABLE}
    np.testing.assert_equal(model["weights"].pull(KEYS), rows_of(TABLE, KEYS)[0])
    np.testing.assert_allclose(model["weights"].pull(1234), INITIAL, rtol=1e-6)
    np.testing.assert_equal(model["layer"].pull(), DENSE.reshape(3, 5))
    np.testing.assert_equal(model.states[0], {"order": np.arange(3), 5: (2**100, b"x")})


def test_a_checkpoint_of_format_version_2_opens():
    model = load(VERSION_1.with_name("format-2"))
    snapshot = Snapshot.open(model.path)
    snapshot.verify()
    assert snapshot.manifest.earlier_shards and snapshot.manifest.tables["weights"].aged
    # The last save changed key 3, and deleted key 4.
    rows = model["weights"].pull(np.arange(10), default=-1)
    np.testing.assert_equal(rows.T, [[0, 1, 2, 30, -1, 5, 6, 7, 8, 9]] * 2)
    assert model.names([3, 4, 5]) == ["three", None, "five"]


def test_a_model_is_a_mapping(run):
    model = load(run)
    assert list(model) == ["weights", "layer"] and "layer" in model and "other" not in model
    assert (len(model["weights"]), model["weights"].dim) == (len(KEYS), 2)
    np.testing.assert_equal(np.asarray(model["layer"]), DENSE.reshape(3, 5))
    assert model["layer"][1, 2] == 7
    with pytest.raises(KeyError, match="weights"):
        model["other"]


def test_contains_and_sample_know_the_stored_keys(run):
    table = load(run)["weights"]
    assert table.contains([[3, -1], [999, 3]]).tolist() == [[True, True], [False, True]]
    assert set(table.sample(50 * len(KEYS), seed=1).tolist()) == set(KEYS.tolist())
    assert table.sample(0).shape == table.contains([]).shape == (0,)


def test_pull_behaves_like_a_live_tables(run):
    table = load(run)["weights"]
    keys = np.array([[3, -1], [999, 3]])
    expected = rows_of(TABLE, keys.reshape(-1).view(np.uint64))[0].reshape(2, 2, 2)
    expected[1, 0] = TABLE.initial_rows(np.array([999], np.uint64))
    np.testing.assert_array_equal(table.pull(keys), expected, strict=True)
    out = np.empty((2, 2, 2), np.float32)
    assert table.pull(keys, out, default=-5) is out
    assert out[1].tolist() == [[-5, -5], [3, 4]]
    assert table.pull([]).shape == (0, 2) and table.pull(3).tolist() == [3, 4]
    with pytest.raises(TypeError):
        table.pull([1.0])
    strided = np.empty((2, 2, 4), np.float32)[..., ::2]
    assert table.pull(keys, strided) is strided and (strided == expected).all()
    with pytest.raises(ValueError, match="out must be a float32"):
        table.pull([1], np.empty((1, 2)))


def test_an_empty_table_and_a_key_range(tmp_path):
    spec = TableSpec(name="counts", dtype="int64", key_range=KeyRange(5, 9))
    table = load(save_once(tmp_path, tables=[spec], keys=KEYS[:0]))["counts"]
    assert len(table) == 0 and not list(table.scan()) and table.pull([5]).tolist() == [[0]]
    with pytest.raises(ValueError, match="key 9 is outside"):
        table.pull([8, 9])
    with pytest.raises(ValueError, match=r"0\.5 in default"):
        table.pull([8], default=0.5)


@pytest.mark.parametrize("parts", [1, 2, 7, 100])
def test_the_shares_of_a_scan_hold_each_row_once(parts, run):
    table = load(run)["weights"]
    batches = [batch for i in range(parts) for batch in table.scan(part=(i, parts))]
    keys, values = map(np.concatenate, zip(*batches, strict=True))
    assert sorted(keys) == list(KEYS)
    np.testing.assert_equal(values, rows_of(TABLE, keys)[0])


def test_damage_is_an_error_and_never_zeros(tmp_path):
    step = save_once(tmp_path, tables=[TABLE, dataclasses.replace(TABLE, name="other")])
    flip_values(step)
    model = load(tmp_path)
    assert model["other"].pull(3).tolist() == [3, 4]
    for read in lambda table: table.pull(3), lambda table: next(table.scan()):
        with pytest.raises(CheckpointError, match=r"shard-00000\.h5 is damaged"):
            read(model["weights"])
    (step / "shard-00001.h5").unlink()
    with pytest.raises(CheckpointError, match=r"shard-00001\.h5 is missing"):
        load(tmp_path)


def test_a_model_stays_readable_while_a_job_replaces_it(tmp_path):
    with closing(Folder(tmp_path, keep=1)) as folder:
        first = save(folder, 1)
        model = load(tmp_path)
        save(folder, 2, keys=KEYS[:1])
    assert not first.exists()
    np.testing.assert_equal(model["weights"].pull(KEYS), rows_of(TABLE, KEYS)[0])


def test_a_folder_without_a_checkpoint_is_named(tmp_path):
    for path, cause in (tmp_path, "holds no checkpoint"), (tmp_path / "typo", "is not a folder"):
        with pytest.raises(CheckpointError, match=cause):
            load(path)


def test_loading_starts_no_mpi(run):
    program = f"""
import sys
from mpips._checkpoint import load
load({str(run)!r})["weights"].pull([1, 999])
print("mpi4py.MPI" in sys.modules)
"""
    assert run_python("-c", program).stdout == "False\n"


@pytest.mark.parametrize("count", [0, 1, 3, 767, 768, 5000])
def test_the_row_index_agrees_with_numpy(count):
    rng = np.random.default_rng(count)
    keys = np.arange(count, dtype=np.uint64) << np.uint64(40)
    rows = rng.integers(256, size=(count, 12), dtype=np.uint8)
    index = RowIndex(count, 12)
    for part in np.array_split(rng.permutation(count), 3):
        index.add(keys[part], rows[part])
    wanted = rng.integers(2 * count + 1, size=1000).astype(np.uint64)
    out, missing = np.zeros((1000, 12), np.uint8), np.empty(1000, np.uint8)
    index.gather(wanted << np.uint64(40), out, missing)
    np.testing.assert_equal(missing, wanted >= count)
    np.testing.assert_equal(out[missing == 0], rows[wanted[missing == 0]])
    with pytest.raises(ValueError, match="do not fit"):
        index.add(wanted[:1], out[:1])
