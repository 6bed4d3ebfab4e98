"""Stopping as users meet it: Ctrl-C, child processes, a worker that is late, and a full server."""

import os
import signal
import sys
from pathlib import Path

import pytest
from launcher import Job, mpi_name, run_pytest, run_python

import mpips

ENDLESS = """
import sys, time
import mpips

def work(ps):
    table = ps.table("t", consistency=mpips.BSP())
    while True:
        table.push([ps.rank], [1])
        if ps.step == 3 and ps.rank == ps.size - 1:
            print("running", flush=True)
            time.sleep(float(sys.argv[2]))
        ps.clock()
        if ps.step == 3:
            ps.checkpoint()
        table.pull([0])
        time.sleep(0.001)

mpips.run(work, checkpoint_dir=sys.argv[1], server_memory="16M")
"""


def endless(folder, long_step=0, **where):
    return Job([sys.executable, "-c", ENDLESS, folder, long_step], **where)


@pytest.mark.slow_on_one_node
def test_on_ranks(nodes):
    run_pytest(Path(__file__).parent / "ranks", ranks=4, nodes=nodes)


@pytest.mark.parametrize("ranks", [None, pytest.param(2, marks=pytest.mark.slow)])
def test_ctrl_c_saves_and_exits_with_130(ranks, tmp_path):
    with endless(tmp_path, ranks=ranks) as job:
        job.wait_until(lambda: job.stdout)
        # MPICH's launcher passes the signal on. Open MPI's kills the ranks instead.
        passed_on = ranks is None or mpi_name() == "mpich"
        for pid in [job.process.pid] if passed_on else job.rank_pids().values():
            os.kill(pid, signal.SIGINT)
        done = job.wait(status=130 if ranks is None else None)
    model = mpips.load(tmp_path)
    assert model.step > 3 and (model["t"].pull(range(ranks or 1)) == model.step).all()
    assert done.stderr.count("mpips: stopped by SIGINT") == 1 and "Traceback" not in done.stderr
    assert (tmp_path / "resume").exists()


@pytest.mark.slow
def test_a_second_ctrl_c_leaves_at_once_and_the_next_run_says_where_it_resumes(tmp_path):
    with endless(tmp_path, long_step=600) as job:
        job.wait_until(lambda: job.stdout)
        job.process.send_signal(signal.SIGINT)
        job.wait_until(lambda: "Ctrl-C again" in job.stderr)
        job.process.send_signal(signal.SIGINT)
        assert job.wait(timeout=30, status=None).returncode in (130, -signal.SIGINT)
    assert mpips.load(tmp_path).step == 3
    with endless(tmp_path) as job:
        job.wait_until(lambda: job.stdout)
        assert f"mpips: resuming from {tmp_path}/step-00000003 at clock 3" in job.stderr


@pytest.mark.slow
def test_a_worker_that_never_ends_its_step_is_named_and_the_last_checkpoint_stands(tmp_path):
    with endless(tmp_path, long_step=600, ranks=2) as job:
        job.wait_until(lambda: job.stdout)
        os.kill(job.rank_pids()[0], signal.SIGUSR1)
        job.wait_until(lambda: "the checkpoint has waited" in job.stderr)
        assert "for worker 1 (rank 1 on" in job.stderr
    assert [path.name for path in tmp_path.glob("step-*")] == ["step-00000003"]


LATE = """
import glob, sys, time
import mpips

def work(ps):
    table = ps.table("t", consistency=mpips.BSP())
    table.push([ps.rank], [1])
    if ps.rank == 1:
        time.sleep(1.5)
        print(len(glob.glob(f"{sys.argv[1]}/step-*")))
    ps.clock()

mpips.run(work, checkpoint_dir=sys.argv[1], checkpoint_every=0.3, server_memory="16M")
"""


@pytest.mark.slow
def test_a_periodic_save_that_finds_no_cut_in_time_writes_nothing(tmp_path):
    done = run_python("-c", LATE, tmp_path, ranks=2, env={"MPIPS_STALL_SECONDS": 0.2})

    assert done.stdout.split() == ["0"]
    assert "no checkpoint was taken" in done.stderr and "for worker 1 " in done.stderr


FULL = """
import sys
import numpy as np
import mpips

def work(ps):
    table = ps.table("t", 64, consistency=getattr(mpips, sys.argv[2])())
    table.push([ps.rank], np.ones((1, 64)))
    ps.clock()
    ps.checkpoint()
    for step in range(1, 1000):
        try:
            table.push(np.arange(1000) + 1000 * step, np.ones((1000, 64)))
            ps.clock()
            table.pull([0])
        except mpips.errors.ServerMemoryError:
            return  # a final save would now hold half a write

mpips.run(work, checkpoint_dir=sys.argv[1], server_memory="16M")
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "ranks", "hosts"), [("ASP", None, 1), ("BSP", 2, 1), ("BSP", 2, 2), ("ASP", 2, 2)]
)
def test_a_write_that_does_not_fit_ends_the_job_even_if_it_is_caught(model, ranks, hosts, tmp_path):
    done = run_python("-c", FULL, tmp_path, model, ranks=ranks, nodes=hosts, status=2)

    assert done.stderr.count("mpips: table 't' does not fit") == 1
    assert "Traceback" not in done.stderr
    assert len(mpips.load(tmp_path)["t"]) == (ranks or 1)
