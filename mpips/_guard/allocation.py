"""Fits a launch to the nodes that a Slurm job has left. It outlives a node under ``--no-kill``."""

import re
import shutil
import time
from collections.abc import Callable
from typing import NamedTuple

from mpips._slurm import ask_slurm, job_field

# Twice the default of SlurmdTimeout, after which Slurm takes a silent node from the job.
_PATIENCE_SECONDS = 600
_SECONDS_BETWEEN_TRIES = 2
_OPTION_OF = {
    "SLURM_NTASKS": re.compile(r"(-n|--?np|--ntasks)=?(\d*)"),
    "SLURM_JOB_NUM_NODES": re.compile(r"(-N|--nodes)=?(\d*)"),
}


class Launch(NamedTuple):
    command: list[str]
    variables: dict[str, str]


def on_nodes_left(first: Launch, cancelled: Callable[[], bool]) -> Launch:
    """Return the ``first`` launch without the nodes that have failed, once the others answer."""
    if int(first.variables.get("SLURM_JOB_NUM_NODES", 0)) < 2 or not shutil.which("srun"):
        return first
    deadline, before = time.monotonic() + _PATIENCE_SECONDS, first.variables["SLURM_JOB_NODELIST"]
    while nodes := job_field("NodeList"):
        launch = without_lost_nodes(first, _hosts(before), _hosts(nodes))
        if _all_answer(launch) or cancelled() or time.monotonic() > deadline:
            return launch
        time.sleep(_SECONDS_BETWEEN_TRIES)
    return first


def without_lost_nodes(first: Launch, before: list[str], left: list[str]) -> Launch:
    """Return a launch in which each node that is ``left`` has the ranks that it had."""
    kept = [place for place, node in enumerate(before) if node in left]
    if len(kept) in (0, len(before)):
        return first
    old, new = first.variables, {}
    for name in old.keys() & {"SLURM_TASKS_PER_NODE", "SLURM_JOB_CPUS_PER_NODE"}:
        runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", old[name])  # such as "32(x2),16"
        counts = [count for count, times in runs for _ in range(int(times or 1))]
        new[name] = ",".join(counts[place] for place in kept)
    new |= dict.fromkeys(["SLURM_JOB_NODELIST", "SLURM_NODELIST"], ",".join(left))
    new |= dict.fromkeys(["SLURM_JOB_NUM_NODES", "SLURM_NNODES"], str(len(left)))
    if "SLURM_NTASKS" in old:
        tasks = sum(map(int, new["SLURM_TASKS_PER_NODE"].split(",")))
        new |= dict.fromkeys(["SLURM_NTASKS", "SLURM_NPROCS"], str(tasks))
    command = first.command
    for name in _OPTION_OF.keys() & new.keys():
        command = _with_count(command, _OPTION_OF[name], int(new[name]), int(old[name]))
    return Launch(command, old | new)


def _with_count(command: list[str], option: re.Pattern[str], now: int, before: int) -> list[str]:
    """Shrink the number that one of the launcher's own options gives, in this proportion."""
    words = list(command)
    for place, word in enumerate(words[1:-1], 1):
        if shutil.which(word):
            break  # the program, whose arguments follow
        if match := option.fullmatch(word):
            place += not match[2]
            if (count := match[2] or words[place]).isdigit():
                words[place] = words[place].replace(count, str(max(1, int(count) * now // before)))
    return words


def _hosts(nodes: str) -> list[str]:
    return ask_slurm("scontrol", "show", "hostnames", nodes).split()


def _all_answer(launch: Launch) -> bool:
    count = launch.variables["SLURM_JOB_NUM_NODES"]
    place = ["--overlap", f"--nodes={count}", f"--ntasks={count}", "--mem=0", "--mpi=none"]
    probe = ["srun", *place, "--job-name=mpips-guard", "echo", "here"]
    return ask_slurm(*probe, variables=launch.variables).split() == ["here"] * int(count)
