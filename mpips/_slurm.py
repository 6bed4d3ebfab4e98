"""Asks Slurm for the job's limits. Its variables may be inherited from another job."""

import functools
import logging
import math
import os
import re
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress

from mpips._units import parse_seconds
from mpips.errors import InputError

logger = logging.getLogger("mpips")
_ANSWER_SECONDS = 10


def ask_slurm(*command: str, variables: Mapping[str, str] | None = None) -> str:
    """Return what one of Slurm's commands prints, or nothing if it fails."""
    # A user's own defaults could filter the job out, or change the columns.
    given = os.environ if variables is None else variables
    plain = {name: value for name, value in given.items() if not name.startswith("SQUEUE_")}
    try:
        return subprocess.check_output(
            command,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=plain,
            text=True,
            timeout=_ANSWER_SECONDS,
        )
    except (OSError, subprocess.SubprocessError):
        return ""


def job_field(name: str) -> str | None:
    """Return one of ``squeue --Format``'s fields for this job, if Slurm answers."""
    job = os.environ.get("SLURM_JOB_ID", "")
    listing = ask_slurm("squeue", "--noheader", "--jobs", job, "--Format", f"JobID:40,{name}:0")
    # The id of an array's last task lists the whole array.
    return {row[0]: row[1] for row in map(str.split, listing.splitlines()) if row[1:]}.get(job)


def slurm_seconds_left() -> float:
    """Return the time until the Slurm job ends; infinity outside Slurm or with no limit."""
    if not (job := os.environ.get("SLURM_JOB_ID")):
        return math.inf
    # squeue comes first: unlike the variable, it knows of a limit changed since the job began.
    if (left := job_field("TimeLeft") or "") == "UNLIMITED":
        return math.inf
    with suppress(InputError):
        return parse_seconds(f"0:{left:0>5}" if left.count(":") == 1 else left, "squeue's answer")
    if (end := os.environ.get("SLURM_JOB_END_TIME", "")).isdigit():
        return max(0.0, int(end) - time.time())
    logger.warning("squeue cannot say when job %s ends; set a time limit to save before it", job)
    return math.inf


@functools.cache
def memory_by_node() -> dict[str, int]:
    """Return the bytes that Slurm has given the job on each node; 0 is no limit.

    It covers all components of a heterogeneous job. One rank asks for all, to spare the controller.
    """
    job = os.environ.get("SLURM_JOB_ID_HET_GROUP_0") if _is_heterogeneous() else None
    if not (job := job or os.environ.get("SLURM_JOB_ID")):
        return {}
    sizes: dict[str, int] = {}
    for record in ask_slurm("scontrol", "show", "job", "--details", job).split("\n\n"):
        # The id of an array's last task shows the whole array.
        if re.search(rf"\b(Het)?JobId={job}\b", record):
            for nodes, megabytes in re.findall(r"\bNodes=(\S+) CPU_IDs=\S+ Mem=(\d+)", record):
                is_range = "[" in nodes
                names = ask_slurm("scontrol", "show", "hostnames", nodes) if is_range else nodes
                for name in names.replace(",", " ").split():
                    sizes[name] = sizes.get(name, 0) + (int(megabytes) << 20)
    return sizes


def _is_heterogeneous() -> bool:
    ids = (text for name, text in os.environ.items() if name.startswith("SLURM_JOB_ID_HET_GROUP_"))
    return os.environ.get("SLURM_JOB_ID", "") in ids


def memory_of_this_node(by_node: dict[str, int]) -> int:
    """Return this node's entry in ``memory_by_node()``, or else what the variables make certain."""
    if by_node:
        # Under mpiexec, SLURMD_NODENAME may name the node of the batch script.
        host = os.uname().nodename
        known = [by_node[name] for name in (host, host.partition(".")[0]) if name in by_node]
        return known[0] if known else max(by_node.values()) * all(by_node.values())
    per_node, per_cpu = (os.environ.get(f"SLURM_MEM_PER_{unit}", "") for unit in ("NODE", "CPU"))
    # A job has only one of the two, so the other is inherited. In a heterogeneous job they are
    # those of the first component.
    if (per_node and per_cpu) or any("_HET_" in name for name in os.environ):
        return 0
    if per_cpu.isdigit():
        # A list such as "32(x2),16". Its largest count never refuses a job that fits.
        counts = re.findall(r"(?:^|,)(\d+)", os.environ.get("SLURM_JOB_CPUS_PER_NODE", ""))
        return max(map(int, counts), default=0) * int(per_cpu) << 20
    return int(per_node) << 20 if per_node.isdigit() else 0
