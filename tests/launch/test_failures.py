"""Whatever goes wrong on one rank ends the whole job, promptly and with its cause."""

import os
import re
import socket
import sys
from pathlib import Path

import pytest
from launcher import launch_prefix, run, run_python

JOB = Path(__file__).parent / "troubled_job.py"
LAYOUTS = pytest.mark.parametrize("servers", ["colocated", pytest.param(1, marks=pytest.mark.slow)])


def run_troubled(trouble, servers="colocated", status=None, **where):
    """Run on two workers."""
    ranks = 2 if servers == "colocated" else 4
    return run_python(JOB, trouble, servers, ranks=ranks, timeout=60, status=status, **where)


@LAYOUTS
@pytest.mark.parametrize(
    ("trouble", "told"),
    [
        ("raise", ["rank", "worker", "Traceback", "make_trouble", "the worker broke"]),
        ("exit", ["rank", "worker"]),
        ("kill", []),
        ("rule", ["rank", "Traceback", "the rule broke"]),
        ("rule-kill", []),
    ],
)
def test_one_ranks_failure_ends_the_job(trouble, told, servers, nodes):
    done = run_troubled(trouble, servers, nodes=nodes)

    assert done.returncode != 0
    assert "finished" not in done.stdout
    assert [words for words in told if words not in done.stderr] == [], done.stderr


@LAYOUTS
def test_bad_input_is_told_once_without_a_traceback(servers):
    done = run_troubled("input", servers, status=2)

    assert done.stderr.count("mpips: a.svm, line 3: no label") == 1
    assert "Traceback" not in done.stderr


@pytest.mark.each_mpi
def test_a_refused_start_is_told_once_without_a_traceback():
    done = run_python(JOB, "none", 5, ranks=3, status=2)

    assert done.stderr.count("mpips: 5 dedicated server(s)") == 1
    assert "Traceback" not in done.stderr


def test_a_thread_that_may_not_call_mpi_is_refused():
    program = """
from concurrent.futures import ThreadPoolExecutor
from mpips import run
ThreadPoolExecutor().submit(run, print).result()
"""
    done = run_python("-c", program, env={"MPI4PY_RC_THREAD_LEVEL": "funneled"}, status=1)

    assert "call mpips.run there" in done.stderr


@pytest.mark.parametrize("trouble", ["array-overflow", "step-overflow", "log-overflow"])
def test_an_integer_sum_never_wraps(trouble):
    done = run_troubled(trouble, nodes=2)

    assert done.returncode != 0
    assert "overflows; use a wider dtype" in done.stderr


def test_a_worker_that_exits_with_zero_retires():
    assert run_troubled("exit-0", status=0).stdout.count("finished") == 1


def test_different_collectives_are_named():
    done = run_troubled("other-collective")

    assert done.returncode != 0
    assert "allreduce" in done.stderr and "barrier" in done.stderr


def test_a_lone_process_just_raises():
    done = run_python(JOB, "raise", "auto", status=1)

    assert done.stderr.endswith("ZeroDivisionError: the worker broke\n")


def test_tasks_that_srun_started_separately_stop_and_name_the_flag():
    done = run_python(JOB, "none", "auto", env={"SLURM_STEP_NUM_TASKS": 4}, status=None)

    assert done.returncode != 0
    assert "--mpi=" in done.stderr
    assert "finished" not in done.stdout


def test_a_long_wait_names_the_worker_host_and_clock():
    done = run_troubled("stall", status=0, env={"MPIPS_STALL_SECONDS": 0.5})

    assert re.search(rf"worker 1\b.*{re.escape(socket.gethostname())}.*clock 0", done.stderr)
    assert done.stdout.count("finished") == 2


@LAYOUTS
def test_a_full_server_says_what_to_raise(servers, nodes):
    done = run_troubled("full", servers, nodes=nodes, env={"SERVER_MEMORY": "16M"})

    assert done.returncode != 0
    assert "server_memory" in done.stderr


@pytest.mark.each_mpi
@pytest.mark.skipif(os.geteuid() != 0, reason="a private /dev/shm needs root")
@pytest.mark.parametrize(
    ("trouble", "env"), [("none", {}), ("full", {}), ("full", {"SERVER_MEMORY": "1G"})]
)
def test_a_64_mb_dev_shm_works_or_is_named(trouble, env):
    shrink = 'mount -t tmpfs -o size=64m tmpfs /dev/shm && exec "$@"'
    job = [*launch_prefix(2), sys.executable, JOB, trouble, "colocated"]

    done = run(["unshare", "--mount", "sh", "-c", shrink, "-", *job], env=env, status=None)

    assert (done.returncode == 0) == (trouble == "none"), done.stderr
    assert trouble == "none" or "/dev/shm" in done.stderr
    assert "Bus error" not in done.stdout + done.stderr
