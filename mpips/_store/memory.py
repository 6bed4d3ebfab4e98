"""How much memory a node allows, and how much of it each server gets."""

import resource
import shutil
from functools import cache
from pathlib import Path

from mpips._units import format_bytes
from mpips.errors import InputError

LEAST_ARENA = 1 << 18
# The rest is for the workers' data, the dense arrays and MPI's own buffers.
MEMORY_SHARE = 0.6
SHM_SHARE = 0.75
_NO_LIMIT = 1 << 62
_SCRATCH_BYTES = 16 << 20


@cache
def keep_scratch_memory() -> None:
    """Have glibc keep a batch's freed buffers, which each call would otherwise fault in again.

    It raises its thresholds for giving memory back to suit the largest block freed so far.
    """
    bytes(_SCRATCH_BYTES)


def memory_limit(from_slurm: int = 0) -> int:
    """Return the bytes that this node, the job's limit and ``ulimit -v`` allow."""
    fields = dict(line.split(":") for line in Path("/proc/meminfo").read_text().splitlines())
    limits = [int(fields["MemAvailable"].split()[0]) * 1024, _job_limit(from_slurm)[0]]
    address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
    if address_space != resource.RLIM_INFINITY:
        limits.append(address_space // 3)
    return min(limits)


def _job_limit(from_slurm: int) -> tuple[int, str]:
    """Return the bytes at which the job is killed on this node, and who sets that limit."""
    # Not every site enforces Slurm's limits by a cgroup.
    by_slurm = from_slurm or _NO_LIMIT, "Slurm's --mem or --mem-per-cpu"
    return min((min(_cgroup_limits(), default=_NO_LIMIT), "this job's cgroup"), by_slurm)


def is_confined_by_slurm() -> bool:
    """Return whether Slurm limits the job's memory by a cgroup, which then says all."""
    in_job = "/job_" in Path("/proc/self/cgroup").read_text()
    return in_job and min(_cgroup_limits(), default=_NO_LIMIT) < _NO_LIMIT


@cache
def _cgroup_limits() -> list[int]:
    limits = []
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        # Slurm sets the limit on the job, above the cgroup of the task.
        for folder in Path(group), *Path(group).parents:
            file = Path("/sys/fs/cgroup", controllers, folder.relative_to("/"), name)
            if file.exists() and (text := file.read_text().strip()).isdigit():
                limits.append(int(text))
    return limits


def arena_size(
    requested: int | None, servers: int, ranks: int, host: str, from_slurm: int = 0
) -> int:
    """Return the bytes for each of the ``servers`` among this node's ``ranks``."""
    # A window with one rank is ordinary memory.
    shared = shutil.disk_usage("/dev/shm").free if ranks > 1 else _NO_LIMIT
    size = requested or int(
        min(memory_limit(from_slurm) * MEMORY_SHARE, shared * SHM_SHARE) / servers
    )
    needed = max(size, LEAST_ARENA) * servers
    limit, setter = _job_limit(from_slurm)
    if needed > limit:
        raise InputError(
            f"the {servers} server(s) on {host} may fill {format_bytes(needed)}, but {setter} "
            f"allows the node {format_bytes(limit)}; ask for more memory, "
            "or lower server_memory (--server-memory)"
        )
    if needed * 1.05 > shared:
        raise InputError(
            f"the {servers} server(s) on {host} need {format_bytes(needed * 1.05)} of /dev/shm, "
            f"which has {format_bytes(shared)} free; enlarge it (Docker: --shm-size), "
            "or lower server_memory (--server-memory)"
        )
    return max(size, LEAST_ARENA)
