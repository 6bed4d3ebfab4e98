"""How much memory a node allows, and how much of it each server gets."""

import resource
import shutil
from collections.abc import Iterator
from pathlib import Path

from mpips._units import format_bytes
from mpips.errors import InputError

LEAST_ARENA = 1 << 18
# The rest is for the workers' data, the dense arrays and MPI's own buffers.
MEMORY_SHARE = 0.6
SHM_SHARE = 0.75
_SCRATCH_BYTES = 16 << 20


def keep_scratch_memory() -> None:
    """Have glibc keep a batch's freed buffers, which each call would otherwise fault in again.

    It raises its thresholds for giving memory back to suit the largest block freed so far.
    """
    bytes(_SCRATCH_BYTES)


def memory_limit() -> int:
    """Return the bytes that this node, this process's cgroups and ``ulimit -v`` allow."""
    fields = dict(line.split(":") for line in Path("/proc/meminfo").read_text().splitlines())
    limits = [int(fields["MemAvailable"].split()[0]) * 1024, *_cgroup_limits()]
    address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
    if address_space != resource.RLIM_INFINITY:
        limits.append(address_space // 3)
    return min(limits)


def _cgroup_limits() -> Iterator[int]:
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        # Slurm sets the limit on the job, above the cgroup of the task.
        for folder in Path(group), *Path(group).parents:
            file = Path("/sys/fs/cgroup", controllers, folder.relative_to("/"), name)
            if file.exists() and (text := file.read_text().strip()).isdigit():
                yield int(text)


def arena_size(requested: int | None, servers: int, ranks: int, host: str) -> int:
    """Return the bytes for each of the ``servers`` among this node's ``ranks``."""
    # A window with one rank is ordinary memory.
    shared = shutil.disk_usage("/dev/shm").free if ranks > 1 else 1 << 62
    size = requested or int(min(memory_limit() * MEMORY_SHARE, shared * SHM_SHARE) / servers)
    needed = max(size, LEAST_ARENA) * servers
    if needed * 1.05 > shared:
        raise InputError(
            f"the {servers} server(s) on {host} need {format_bytes(needed * 1.05)} of /dev/shm, "
            f"which has {format_bytes(shared)} free; enlarge it (Docker: --shm-size), "
            "or lower server_memory (--server-memory)"
        )
    return max(size, LEAST_ARENA)
