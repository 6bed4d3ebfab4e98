"""Runs that go on from the day before."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from commands import run_commands
from drifting_log import write_days
from launcher import FIXTURES, ROOT, run
from planted_pairs import draw_pairs

import mpips
from mpips._models.kinds import kind_of
from mpips.errors import InputError
from mpips.training._plan import Plan


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def write_table(path, header, *columns):
    lines = (",".join(map(str, row)) for row in zip(*columns, strict=True))
    path.write_text("\n".join([header, *lines, ""]))
    return path


@pytest.fixture(scope="module")
def days(tmp_path_factory):
    """Two days of each kind of model, on one rank and then on three. Gives the folder and log."""
    folder, random = tmp_path_factory.mktemp("days"), np.random.default_rng(0)
    write_days(folder, 2, 4000, fields=8, most_values=3000)
    for day in range(2):
        users, items = draw_pairs(3000, 200, 120, 6, seed=day)
        users += 100 * day
        ages, shops = (
            random.integers(18, 60 + 30 * day, 600),
            random.integers(5, size=600) + 3 * day,
        )
        labels = np.where(ages + 9 * shops > 70, "yes", "no")
        write_table(folder / f"people-{day}.csv", "age,shop,bought", ages, shops, labels)
        write_table(folder / f"ratings-{day}.csv", "user,item,rating", users, items, 1 + items % 5)
        write_table(folder / f"edges-{day}.csv", "source,target", [f"u{u}" for u in users], items)
    clicks, test = [folder / f"day-0{day}.svm" for day in range(2)], ["--test", folder / "test.svm"]
    people, ratings, edges = (sorted(folder.glob(f"{n}-*")) for n in ("people", "ratings", "edges"))
    half = ["--storage", "float16", "--epochs", 2]
    runs = {
        "sparse": ("linear", clicks, ["--epochs", 1, "--l1", 1, *test], test),
        "table": (
            "linear",
            people,
            ["--label", "bought", "--categorical", "shop"],
            ["--l2", 2, "--max-rows", 999],
        ),
        "fm": ("fm", clicks, ["--rank", 4, "--max-rows", 900, "--incremental", *half], []),
        "mf": ("mf", ratings, ["--rank", 4, "--max-rows", 240, *half], ["--rank", 4]),
        "implicit": ("mf", ratings, ["--implicit", "--rank", 4, "--epochs", 2], []),
        "graph": (
            "graph",
            edges,
            ["--dim", 8, "--expire-after", 400, *half],
            ["--expire-after", 2],
        ),
    }
    first, second = [], []
    for name, (kind, data, own, later) in runs.items():
        old, new = folder / f"{name}-0", folder / f"{name}-1"
        first.append(["train", kind, data[0], "--out", old, *own])
        second.append(["train", kind, data[1], "--out", new, "--continue-from", old, *later])
    start = ["--init-from", folder / "sparse-0", "--epochs", 1, "--max-rows", 10**6]
    second.append(["train", "linear", clicks[1], "--out", folder / "warm", *start])
    run_commands(first)
    return folder, run_commands(second, ranks=3).stderr


def test_the_second_day_has_the_first_ones_settings_and_improves_on_it(days):
    old, new, warm = (summary(days[0] / name) for name in ("sparse-0", "sparse-1", "warm"))
    assert new["settings"] == old["settings"] and new["epochs"] == 1
    assert new["test"]["logloss"] < old["test"]["logloss"]
    assert old["nonzeros"] < new["nonzeros"] < warm["nonzeros"] / 2
    assert "was trained with --l1 1.0, not 0.0" in days[1]
    assert "was trained with --max-rows unset, not 1000000" in days[1]


def test_columns_are_read_as_before_and_keep_their_names(days):
    old, new = (mpips.load(days[0] / f"table-{day}") for day in range(2))
    assert new.states[0]["run"]["columns"] == old.states[0]["run"]["columns"]
    assert summary(days[0] / "table-1")["epochs"] == summary(days[0] / "table-0")["best_epoch"]
    names = [name for keys, _ in new["weights"].scan() for name in new.names(keys)]
    assert {"shop=0", "shop=7"} <= set(names) and None not in names
    assert new.evaluate(days[0] / "people-1.csv")["accuracy"] > 0.8
    assert "--l2 is 2, and was 0.0" in days[1]


def test_bounds_and_storage_carry_over(days):
    for name, table, most in ("fm-1", "weights", 900), ("mf-1", "users", 240):
        stored = mpips.load(days[0] / name)[table]
        assert 0.8 * most < len(stored) <= most and stored._spec.storage == "float16"
        assert summary(days[0] / name)["dropped"][table]["evicted"] > 0


def test_old_ids_stay_unless_they_expire(days):
    pairs = [summary(days[0] / f"implicit-{day}")["pairs"] for day in range(2)]
    assert pairs[0] == 3000 and 5000 < pairs[1] <= 6000
    assert mpips.load(days[0] / "implicit-1")["users"].contains([0, 200]).all()
    entities = mpips.load(days[0] / "graph-1")["entities"]
    assert entities.contains(mpips.data.hash_strings(["u0", "u100"])).tolist() == [False, True]
    assert summary(days[0] / "graph-1")["dropped"]["entities"]["expired"] >= 100


@pytest.mark.parametrize(
    ("kind", "old", "given", "message"),
    [
        ("fm", "fm-0", {"rank": 5}, "--rank cannot change.*was 4"),
        ("fm", "fm-0", {"storage": "float32"}, "--storage cannot change"),
        ("linear", "table-0", {"ignore": "age"}, "--ignore cannot change"),
        ("linear", "sparse-0", {"solver": "sgd"}, "--solver cannot change"),
        ("linear", "sparse-0", {"format": "criteo"}, "--format cannot change.*was libsvm"),
        ("linear", "sparse-0", {"init_from": "."}, "both say where to start"),
        ("linear", "fm-0", {}, "`mpips train fm`, not linear"),
        ("linear", "nowhere", {}, "nowhere is not a folder"),
    ],
)
def test_what_cannot_change_is_refused(days, kind, old, given, message):
    common = {"data": days[0] / "test.svm", "out": days[0] / "new", "continue_from": days[0] / old}
    with pytest.raises(InputError, match=message):
        Plan(kind_of(kind), common | given)


def test_a_third_day_takes_a_data_frame_and_may_stop_by_itself(days):
    frame = pd.read_csv(days[0] / "people-1.csv")
    given = {"data": frame, "out": days[0] / "new", "continue_from": days[0] / "table-1"}
    assert Plan(kind_of("linear"), given).epochs == summary(days[0] / "table-0")["best_epoch"]
    plan = Plan(kind_of("linear"), given | {"valid": frame, "format": "table"})
    assert not plan.epochs and not plan.overrides


def test_a_finished_day_is_not_taken_for_one_that_continues_another_run(days):
    other = shutil.copytree(days[0] / "sparse-0", days[0] / "other", symlinks=True)
    command = ["train", "linear", days[0] / "day-01.svm", "--out", days[0] / "sparse-1"]
    refused = run(["mpips", *command, "--continue-from", other], status=2)
    assert "already holds a run, which continues" in refused.stderr


def test_a_penalty_that_needs_another_optimizer_is_refused(tmp_path):
    old, rows = FIXTURES / "linear-0.1.0" / "sgd", FIXTURES / "linear-0.1.0" / "rows.svm"
    command = ["mpips", "train", "linear", rows, "--out", tmp_path, "--continue-from", old]
    assert "trained with no penalty" in run([*command, "--l1", 1], status=2).stderr


def test_words_and_numbers_as_labels_cannot_continue_each_other(tmp_path):
    (tmp_path / "day.svm").write_text("0 0:1\n1 1:1\n" * 20)
    mpips.train("linear", tmp_path / "day.svm", out=tmp_path / "old", epochs=1)
    rows = np.eye(2), np.array(["yes", "no"])
    with pytest.raises(InputError, match=r"are words, such as .* were numbers"):
        mpips.train("linear", rows, continue_from=tmp_path / "old")
    mpips.train("linear", rows, out=tmp_path / "words", epochs=1)
    with pytest.raises(InputError, match=r"are numbers, .* were words, such as 'no' and 'yes'"):
        mpips.train("linear", tmp_path / "day.svm", continue_from=tmp_path / "words")


def test_released_runs_continue_and_a_resumed_one_needs_the_old_no_longer(tmp_path):
    old = shutil.copytree(FIXTURES / "linear-0.1.0" / "ftrl", tmp_path / "old", symlinks=True)
    rows, ratings = FIXTURES / "linear-0.1.0" / "rows.svm", FIXTURES / "mf-0.1.0" / "ratings.csv"
    command = [
        "train",
        "fm",
        rows,
        "--continue-from",
        old,
        "--out",
        tmp_path / "new",
        "--epochs",
    ]
    stopped = ["--continue-from", FIXTURES / "mf-0.1.0" / "stopped", "--out", tmp_path / "mf"]
    log = run_commands([[*command, 1], ["train", "mf", ratings, *stopped, "--epochs", 1]]).stderr
    assert "has not finished" in log
    before = mpips.load(old).evaluate(rows)["logloss"]
    shutil.rmtree(old)
    run_commands([[*command, 2]])
    records = (tmp_path / "new" / "metrics.jsonl").read_text().splitlines()
    assert [json.loads(line)["loss"] for line in records] == pytest.approx([before] * 2, abs=0.03)


def test_the_daily_script_is_safe_to_run_twice(days, tmp_path):
    shutil.copytree(days[0] / "sparse-0", tmp_path / "03-01", symlinks=True)
    script = ["bash", ROOT / "jobs" / "daily.sbatch", tmp_path]
    data, launch = ["linear", days[0] / "day-01.svm"], {"LAUNCH": "env"}
    run([*script, "03-03", *data], env=launch)
    done = summary(tmp_path / "03-03")
    assert done["settings"]["l1"] == 1
    assert "already finished" in run([*script, "03-03", *data], env=launch).stdout
    assert "is later than" in run([*script, "03-02", *data], env=launch, status=2).stderr
    assert summary(tmp_path / "03-03") == done


@pytest.mark.parametrize(("before", "values"), [(None, [["a"], ["b", "c"]]), (0, ["a", "b"])])
def test_an_empty_or_constant_column_may_go_on_as_another_kind(tmp_path, before, values):
    options = {"epochs": 3, "server_memory": "32M"}
    first = pd.DataFrame({"y": [0, 1] * 100, "tags": before})
    mpips.train("linear", first, tmp_path, label="y", **options)
    second = first.assign(tags=values * 100)
    model = mpips.train("linear", second, continue_from=tmp_path, **options)
    assert model.evaluate(second)["auc"] == 1
