"""A program that fits its Columns anew gets the keys of the checkpoint that 0.2.0 saved for it."""

import gc
import json
import runpy
import shutil
from types import SimpleNamespace
from weakref import WeakValueDictionary

import numpy as np
import pytest
from launcher import FIXTURES, run_python

import mpips
from mpips.data import Columns
from mpips.data.columns import refitting
from mpips.errors import CheckpointError

FOLDER = FIXTURES / "own-columns-0.2.0"
STOPPED, FINISHED = np.array(json.loads((FOLDER / "expected.json").read_text()))
SCHEMAS = json.loads((FIXTURES / "columns-0.2.0" / "schemas.json").read_text())


@pytest.fixture
def program(monkeypatch):
    """As in a process that has opened no checkpoint."""
    monkeypatch.setattr(refitting, "_opened", {})
    monkeypatch.setattr(refitting, "_unmarked", {})
    monkeypatch.setattr(refitting, "_new_fits", WeakValueDictionary())
    monkeypatch.chdir(FOLDER)
    return SimpleNamespace(**runpy.run_path("program.py"))


def test_it_predicts_as_before_whether_it_fits_or_loads_first(program):
    early = program.new_columns().fit(program.TABLE)
    model = mpips.load("stopped")
    for columns in (early, program.new_columns().fit(program.TABLE)):
        assert program.predict(columns, model) == pytest.approx(STOPPED, rel=1e-12)


def test_it_resumes_on_other_ranks_and_its_new_checkpoint_keeps_those_keys(program, tmp_path):
    run = shutil.copytree("stopped", tmp_path / "run", symlinks=True)
    script = f"from program import *; train(new_columns(), {str(run)!r})"
    run_python("-B", "-c", script, ranks=2, cwd=FOLDER)
    columns = program.new_columns().fit(program.TABLE)
    assert program.predict(columns, mpips.load(run)) == pytest.approx(FINISHED, rel=1e-6)


@pytest.mark.parametrize("run", ["stopped", "read"])
def test_rows_that_were_read_with_other_keys_are_not_passed_over(program, run):
    next(mpips.data.read(program.TABLE, format=program.new_columns(), skip_bad_lines=True))
    gc.collect()
    with pytest.raises(CheckpointError, match="before any rows are read"):
        mpips.load(run)


def test_a_program_with_no_dataset_gets_its_keys_too(program):
    early = program.new_columns().fit(program.TABLE)
    model = mpips.load("read")
    for columns in (early, program.new_columns().fit(program.TABLE)):
        assert program.predict(columns, model) == pytest.approx(FINISHED / 2, rel=1e-6)
    other = Columns("y").fit({"y": [0, 1], "city": ["Oslo", None], "age": [None, 2]})
    assert {it.version for it in other._decided.features} == {2}


def test_it_resumes_with_them_and_so_does_its_new_checkpoint(program, tmp_path):
    run = shutil.copytree("read", tmp_path / "run", symlinks=True)
    script = f"from program import *; train_by_reading(new_columns(), {str(run)!r})"
    run_python("-B", "-c", script, ranks=2, cwd=FOLDER)
    columns = program.new_columns().fit(program.TABLE)
    assert program.predict(columns, mpips.load(run)) == pytest.approx(FINISHED, rel=1e-6)


def test_other_columns_and_those_of_training_keep_todays_keys(program, caplog):
    mpips.load("stopped")
    for columns in (Columns(label="bought").fit, program.new_columns().grow):
        assert {it.version for it in columns(program.TABLE)._decided.features} == {2}
    assert caplog.text.count("give other keys") == 1


@pytest.mark.parametrize("case", SCHEMAS)
def test_every_kind_of_column_is_fitted_as_it_was(program, case):
    (name, label), saved = case.split(), SCHEMAS[case]
    refitting.follow_checkpoint({saved["digest"]: 48})
    options = {it: saved["columns"][it] for it in ("weight", "text", "categorical", "cross")}
    columns = Columns(label, **options).fit(f"../columns-0.2.0/{name}")
    assert columns._decided == Columns.from_json(saved["columns"])._decided


def test_so_is_a_table_that_is_only_sampled(program):
    rows, digest = np.arange(40_000), "27022a665a7f"  # as 0.2.0 gave it
    table = {"y": rows % 13, "tail": 10**6 // (rows * 7919 % 40_009 + 1), "huge": rows * 1e26}
    refitting.follow_checkpoint({digest: len(rows)})
    assert Columns("y").fit(table)._digest() == digest
