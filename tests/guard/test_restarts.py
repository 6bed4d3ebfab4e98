"""``mpips guard --restarts``. test_slurm.py takes a node away from a real job."""

import os
import signal
import sys

import pytest
from counting_job import checked_counts, write_rows
from launcher import SUPPORT, Job, launch_prefix, run

from mpips._guard.allocation import Launch, without_lost_nodes

GUARD = [sys.executable, "-m", "mpips", "guard", "--restarts"]
# Each start says what its argument lists, and then ends with that status.
SCRIPTED = """
n=$(cat count 2>/dev/null || echo 0); echo $((n + 1)) >count; shift $n
echo "${1%:*}" >>"$MPIPS_GUARD_JOURNAL"; exit ${1#*:}
"""


@pytest.mark.parametrize(
    ("ends", "starts", "status"),
    [
        pytest.param(":9 progressed:137 :1 :0", 4, 0, id="kills"),
        pytest.param("progressed:9 " * 5, 4, 9, id="too many"),
        pytest.param("progressed:9 :9 :9 :0", 3, 9, id="no progress"),
        pytest.param("refused:137 :0", 1, 2, id="bad input behind a launcher's status"),
        pytest.param(":2 :0", 1, 2, id="bad usage"),
        pytest.param("stopped:137 :0", 1, 75, id="stopped"),
        pytest.param("has-no-folder:9 :0", 1, 9, id="nothing to resume"),
    ],
)
def test_what_is_started_again(ends, starts, status, tmp_path):
    run([*GUARD, 3, "sh", "-c", SCRIPTED, "-", *ends.split()], cwd=tmp_path, status=status)

    assert os.listdir(tmp_path) == ["count"] and int((tmp_path / "count").read_text()) == starts


def test_a_cancelled_job_is_not_started_again(tmp_path):
    with Job([*GUARD, 3, "sh", "-c", "echo started; exec sleep 60"], cwd=tmp_path) as job:
        job.wait_until(lambda: job.stdout)
        job.process.terminate()
        assert job.wait(status=128 + signal.SIGUSR1).stdout == "started\n"


@pytest.mark.slow
def test_a_job_outlives_its_killed_ranks_and_counts_each_row_once(nodes, tmp_path):
    rows, folder = write_rows(tmp_path / "rows.svm", 2000), tmp_path / "run"
    program = [sys.executable, SUPPORT / "counting_job.py", rows, folder, 10**9, "--every", 0.05]
    with Job([*GUARD, 2, *launch_prefix(2, nodes), *program], cwd=tmp_path) as job:
        for rank in 0, 1:
            job.wait_until(lambda rank=rank: job.stdout.count("started") > rank)
            saved = (folder / "latest").resolve()
            job.wait_until(lambda saved=saved: (folder / "latest").resolve() != saved)
            os.kill(job.rank_pids()[rank], signal.SIGKILL)
        job.wait_until(lambda: job.stdout.count("started") == 3)
        os.kill(job.rank_pids()[1], signal.SIGUSR1)
        assert "restart 2 of 2" in job.wait(status=75).stderr
    assert checked_counts(folder, 2000).any()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("mpiexec -n 20 sh -n 20", "mpiexec -n 12 sh -n 20"),
        ("srun --mpi=pmix --ntasks=10 -N3 sh x", "srun --mpi=pmix --ntasks=6 -N2 sh x"),
        ("srun sh -n 20", "srun sh -n 20"),
    ],
)
def test_a_launch_shrinks_to_the_nodes_that_are_left(before, after):
    variables = {"NTASKS": "20", "JOB_NUM_NODES": "3", "TASKS_PER_NODE": "8(x2),4"}
    first = Launch(before.split(), {f"SLURM_{name}": text for name, text in variables.items()})

    command, now = without_lost_nodes(first, ["a", "b", "c"], ["a", "c"])

    assert command == after.split()
    assert (now["SLURM_TASKS_PER_NODE"], now["SLURM_JOB_NODELIST"]) == ("8,4", "a,c")
