"""Sets up one rank's part of a job: its communicators, roles, memory and mailbox."""

import os
from contextlib import ExitStack
from typing import NamedTuple

from mpi4py import MPI

from mpips._kernels.transport.signals import Board, Wakeup
from mpips._launch import cores
from mpips._launch.failure import Failure
from mpips._launch.roles import assign_roles
from mpips._slurm import memory_by_node, memory_of_this_node
from mpips._store.array_memory import ArrayMemory
from mpips._store.memory import arena_size, is_confined_by_slurm, keep_scratch_memory, memory_limit
from mpips._store.window import NodeWindow
from mpips._transport.board import slots_of
from mpips._transport.calls import Calls
from mpips._transport.job import Job
from mpips._transport.mailbox import Mailbox, Topic
from mpips._transport.roles import SCHEDULER, Roles
from mpips.errors import InputError

DATA_MEMORY_SHARE = 0.25


class _Neighbour(NamedTuple):
    """A rank of this node."""

    rank: int
    cores: set[int]
    pid: int
    pid_namespace: int


def start_job(
    given: MPI.Intracomm, servers: int | str, server_memory: int | None, cleanup: ExitStack
) -> Job:
    """Collective over ``given``. Raises on all ranks or none; ``cleanup`` frees it all."""
    comm = given.Dup()
    cleanup.callback(comm.Free)
    rank, host = comm.rank, MPI.Get_processor_name()
    node = MPI.Intracomm(comm.Split_type(MPI.COMM_TYPE_SHARED, rank))
    cleanup.callback(node.Free)
    namespace = os.stat("/proc/self/ns/pid").st_ino
    neighbours = node.allgather(_Neighbour(rank, os.sched_getaffinity(0), os.getpid(), namespace))
    members = {neighbour.rank: member for member, neighbour in enumerate(neighbours)}
    roles, hosts = _register(comm, neighbours[0].rank, host, servers)
    server = roles.servers.index(rank) if rank in roles.servers else None
    worker = roles.workers.index(rank) if rank in roles.workers else None
    failure = Failure(f"rank {rank} ({roles.name(rank)}) on {host}", alone=comm.size == 1)
    local_servers = len(members.keys() & roles.servers)
    from_slurm = _memory_from_slurm(comm)
    arena_bytes = _agree_on_memory(comm, server_memory, local_servers, node.size, host, from_slurm)
    all_arenas = comm.allreduce(0 if server is None else arena_bytes)
    local_workers = len(members.keys() & roles.workers)
    data_memory = int(memory_limit(from_slurm) * DATA_MEMORY_SHARE / max(1, local_workers))
    try:
        role = 0 if worker is not None else 1 if server is not None else 2
        role_comm = MPI.Intracomm(comm.Split(role, rank))
        cleanup.callback(role_comm.Free)

        slots = len(slots_of(roles, roles.nodes[rank]))
        board_bytes = Board.size(slots) if node.rank == 0 else 0
        own_bytes = 0 if server is None else arena_bytes
        window = NodeWindow(node, board_bytes, own_bytes, f"server {server} on {host}")
        cleanup.callback(window.free)
        wakeups = {rank: Wakeup(window.wakeup(member)) for rank, member in members.items()}
        whole = SCHEDULER in members
        board = Board(window.extra(0), slots, whole, len(roles.workers), wakeups.values())
        array_memory = ArrayMemory(comm, node, members, serves=server is not None)
        cleanup.callback(array_memory.free)

        mailbox = Mailbox(comm, wakeups, failure.end_job)
        cleanup.callback(mailbox.close)
        mailbox.handlers[Topic.VIEW] = lambda message: board.hear(*message.numbers)
        calls = Calls(mailbox)
        failure.connect(calls)
        _share_node(neighbours, node.rank, roles, failure, cleanup)
    except Exception as error:
        failure.end_job(error)
        raise
    return Job(
        comm=comm,
        role_comm=role_comm,
        roles=roles,
        rank=rank,
        server=server,
        worker=worker,
        host=host,
        hosts=hosts,
        node_members=members,
        window=window,
        array_memory=array_memory,
        board=board,
        mailbox=mailbox,
        calls=calls,
        data_memory=data_memory,
        server_memory=all_arenas,
        abort=failure.end_job,
    )


def _register(
    comm: MPI.Intracomm, node: int, host: str, servers: int | str
) -> tuple[Roles, list[str]]:
    """Return the roles and, on the scheduler, each rank's host."""
    threaded = MPI.Query_thread() == MPI.THREAD_MULTIPLE
    registry = comm.gather((node, host, threaded), SCHEDULER) or []
    nodes = [node for node, _, _ in registry]
    roles: Roles | InputError | None = None
    if comm.rank == SCHEDULER:
        try:
            roles = assign_roles(nodes, servers, all(entry[2] for entry in registry))
            if roles.colocated and len(registry) > 1 and not roles.threaded:
                raise InputError(
                    "colocated servers need MPI_THREAD_MULTIPLE, which this MPI does not "
                    "provide; give a number of dedicated servers instead (--servers 1)"
                )
        except InputError as error:
            roles = error
    if isinstance(roles := comm.bcast(roles, SCHEDULER), InputError):
        raise roles
    assert roles is not None
    return roles, [host for _, host, _ in registry]


def _memory_from_slurm(comm: MPI.Intracomm) -> int:
    """Return what Slurm allows the job on this node, or 0 if that is for the cgroup to say."""
    by_node = None if comm.rank or is_confined_by_slurm() else memory_by_node()
    by_node = comm.bcast(by_node)
    return 0 if by_node is None else memory_of_this_node(by_node)


def _agree_on_memory(
    comm: MPI.Intracomm, requested: int | None, servers: int, ranks: int, host: str, from_slurm: int
) -> int:
    """Return the bytes of each of this node's ``servers``, or raise on all ranks."""
    size, refusals = 0, []
    try:
        size = arena_size(requested, servers, ranks, host, from_slurm) if servers else 0
    except InputError as error:
        refusals = [str(error)]
    if refusals := comm.allreduce(refusals, max):
        raise InputError(refusals[0])
    return size


def _share_node(
    neighbours: list[_Neighbour], member: int, roles: Roles, failure: Failure, cleanup: ExitStack
) -> None:
    """Keep to this rank's share of the cores, and watch that the node's next rank lives."""
    working = set(roles.workers)
    own, following = neighbours[member], neighbours[(member + 1) % len(neighbours)]
    others = [neighbour.cores for neighbour in neighbours if neighbour.rank in working]
    cores.limit_threads(cores.share_of_cores(own.cores, others), cleanup)
    keep_scratch_memory()
    visible = following.pid_namespace == own.pid_namespace
    if following is not own and visible and os.path.exists(f"/proc/{following.pid}"):
        failure.watch(following.pid, following.rank, cleanup)
