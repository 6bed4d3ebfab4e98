import csv
import dataclasses
import json
import resource
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
from click.testing import CliRunner
from launcher import run_mpips
from pyarrow import parquet
from saved_models import DENSE, KEYS, TABLE, flip_values, name_files, rows_of, save_once

import mpips
from mpips._checkpoint.export import Names, export
from mpips._cli import cli
from mpips.errors import InputError
from mpips.training import rankings


def command(*arguments):
    return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False).stdout


def test_inspect_describes_the_newest_and_lists_the_rest(tmp_path):
    save_once(tmp_path, clock=1, tag="best")
    save_once(tmp_path, clock=2)
    summary = json.loads(command("inspect", tmp_path, "--json", "--verify"))
    assert (summary["clock"], summary["servers"], summary["workers"]) == (2, 3, 2)
    assert summary["tables"]["weights"]["keys"] == len(KEYS)
    listed = [
        (entry["clock"], entry["tags"], entry["verified"]) for entry in summary["checkpoints"]
    ]
    assert listed == [(2, [], True), (1, ["best"], True)]
    assert "table weights: 52 keys, dim 2, float32, Adagrad(lr=0.1" in command("inspect", tmp_path)


def test_verify_finds_damage_in_an_older_checkpoint(tmp_path):
    flip_values(save_once(tmp_path, clock=1), shard=2)
    save_once(tmp_path, clock=2)
    done = run_mpips("inspect", tmp_path, "--verify", status=2)
    assert "step-00000001  DAMAGED" in done.stdout
    assert "shard-00002.h5 is damaged" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize(("name", "opener"), [("a.h5", h5py.File), ("a.NPZ", np.load)])
@pytest.mark.parametrize("keys", [KEYS, KEYS[:0]], ids=len)
def test_a_binary_export_stands_alone(name, opener, keys, tmp_path):
    save_once(tmp_path / "run", keys=keys)
    command("export", tmp_path / "run", tmp_path / name)
    (tmp_path / "run").rename(tmp_path / "gone")
    with opener(tmp_path / name) as file:
        exported = file["tables/weights/keys"][:]
        assert sorted(exported) == list(keys)
        np.testing.assert_equal(file["tables/weights/values"][:], rows_of(TABLE, exported)[0])
        np.testing.assert_equal(file["arrays/layer/values"][:], DENSE.reshape(3, 5))
        assert "tables/weights/state" not in file


def test_a_text_export_has_exact_keys_and_harmless_names(tmp_path):
    save_once(tmp_path, tables=[TABLE, dataclasses.replace(TABLE, name='="a"')])
    command("export", tmp_path, tmp_path / "a.tsv", "--table", '="a"', "--table", "layer")
    header, *rows = (line.split("\t") for line in (tmp_path / "a.tsv").read_text().splitlines())
    assert header == ["table", "key", "value0", "value1"]
    expected = {
        **{("%3D%22a%22", k): list(v) for k, v in zip(KEYS, rows_of(TABLE, KEYS)[0], strict=True)},
        **{("layer", index): [value] for index, value in enumerate(DENSE)},
    }
    assert {(name, int(key)): list(map(float, rest)) for name, key, *rest in rows} == expected


NAMES = {0: "city=Tromsø", 1: "=1+1", 2: 'a,"b"\n\tc', 3: b"caf\xe9", 2**64 - 1: "last"}


@pytest.fixture
def named_run(tmp_path):
    save_once(tmp_path / "run", names=name_files(tmp_path / "scratch", NAMES))
    return tmp_path / "run"


def test_top_lists_the_longest_rows_by_name_and_no_name_steers_the_terminal(tmp_path):
    keys, names = np.arange(5, dtype=np.uint64), {4: "city=Tromsø", 2: "a\n\x1b[2J", 1: "weak"}
    save_once(tmp_path / "run", keys=keys, names=name_files(tmp_path / "scratch", names))
    title, *lines = command("inspect", tmp_path / "run", "--top", 3).splitlines()
    assert title == "longest rows in weights:"
    assert [line.split()[1] for line in lines] == ["city=Tromsø", "3", r"'a\n\x1b[2J'"]
    top = json.loads(command("inspect", tmp_path / "run", "--top", 2, "--json"))["top"]
    assert top["longest rows in weights"][1] == {"key": 3, "name": None, "value": 5}
    assert "names of 3 keys" in command("inspect", tmp_path / "run")


@pytest.mark.parametrize("count", [1, 7, 500])
def test_leaders_are_those_of_a_full_sort(count):
    random = np.random.default_rng(count)
    keys, values = random.permutation(300).astype(np.uint64), random.integers(-9, 10, (300, 4))
    values[:, 2] = 0
    batches = list(zip(np.array_split(keys, 6), np.array_split(values, 6), strict=True))
    leaders = rankings(SimpleNamespace(names=list), batches, list("abcd"), count)
    for column, found in zip(values.T, leaders, strict=True):
        order = np.lexsort((keys, -abs(column)))[: min(count, np.count_nonzero(column))]
        assert found.keys == keys[order].tolist()
        assert found.values == column[order].tolist()


def read_rows(path):
    if path.suffix == ".parquet":
        return parquet.read_table(path).to_pylist()
    with path.open(newline="") as file:
        return list(csv.DictReader(file, delimiter="," if path.suffix == ".csv" else "\t"))


@pytest.mark.parametrize("name", ["a.parquet", "a.csv", "a.tsv"])
def test_an_export_has_a_column_of_names(name, named_run, tmp_path):
    command("export", named_run, tmp_path / name, "--names")
    rows = read_rows(tmp_path / name)
    assert list(rows[0]) == ["table", "key", "name", "value0", "value1"]
    found = {(row["table"], int(row["key"])): row for row in rows}
    formula = "=1+1" if name == "a.parquet" else "'=1+1"
    expected = {("weights", k): v for k, v in (NAMES | {1: formula, 3: r"caf\xe9"}).items()}
    assert {place: row["name"] for place, row in found.items() if row["name"]} == expected
    values = [[float(found["weights", key][f"value{i}"]) for i in range(2)] for key in KEYS]
    assert values == rows_of(TABLE, KEYS)[0].tolist()
    assert [float(found["layer", index]["value0"]) for index in range(15)] == DENSE.tolist()
    assert len(rows) == len(KEYS) + len(DENSE) and not found["layer", 0]["value1"]


@pytest.mark.parametrize(("name", "opener"), [("a.h5", h5py.File), ("a.npz", np.load)])
def test_a_binary_export_has_names_beside_the_keys(name, opener, named_run, tmp_path):
    command("export", named_run, tmp_path / name, "--names")
    with opener(tmp_path / name) as file:
        keys, names = (file[f"tables/weights/{field}"][:].tolist() for field in ("keys", "names"))
    names = [text.decode() for text in names] if name == "a.h5" else names
    expected = dict.fromkeys(KEYS.tolist(), "") | NAMES | {3: r"caf\xe9"}
    assert dict(zip(keys, names, strict=True)) == expected


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", [".h5", ".npz", ".parquet", ".csv", ".tsv"])
def test_an_export_without_room_gives_one_message(suffix, named_run, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300, limits[1]))
    try:
        with pytest.raises(InputError, match=r"cannot write .*free some space"):
            model = mpips.load(named_run)
            export(model, ["weights"], tmp_path / f"a{suffix}", Names(model._names, {}))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["run", "scratch"]


def test_a_failed_export_changes_nothing(tmp_path):
    step = save_once(tmp_path / "run")
    flip_values(step, shard=2)
    (tmp_path / "a.npz").write_text("old")
    for arguments, cause in [
        ([tmp_path / "a.npz"], "damaged"),
        ([tmp_path / "a.npz", "--table", "typo"], "it has weights, layer"),
        ([tmp_path / "a.xls"], r"end it in \.h5"),
        ([tmp_path / "nowhere" / "a.tsv"], "cannot write"),
        ([step / "checkpoint.h5"], "part of a checkpoint"),
    ]:
        with pytest.raises(InputError, match=cause):
            command("export", tmp_path / "run", *arguments)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.npz", "run"]
    assert (tmp_path / "a.npz").read_text() == "old"
