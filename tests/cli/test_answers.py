"""Tables on the command line: what ``predict`` writes, and input that would be misread."""

import csv
import io
import json
import shlex
import sys

import click
import numpy as np
import pytest
from click.testing import CliRunner
from commands import run_commands
from launcher import run, run_mpips

import mpips
from mpips._cli import cli
from mpips._models.kinds import KINDS, kind_of
from mpips.errors import InputError
from mpips.training._inputs import feature_format
from mpips.training._plan import Plan

ANIMALS = {"purrs": "cat", "barks": "dog, large", "moos": "=cow"}
IDS = ["007", "=1+1", "-5", 'two\n"lines"', "@home", ""]


def write(path, rows):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Has the runs `animal` (three classes), `pet` (two) and `mf`, and new.csv with no label."""
    folder = tmp_path_factory.mktemp("answers")
    rows = [(f"it {sound}", name, str(sound != "moos")) for sound, name in ANIMALS.items()]
    write(folder / "train.csv", [("note", "animal", "pet"), *rows * 30])
    write(folder / "ratings.csv", [("user", "item", "rating"), *[(7, 7, 5), (8, 7, 1)] * 20])
    write(folder / "new.csv", [("id", "note"), *zip(IDS, [*ANIMALS] * 2, strict=True)])
    table = ["train", "linear", "train.csv", "--text", "note", "--epochs", 3]
    commands = [
        [*table, "--label", "animal", "--ignore", "pet", "--out", "animal"],
        [*table, "--label", "pet", "--ignore", "animal", "--out", "pet"],
        ["train", "mf", "ratings.csv", "--out", "mf"],
    ]
    run_commands(commands, cwd=folder)
    return folder


@pytest.fixture
def printed(folder, monkeypatch):
    monkeypatch.chdir(folder)
    return lambda line: CliRunner().invoke(cli, line.split(), catch_exceptions=False).stdout


def cells(text, delimiter=","):
    return list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter))


def test_classes_and_probabilities(printed):
    assert printed("predict animal new.csv").splitlines() == ["cat", "dog, large", "'=cow"] * 2
    ranked = np.array(cells(printed("predict animal new.csv --top 9"), "\t"))
    chances = ranked[:, 1::2].astype(float)
    assert ranked[0, 0] == "cat"
    assert sorted(ranked[0, ::2]) == ["'=cow", "cat", "dog, large"]
    assert (np.diff(chances) <= 0).all()
    np.testing.assert_allclose(chances.sum(axis=1), 1, atol=1e-6)

    is_pet = np.array(printed("predict pet new.csv").split(), float)
    assert (is_pet > 0.5).tolist() == [True, True, False] * 2
    np.testing.assert_allclose(mpips.load("pet").predict("new.csv"), is_pet, atol=1e-6)
    assert json.loads(printed("evaluate animal train.csv"))["accuracy"] == 1
    with pytest.raises(InputError, match="--top lists classes"):
        printed("predict mf ratings.csv --top 2")


def test_kept_cells_stay_text(printed, folder):
    header, *rows = cells(printed("predict animal new.csv --keep note,id"))
    assert header == ["note", "id", "prediction"]
    assert [row[1] for row in rows] == ["007", "'=1+1", "-5", 'two\n"lines"', "'@home", ""]
    assert [row[2] for row in rows] == ["cat", "dog, large", "'=cow"] * 2
    header = cells(printed("predict pet new.csv --keep id --top 2"))[0]
    assert header == ["id", "prediction", "probability", "prediction_2", "probability_2"]
    with pytest.raises(InputError, match="did you mean 'id'"):
        printed("predict pet new.csv --keep ids")

    write(folder / "none.csv", [("id", "note")])
    assert printed("predict pet none.csv --keep id") == "id,prediction\n"
    header, *rows = cells(printed("predict mf ratings.csv --keep user"))
    assert [(user, float(rating) > 3) for user, rating in rows] == [("7", True), ("8", False)] * 20


@pytest.mark.each_mpi
def test_many_ranks_print_what_one_does(printed):
    line = "predict animal new.csv train.csv --keep note --top 2"
    assert run_mpips(*line.split(), ranks=3, cwd=".").stdout == printed(line)


def test_a_full_disk_gets_one_message(folder):
    command = shlex.join([sys.executable, "-m", "mpips", "predict", "pet", "new.csv"])
    done = run(["bash", "-c", f"{command} > /dev/full"], cwd=folder, status=2)
    assert done.stderr == "mpips: cannot write the output: No space left on device\n"


def test_input_that_linear_would_misread_is_refused(folder, printed, clicks):
    (folder / "prose.txt").write_text("Call me later\nNo thanks\n")
    for name, message in {
        "ratings.csv": "mpips train mf",
        "train.csv": r"--label COLUMN \(it has note, animal, pet\)",
        "prose.txt": "--label COLUMN",
    }.items():
        plan = Plan(kind_of("linear"), {"data": folder / name, "out": "unused"})
        with pytest.raises(InputError, match=message) as refusal:
            feature_format(plan)
        assert "lines" not in str(refusal.value)
    with pytest.raises(InputError, match="trained on a table"):
        printed(f"predict pet {clicks / 'test.svm'} --format libsvm")


@pytest.mark.parametrize("kind", KINDS)
def test_help_lists_only_formats_that_the_command_takes(kind, folder):
    command = cli.get_command(None, "train").get_command(None, kind)
    (format,) = (flag for flag in command.params if flag.name == "format")
    listed = format.make_metavar(click.Context(command)).strip("[]").split("|")
    for name in listed:
        column = {"text" if kind == "lda" else "label": "note"} if name == "table" else {}
        given = {"data": folder / "train.csv", "out": "unused", "format": name, **column}
        assert Plan(kind_of(kind), given).settings.data.format == name
    assert ("uci" in listed, "libsvm" in listed) == (
        kind == "lda",
        kind in ("linear", "fm", "deep"),
    )
