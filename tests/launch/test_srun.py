"""Which processes count as typed in the shell of ``srun --pty``; test_slurm.py tries a real one."""

import os

import pytest

from mpips._launcher import forget_inherited_step

IN_THE_SHELL = {
    "SLURM_STEP_NUM_TASKS": "4",
    "SLURM_PTY_PORT": "40000",
    "SLURM_PROCID": "0",
    "SLURM_TASK_PID": "0",
}


@pytest.mark.parametrize(
    ("changes", "alone"),
    [
        pytest.param({}, True, id="typed"),
        pytest.param({"PMIX_MCA_gds": "hash"}, True, id="typed after loading a module"),
        pytest.param({"PMI_RANK": "0"}, False, id="started by a typed mpiexec"),
        pytest.param({"SLURM_TASK_PID": str(os.getpgrp())}, False, id="the first task itself"),
        pytest.param({"SLURM_PROCID": "1"}, False, id="another task"),
    ],
)
def test_only_a_typed_command_leaves_its_step(changes, alone, monkeypatch):
    monkeypatch.setattr(os, "environ", IN_THE_SHELL | changes)
    forget_inherited_step.__wrapped__()
    assert ("SLURM_STEP_NUM_TASKS" not in os.environ) == alone
