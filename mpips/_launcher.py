"""Whether a launcher has started this process as one of several ranks.

MPI has the answer. Variables only say whether to ask it, since using a saved model needs no MPI.
"""

import functools
import logging
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mpi4py import MPI

_LAUNCHER_PREFIXES = ("PMI_", "PMIX_", "OMPI_COMM_", "MPI_LOCAL")
# How each kind of launcher tells MPI where to meet the other ranks.
_MEETING_POINTS = (
    *("PMI_FD", "PMI_PORT", "PMI_RANK", "PMI_SIZE", "PMI_CONTROL_PORT"),
    *("PMIX_NAMESPACE", "PMIX_RANK", "OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK"),
    *("MPIRUN_RANK", "PALS_RANKID", "ALPS_APP_PE", "FLUX_TASK_RANK", "MPT_MPI_RANK"),
)
_STEP_VARIABLES = ("SLURM_STEP_NUM_TASKS", "SLURM_STEP_ID", "SLURM_STEPID")


def world() -> "MPI.Intracomm | None":
    """Return the world if MPI is running or a launcher expects it; otherwise leave MPI alone."""
    if mpi := sys.modules.get("mpi4py.MPI"):
        return mpi.COMM_WORLD if mpi.Is_initialized() and not mpi.Is_finalized() else None
    forget_inherited_step()
    launched = _tasks_of_step() > 1 or any(name in os.environ for name in _MEETING_POINTS)
    return start_mpi() if launched else None


def start_mpi() -> "MPI.Intracomm":
    """Return the world, for work that needs MPI with or without a launcher."""
    prepare_for_mpi()
    from mpi4py import MPI

    return MPI.COMM_WORLD


@functools.cache
def prepare_for_mpi() -> None:
    """Warn if srun started several tasks with no sign of PMI, since Open MPI 4 then aborts.

    An MPI with PMI-1 may still run.
    """
    forget_inherited_step()
    is_first = os.environ.get("SLURM_PROCID") == "0"
    if _tasks_of_step() > 1 and is_first and not _launcher_variables(os.environ):
        logging.getLogger("mpips").warning(
            "srun offers these tasks no PMI; if MPI fails to start, give srun "
            "--mpi=pmix for Open MPI, or --mpi=pmi2 for MPICH"
        )


@functools.cache
def forget_inherited_step() -> None:
    """Make a command that only inherits the variables of one of srun's tasks a job of one rank.

    That is one typed in the shell of ``srun --pty``, or run by a batch script that a task has
    submitted. MPI would wait for the other tasks. A launcher in between has set its own variables.
    """
    task = os.environ.get("SLURM_TASK_PID")
    if task is None or not (_was_typed(task) or _is_batch_script(task)):
        return
    entries = _read(f"/proc/{task}/environ").split("\0")
    from_srun = _launcher_variables(dict(entry.partition("=")[::2] for entry in entries))
    own = _launcher_variables(os.environ)
    # A module that was loaded in the shell may have added settings, which name no launcher.
    added = (own.keys() - from_srun.keys()).intersection(_MEETING_POINTS)
    if not added and all(own.get(name) == text for name, text in from_srun.items()):
        for name in *from_srun, *_STEP_VARIABLES:
            os.environ.pop(name, None)


def _was_typed(task: str) -> bool:
    # Only the first task has the terminal. A shell there gives each command a process group.
    has_terminal = "SLURM_PTY_PORT" in os.environ and os.environ.get("SLURM_PROCID", "0") == "0"
    return has_terminal and (str(os.getpgrp()) != task or hasattr(sys, "ps1"))


def _is_batch_script(task: str) -> bool:
    """Its parent, Slurm's daemon for the step, has the title ``slurmstepd: [JOB.batch]``."""
    parent = _read(f"/proc/{task}/stat").rpartition(")")[2].split()[1:2]
    return bool(parent) and ".batch]" in _read(f"/proc/{parent[0]}/cmdline")


def _read(path: str) -> str:
    try:
        return os.fsdecode(Path(path).read_bytes())
    except OSError:  # a container may hide the process
        return ""


def _tasks_of_step() -> int:
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))


def _launcher_variables(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: text for name, text in environment.items() if name.startswith(_LAUNCHER_PREFIXES)}
