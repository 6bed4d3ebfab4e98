"""The training loop, through ``mpips train linear``."""

import os
import re
import shutil
import signal
import sys
from itertools import pairwise

import numpy as np
import pytest
from commands import run_commands
from launcher import Job, run_mpips
from planted import draw_classes, metrics_of, one_hot, summary_of, write_libsvm

import mpips


def weights_of(run):
    keys, values = map(np.concatenate, zip(*mpips.load(run)["weights"].scan(), strict=True))
    return dict(zip(keys.tolist(), values[:, 0].tolist(), strict=True))


@pytest.fixture
def copied(trained, tmp_path):
    run, command, _ = trained
    copy = shutil.copytree(run, tmp_path / "run", symlinks=True)
    return copy, [*command, "--out", copy]


def test_reports(trained):
    run, _, done = trained
    summary = summary_of(run)
    assert summary["rows_seen"] == 8000
    assert summary["nonzeros"] == np.count_nonzero(list(weights_of(run).values()))
    assert summary["nonzeros"] < sum(summary["keys_per_server"]["weights"])
    assert [(line["epoch"], line["rows_seen"]) for line in metrics_of(run)] == [
        (1, 4000),
        (2, 8000),
    ]
    assert metrics_of(run)[-1]["test"] == summary["test"]
    ranges = re.findall(r"server \d holds \[(\d+), (\d+)\)", done.stderr)
    assert ranges == [("0", str(2**63)), (str(2**63), str(2**64))]
    assert done.stderr.count("keys per server in weights") == 1
    assert "\r" not in done.stderr


def test_a_finished_run_says_so_and_more_epochs_continue_it(copied):
    run, command = copied
    before = summary_of(run)
    assert run_mpips(*command, ranks=2).stdout.count("already finished") == 1
    assert summary_of(run) == before
    run_mpips(*command, "--epochs", 3, "--servers", 1, ranks=3)
    assert [line["rows_seen"] for line in metrics_of(run)] == [4000, 8000, 12000]
    assert summary_of(run)["seconds"] > before["seconds"]
    assert summary_of(run)["loss"] < before["loss"]


def test_changed_settings_and_input_are_refused_by_name(copied, clicks):
    run, command = copied
    before = summary_of(run)
    assert "--l1 0.5, not 2.0" in run_mpips(*command, "--l1", 2, status=2).stderr
    assert "other input" in run_mpips(*command, clicks / "train.svm", status=2).stderr
    assert summary_of(run) == before


@pytest.mark.slow
def test_a_finished_run_scores_new_test_data_without_training(copied, clicks):
    run, command = copied
    before, weights = summary_of(run), weights_of(run)
    run_mpips(*command, "--test", clicks / "train.svm")
    assert summary_of(run)["test"]["auc"] > before["test"]["auc"]
    assert (summary_of(run)["rows_seen"], weights_of(run)) == (8000, weights)


@pytest.mark.parametrize("consistency", ["asp", pytest.param("bsp", marks=pytest.mark.slow)])
def test_stops_and_resumes_on_other_layouts_with_every_row_once(clicks, tmp_path, consistency):
    command = ["train", "linear", clicks / "train.svm", "--out", tmp_path, "--batch-size", 2]
    command += ["--consistency", consistency]
    epochs = 0
    for ranks, servers in [(3, "colocated"), (4, 2)]:
        arguments = [sys.executable, "-m", "mpips", *command, "--servers", servers]
        with Job([*arguments, "--epochs", 10_000], ranks=ranks) as job:
            job.wait_until(lambda job=job: "mpips: epoch" in job.stderr)

            os.kill(job.rank_pids()[0], signal.SIGUSR1)
            assert job.wait(status=75).stderr.count("the same command resumes") == 1
        assert not (tmp_path / "summary.json").exists()
        epochs = len(metrics_of(tmp_path)) + 2
    run_mpips(*command, "--epochs", epochs, ranks=2)
    assert [line["rows_seen"] for line in metrics_of(tmp_path)] == [
        4000 * (epoch + 1) for epoch in range(epochs)
    ]
    assert summary_of(tmp_path)["rows_seen"] == 4000 * epochs


def test_options(trained, clicks, tmp_path, nodes):
    flags = {
        **{name: ["--consistency", name] for name in ("ssp:1", "bsp", "bsp:2", "softsync:2")},
        "adagrad": ["--solver", "adagrad"],
        "sgd": ["--solver", "sgd"],
        "range": ["--key-start", 100_000, "--key-end", 1_000_000],
        "admit": ["--admit-after", 4],
        "filters": ["--filter", "keys,compress", "--filter", "fp16"],
        "warm": ["--init-from", trained[0]],
        "tol": ["--tol", 0.02, "--epochs", 50],
    }
    common = ["train", "linear", clicks / "train.svm", "--test", clicks / "test.svm"]
    common += ["--epochs", 2, "--batch-size", 32]
    commands = [[*common, *own, "--out", tmp_path / name] for name, own in flags.items()]
    done = run_commands(commands, ranks=2, nodes=nodes)
    summaries = {name: summary_of(tmp_path / name) for name in flags}
    for name, summary in summaries.items():
        assert summary["test"]["auc"] > summary_of(trained[0])["test"]["auc"] - 0.03, name
        assert summary["rows_seen"] == 4000 * summary["epochs"], name
    assert "server 1 holds [550000, 1000000)" in done.stderr
    assert sum(summaries["range"]["keys_per_server"]["bias"]) == 1
    assert summaries["admit"]["nonzeros"] < summaries["bsp"]["nonzeros"] / 2
    assert (
        metrics_of(tmp_path / "warm")[0]["loss"] < metrics_of(tmp_path / "range")[0]["loss"] - 0.03
    )
    losses = [line["loss"] for line in metrics_of(tmp_path / "tol")]
    settled = [abs(before - now) <= 0.02 * before for before, now in pairwise(losses)]
    assert summaries["tol"]["converged"]
    assert settled == [False] * (len(settled) - 1) + [True]


def test_every_coding_of_two_classes_gives_the_same_model(tmp_path):
    random = np.random.default_rng(0)
    keys = one_hot(random, 5000, fields=2, values=5)
    # Sorted, so that the first rows do not show which coding it is.
    classes = np.sort(draw_classes(random, np.zeros(5000)))
    codings = {"zero": classes, "minus": 2 * classes - 1, "two": classes + 1}
    commands = []
    for name, labels in codings.items():
        path = write_libsvm(tmp_path / f"{name}.svm", labels, keys)
        commands.append(["train", "linear", path, "--epochs", 1, "--out", tmp_path / name])
    run_commands([[*command, "--batch-size", 5000] for command in commands])
    for name in ("minus", "two"):
        assert weights_of(tmp_path / name) == pytest.approx(weights_of(tmp_path / "zero"))
    refusal = run_mpips("evaluate", tmp_path / "two", tmp_path / "zero.svm", status=2).stderr
    assert "has the label 0, but the classes in training are 1 and 2" in refusal


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("0 1:1\n1 1:1\n2 1:1\n", [], "labels 0, 1, 2, and logistic loss needs two classes"),
        ("", [], "nothing to train on"),
        ("1 1:1\n0 2:1\n1 x\n", [], "line 3"),
        ("1 1:1\n0 500:1\n", ["--key-end", 100], "500"),
        ("1 1:1\n3 1:2\n" * 200, ["--loss", "squared", "--solver", "sgd", "--lr", 50], "diverged"),
        ("1 1:1000\n0 1:1000\n" * 200, ["--lr", 30, "--no-scale"], "diverged"),
    ],
    ids=["three-classes", "empty", "bad-line", "key-range", "overflow", "huge-margins"],
)
def test_bad_input_gets_one_message(tmp_path, text, flags, message):
    (tmp_path / "a.svm").write_text(text)
    command = ["train", "linear", "a.svm", "--out", "run", *flags]
    done = run_mpips(*command, ranks=2, cwd=tmp_path, status=2)
    assert sum(message in line for line in done.stderr.splitlines()) == 1
    assert "Traceback" not in done.stderr
    assert not (tmp_path / "run" / "summary.json").exists()


def test_skipped_lines_are_counted_once(tmp_path):
    (tmp_path / "a.svm").write_text("1 1:1\n0 2:1\n1 x\n" * 7)
    command = ["train", "linear", "a.svm", "--test", "a.svm", "--skip-bad-lines", "--out", "run"]
    assert "skipped 7 bad lines" in run_mpips(*command, ranks=2, cwd=tmp_path).stderr
    summary = summary_of(tmp_path / "run")
    assert (summary["rows_seen"], summary["skipped_lines"]) == (14 * 5, 7)
