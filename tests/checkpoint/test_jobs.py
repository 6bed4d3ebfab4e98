"""Whole jobs under a launcher: signals, kills, full disks and refusals."""

import os
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from counting_job import checked_counts, write_rows
from launcher import ROOT, SUPPORT, Job, run, run_mpips, run_pytest, run_python

import mpips
from mpips.errors import CheckpointError, InputError

RANKS = Path(__file__).parent / "ranks"
ROWS = 2000


@pytest.fixture
def counting(tmp_path):
    """The counting job's command, but for its number of epochs."""
    data = write_rows(tmp_path / "rows.svm", ROWS)
    return [sys.executable, SUPPORT / "counting_job.py", data, tmp_path / "run"]


@pytest.mark.slow_on_one_node
def test_resuming(nodes):
    run_pytest(RANKS, ranks=6, nodes=nodes)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ranks", "number"),
    [([0], signal.SIGUSR1), ([1], signal.SIGUSR1), ([0, 1, 2, 3] * 2, signal.SIGTERM)],
    ids=["scheduler", "one", "all-twice"],
)
def test_a_signal_leaves_one_checkpoint_and_status_75(ranks, number, counting, tmp_path):
    with Job([*counting, 10**9, "--servers", 1], ranks=4) as job:
        job.wait_until(lambda: job.stdout)
        pids = job.rank_pids()
        for rank in ranks:
            os.kill(pids[rank], number)
        job.wait(status=75)
    folder = tmp_path / "run"
    assert len(list(folder.glob("step-*"))) == 1 and (folder / "resume").exists()
    checked_counts(folder, ROWS)


@pytest.mark.slow
def test_a_second_job_is_refused_while_the_first_is_read_and_goes_on(counting, tmp_path):
    folder = tmp_path / "run"
    with Job([*counting, 10**9, "--every", 0.05, "--pause", 0.005], ranks=2) as job:
        job.wait_until((folder / "latest").exists)
        refused = run([*counting, 1], ranks=2, status=2)
        assert "Traceback" not in refused.stderr and not refused.stdout
        assert "in use by another running job" in refused.stderr
        model = mpips.load(folder)
        job.wait_until(lambda: not model.path.exists())
        assert model["seen"].pull(np.arange(ROWS)).sum() == model["total"][0] > 0


KILLED = """
import os, signal, sys
import mpips
folder, call, survived = sys.argv[1], sys.argv[2], int(sys.argv[3])
original = getattr(os, call)

def fatal(*arguments, **options):
    global survived
    survived -= 1
    if survived < 0:
        os.kill(os.getpid(), signal.SIGKILL)
    return original(*arguments, **options)

def work(ps):
    ps.table("t").push([1], [1])
    ps.state["total"] = ps.restored[0]["total"] + 1
    setattr(os, call, fatal)
mpips.run(work, checkpoint_dir=folder, keep_checkpoints=1)
"""


@pytest.mark.slow
def test_a_kill_at_each_stage_of_a_save(tmp_path):
    def start(ps):
        ps.table("t").push([1], [1])
        ps.state["total"] = 1

    mpips.run(start, checkpoint_dir=tmp_path)
    totals = []
    stages = [("pwrite", 0), ("fsync", 1), ("fsync", 2), ("rename", 0)]
    stages += [("symlink", 0), ("replace", 0), ("rename", 1), ("unlink", 1)]
    for call, survived in stages:
        run_python("-c", KILLED, tmp_path, call, survived, status=-signal.SIGKILL)
        model = mpips.load(tmp_path)
        assert model["t"].pull(1) == model.states[0]["total"]
        totals.append(model.states[0]["total"])
    assert totals == [1, 1, 1, 1, 2, 3, 4, 5]


@pytest.mark.slow
def test_random_kills(tmp_path):
    benchmark = ROOT / "benchmarks" / "crash.py"
    run_python(benchmark, "--kills", 5, "--seed", 1, env={"MPIPS_RESULTS": tmp_path})


FAILING = """
import resource, sys
import numpy as np
import mpips

def work(ps):
    table = ps.table("t", 16)
    table.put([1], np.full((1, 16), 3e38))
    ps.checkpoint()
    if sys.argv[2] == "disk":
        table.push(np.arange(2, 9000), np.ones((8998, 16)))
        if ps.rank == 1:
            resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
    elif sys.argv[2] == "overflow":
        table.push([1], np.full((1, 16), 3e38))
    else:
        ps.state["log"] = sys.stdout if ps.rank else None
mpips.run(work, checkpoint_dir=sys.argv[1])
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "message"),
    [("disk", "free some space"), ("overflow", "key 1"), ("state", "ps.state['log']")],
)
def test_a_failed_save_is_reported_and_keeps_the_one_before(fault, message, tmp_path):
    done = run_python("-c", FAILING, tmp_path, fault, ranks=2, status=None)
    assert done.returncode and message in done.stderr
    table = mpips.load(tmp_path)["t"]
    assert len(table) == 1 and np.isfinite(table.pull(1)).all()


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"dim": 3}, "dim.* 2.* 3|dim.* 3.* 2"),
        ({"dtype": "float64"}, "float64"),
        ({"optimizer": mpips.optim.FTRL(0.1)}, "FTRL"),
        ({"optimizer": None}, "Adagrad"),
    ],
)
def test_a_changed_declaration_is_refused_by_name(change, named, tmp_path):
    declared = {"dim": 2, "optimizer": mpips.optim.Adagrad(0.1)}
    mpips.run(lambda ps: ps.table("t", **declared), checkpoint_dir=tmp_path)
    with pytest.raises(CheckpointError, match=named):
        mpips.run(lambda ps: ps.table("t", **declared | change), checkpoint_dir=tmp_path)
    assert mpips.load(tmp_path)["t"].dim == 2


def test_changed_input_is_refused(tmp_path):
    def work(ps):
        for _ in ps.dataset("rows", tmp_path / "rows.svm").epoch(0):
            ps.clock()

    write_rows(tmp_path / "rows.svm", 10)
    mpips.run(work, checkpoint_dir=tmp_path / "run")
    write_rows(tmp_path / "rows.svm", 11)
    with pytest.raises(InputError, match=r"rows\.svm"):
        mpips.run(work, checkpoint_dir=tmp_path / "run")


@pytest.mark.slow
def test_a_job_never_starts_afresh_over_damage(counting, tmp_path):
    run([*counting, 1], ranks=2)
    shutil.rmtree((tmp_path / "run" / "latest").resolve())
    done = run([*counting, 1], ranks=3, status=2)
    assert done.stderr.count("mpips: no checkpoint in") == 1 and not done.stdout


@pytest.mark.slow
def test_numpy_predicts_from_an_export_as_mpips_does(tmp_path):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(600, 30)).round(3) * (rng.random((600, 30)) < 0.3)
    features[:400, 25:] = 0  # so that the rest have features that training never saw
    lines = [
        " ".join([str(int(row[:9].sum() > -1)), *(f"{i}:{row[i]}" for i in np.flatnonzero(row))])
        for row in features
    ]
    for name, rows in ("train.svm", lines[:400]), ("all.svm", lines):
        (tmp_path / name).write_text("\n".join(rows))
    run_mpips("train", "linear", "train.svm", "--out", "run", ranks=2, cwd=tmp_path)
    run_mpips("export", "run", "model.npz", cwd=tmp_path)
    predicted = run_mpips("predict", "run", "all.svm", cwd=tmp_path).stdout.split()

    with np.load(tmp_path / "model.npz") as model:
        weights = np.zeros(30)
        weights[model["tables/weights/keys"]] = model["tables/weights/values"][:, 0]
        margins = features @ weights + model["tables/bias/values"].sum()
    np.testing.assert_allclose(np.array(predicted, float), 1 / (1 + np.exp(-margins)), atol=1e-6)
