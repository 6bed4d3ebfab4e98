"""Starts a launcher so that a job's warning reaches the ranks and kills nothing."""

import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

WARNINGS = (signal.SIGTERM, signal.SIGUSR1)
# Open MPI's programs handle SIGTERM even if it was ignored, but they do not unblock it.
_WITHOUT_SIGTERM = [sys.executable, "-m", "mpips._guard.without_sigterm"]
# Without the second, srun lets the other ranks wait for one that was killed.
_SETTINGS = {"I_MPI_JOB_SIGNAL_PROPAGATION": "1", "SLURM_KILL_BAD_EXIT": "1"}


def start(launcher: Sequence[str], variables: dict[str, str]) -> "subprocess.Popen[bytes]":
    command, environment = list(launcher), _SETTINGS | variables
    if open_mpi := open_mpi_daemon(launcher[0]):
        command = [*_WITHOUT_SIGTERM, *command]
        if int(variables.get("SLURM_JOB_NUM_NODES", 0)) > 1:
            setting, daemon = open_mpi
            environment.setdefault(setting, " ".join([*_WITHOUT_SIGTERM, daemon]))
    return subprocess.Popen(command, env=environment)


def hear_preemption(launcher: str, nodes: int, warn: Callable[[], None]) -> None:
    """Call ``warn`` when Slurm signals the job's steps, as it does to announce preemption.

    The ranks that mpiexec starts on the batch script's node are in no step, and hear nothing.
    """
    alone = nodes == 1 and Path(launcher).name != "srun"
    if nodes and (alone or open_mpi_daemon(launcher)) and shutil.which("srun"):
        threading.Thread(target=_listen_in_a_step, args=[warn], daemon=True).start()


def open_mpi_daemon(launcher: str) -> tuple[str, str] | None:
    """If ``launcher`` is Open MPI's, return the setting that names its daemon, and that name."""
    if not Path(launcher).name.startswith(("mpiexec", "mpirun")):
        return None
    version = subprocess.run([launcher, "--version"], capture_output=True, text=True).stdout
    if "OpenRTE" in version or "(Open MPI) 4." in version:
        return "OMPI_MCA_orte_launch_agent", "orted"
    return ("PRTE_MCA_prte_launch_agent", "prted") if "Open MPI" in version else None


def _listen_in_a_step(warn: Callable[[], None]) -> None:
    place = ["--overlap", "--nodes=1", "--ntasks=1", "--relative=0", "--mem=0"]
    command = ["srun", *place, "--mpi=none", "--job-name=mpips-guard", "cat"]
    # The step ends with its input, when this process exits.
    step = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    if step.wait() - 128 in WARNINGS:
        warn()
