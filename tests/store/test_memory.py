"""The servers' memory against the limits of the job."""

import os

import pytest

from mpips._slurm import memory_of_this_node
from mpips._store import memory
from mpips.errors import InputError

MEGABYTE = 1 << 20
LIMITS = {"cgroup": ([1 << 62, 12 * MEGABYTE], 0), "--mem": ([1 << 62], 12 * MEGABYTE)}


@pytest.mark.parametrize("named", LIMITS)
def test_servers_fit_the_jobs_limit_or_are_refused(named, monkeypatch):
    cgroups, from_slurm = LIMITS[named]
    monkeypatch.setattr(memory, "_cgroup_limits", lambda: cgroups)
    assert memory.arena_size(5 * MEGABYTE, 2, 2, "node7", from_slurm) == 5 * MEGABYTE
    assert memory.arena_size(None, 2, 2, "node7", from_slurm) < 6 * MEGABYTE
    with pytest.raises(InputError, match=f"node7 .*14M.*{named}.* 12M.*--server-memory"):
        memory.arena_size(7 * MEGABYTE, 2, 2, "node7", from_slurm)


@pytest.mark.parametrize(
    ("variables", "megabytes"),
    [
        ("MEM_PER_NODE=12", 12),
        ("MEM_PER_NODE=0", 0),
        ("MEM_PER_CPU=3 JOB_CPUS_PER_NODE=2(x30),4", 12),
        ("MEM_PER_NODE=1 MEM_PER_CPU=3 JOB_CPUS_PER_NODE=4", 0),
        ("MEM_PER_NODE=99 MEM_PER_CPU=1 JOB_CPUS_PER_NODE=4", 0),
        ("MEM_PER_NODE=1 HET_SIZE=2 MEM_PER_NODE_HET_GROUP_1=99", 0),
    ],
)
def test_without_an_answer_from_slurm_only_unambiguous_variables_count(
    variables, megabytes, monkeypatch
):
    monkeypatch.setattr(os, "environ", dict(f"SLURM_{v}".split("=") for v in variables.split()))
    assert memory_of_this_node({}) == megabytes * MEGABYTE


def test_slurms_answer_overrules_the_variables(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1")
    here = os.uname().nodename
    assert memory_of_this_node({"other": 9, here: 5}) == 5
    assert memory_of_this_node({"other": 9, here: 0}) == 0
    assert memory_of_this_node({"other": 9, "another name of this one": 5}) == 9
