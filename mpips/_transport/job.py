"""The job as one rank sees it: who plays which role, and how to reach them."""

from collections.abc import Callable
from dataclasses import dataclass, field

from mpi4py import MPI

from mpips._kernels.store.arena import Arena
from mpips._kernels.transport.signals import Board
from mpips._store.array_memory import ArrayMemory
from mpips._store.window import NodeWindow
from mpips._transport.calls import Calls
from mpips._transport.mailbox import Mailbox
from mpips._transport.roles import Roles
from mpips._transport.usage import Usage


@dataclass(frozen=True)
class Job:
    """What every role is given. ``mpips._launch.start`` makes it."""

    comm: MPI.Intracomm
    role_comm: MPI.Intracomm
    """The ranks of this one's role; colocated ranks count as workers."""
    roles: Roles
    rank: int
    server: int | None
    """This rank's number among the servers, if it is one; ``worker`` likewise."""
    worker: int | None
    host: str
    hosts: list[str]
    """Each rank's host, on the scheduler only."""
    node_members: dict[int, int]
    """For each rank of this node, its number within the node."""
    window: NodeWindow
    array_memory: ArrayMemory
    board: Board
    """The clock board of this node."""
    mailbox: Mailbox
    calls: Calls
    data_memory: int
    """The bytes that each worker of this node may keep of parsed data."""
    server_memory: int
    """The bytes for tables on all servers together."""
    abort: Callable[[BaseException], None]
    """Reports an error and ends all ranks. It returns only in a lone process."""
    usage: Usage = field(default_factory=Usage)

    @property
    def node(self) -> int:
        return self.roles.nodes[self.rank]

    def arena_of(self, rank: int) -> Arena | None:
        """Return the arena of the server at ``rank``, if it is on this node."""
        member = self.node_members.get(rank)
        return None if member is None else self.window.arena(member)
