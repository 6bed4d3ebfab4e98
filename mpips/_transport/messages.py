"""Every message that the roles exchange, other than keys and values. Importing starts no MPI.

A ``Request[T]`` is answered with a ``T``. Any other message has no answer.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeVar

if TYPE_CHECKING:
    from pathlib import Path

    from mpips._checkpoint import NamesFile, Snapshot, States
    from mpips._checkpoint.names import NamesRecord
    from mpips._checkpoint.shards import ShardRecord  # noqa: F401
    from mpips._datasets.spans import Piece  # noqa: F401
    from mpips._store.array_memory import ArrayPlace
    from mpips._store.stored_table import Place
    from mpips.errors import InputError, Preempted
    from mpips.initializers import Initializer
    from mpips.keys import KeyRange

Result = TypeVar("Result")
Positions = dict[str, list[int] | None]
"""How far a worker has read each dataset."""


class Request(Generic[Result]):
    """A message whose sender waits for an answer."""


# From the scheduler to every rank.


@dataclass
class Start:
    seed: int
    clock: int
    states: States
    scratch: Path | None
    """Where workers keep the names of keys until a save; None without a checkpoint folder."""
    continued: States | None = None
    column_checksums: dict[str, int] | None = None
    """Of the checkpoint that the job resumes or continues."""
    unmarked: Snapshot | None = None
    """That checkpoint, if it ``hides_old_columns``."""

    @property
    def saves(self) -> bool:
        return self.scratch is not None


@dataclass
class RefuseStart:
    error: InputError


@dataclass
class OpenWindow(Request[bool]):
    """Take part in making a window for arrays, of ``size`` bytes on each server, if MPI can."""

    number: int
    size: int
    one_sided: bool


@dataclass
class FindSlowest:
    """Look at this node's board, and send ``SlowestFound``."""

    stall: Stalled


@dataclass
class End:
    stop: Preempted | None


# From any rank to the scheduler.


@dataclass
class Signalled:
    name: str


@dataclass
class Failed:
    """Print ``text`` and abort the job."""

    text: str
    status: int


# The collectives that meet at the scheduler. Each is answered with its ``Result``.


class Collective(Generic[Result]):
    call: ClassVar[str]
    """The method that the user called, for error messages."""

    def agreed(self) -> dict[str, Any]:
        """Return what must be equal on all workers."""
        return vars(self)


class ShardMap(NamedTuple):
    """What a worker needs to reach a table or an array."""

    number: int
    ranges: list[KeyRange]
    places: list[Place]
    array_place: ArrayPlace | None
    seed: int
    init: Initializer | None
    restored: bool


class Members(NamedTuple):
    """The workers that have not returned, or None for all; and their arrays' types."""

    workers: list[int] | None
    dtypes: frozenset[str] = frozenset()


@dataclass
class Barrier(Collective[None]):
    call = "barrier"
    unsaved: bool = False
    """Whether the program has said that it cannot be saved here."""


@dataclass
class DeclareTable(Collective[tuple[ShardMap, int]]):
    """The result also names the first worker that has not returned."""

    call = "table"
    settings: dict[str, Any]
    spec: bytes
    """Pickled apart, since it may hold a user's rule, which only cloudpickle can send."""

    def agreed(self) -> dict[str, Any]:
        return self.settings


class DeclareArray(DeclareTable):
    call = "array"


@dataclass
class ArrayFilled(Collective[None]):
    call = "array"


@dataclass
class DeclareDataset(Collective[None]):
    call = "dataset"
    settings: dict[str, Any]
    description: dict[str, Any] | None  # it lists every file, so only the first worker sends it

    def agreed(self) -> dict[str, Any]:
        return self.settings


@dataclass
class Allreduce(Collective[Members]):
    call = "allreduce"
    op: str
    shape: tuple[int, ...]
    dtype: str

    def agreed(self) -> dict[str, Any]:
        return {"op": self.op, "shape": self.shape}


@dataclass
class SetLearningRate(Collective[None]):
    call = "set_lr"
    name: str
    lr: float


@dataclass
class Checkpoint(Collective[None]):
    call = "checkpoint"
    tag: str | None


@dataclass
class BeginRebalance(Collective[Members]):
    call = "rebalance"
    name: str
    ranges: list[KeyRange] | None


@dataclass
class EndRebalance(Collective[None]):
    call = "rebalance"
    name: str
    ranges: list[KeyRange]


# From a worker to the scheduler.


class Release(NamedTuple):
    """A collective's result or refusal, and the highest clock of any worker."""

    result: Any
    clock: int
    collectives: int
    """How many the job has completed."""
    running: int
    """How many workers have not returned."""


@dataclass
class Arrived(Request[Release]):
    """A worker has entered a collective."""

    worker: int
    clock: int
    collective: Collective[Any]
    at_safe_point: bool
    comm_calls: int
    """How many collectives the worker has begun on ``ps.comm``."""


@dataclass
class Returned(Request[None]):
    """A worker's function has returned. It is answered when the job ends."""

    worker: int
    clock: int
    positions: Positions
    comm_calls: int


@dataclass
class Paused(Request[None]):
    """A thread waits in ``clock()`` for a checkpoint. It is answered when it may go on."""

    worker: int
    thread: int
    clock: int
    floor: int
    """The oldest clock at which it still has a read to finish."""
    comm_calls: int
    tie: float
    """By how many clocks a worker may trail and still have to catch up for the checkpoint."""
    step_seconds: float
    can_continue: bool = True


@dataclass
class ThreadsChanged:
    """A worker has more running threads, or fewer. None that ended got further than ``clock``."""

    worker: int
    added: int
    clock: int


@dataclass
class Stalled:
    """A read has waited ``seconds`` for all workers to reach clock ``needed``."""

    worker: int
    needed: int
    seconds: float


@dataclass
class SlowestFound:
    """The worker that a stalled read is waiting for, and its clock."""

    stall: Stalled
    worker: int
    clock: int


@dataclass
class TakePiece(Request["Piece | None"]):
    """Ask for the next piece of an epoch, of ``least`` points or more if possible."""

    dataset: str
    worker: int
    epoch: int
    least: int
    may_steal: bool
    learned: tuple[int, int, float] | None
    """A stream, a chunk of it, and the share of the stream that ends with that chunk."""


@dataclass
class LeaveEpoch(Request[None]):
    """A worker has broken out of an epoch, and goes on to another."""

    dataset: str
    worker: int
    position: list[int]
    ordered: bool


@dataclass
class CloseEpoch(Request[bool]):
    """After an epoch's ``barriers``-th closing barrier, ask whether rows are left to read."""

    dataset: str
    epoch: int
    barriers: int
    ordered: bool


# From the scheduler to a worker.


@dataclass
class AskToPause:
    """From now on pause at every ``clock()``, or no longer."""

    wanted: bool


class SavedState(NamedTuple):
    record: Any
    positions: Positions
    names: list[NamesFile]
    """Scratch files with the names that the worker has given since it was last asked."""


@dataclass
class SaveState(Request[SavedState]):
    staging: Path
    names_expire: bool = False
    """If so, a key that is named again must be recorded again."""


# From the scheduler to a server.


class Beginning(NamedTuple):
    """How the job began, as far as its shards depend on that."""

    clock: int = 0
    earlier_steps: int = 0
    """The clocks of the runs that this one continues."""
    continues: bool = False
    """Whether what it restores is another run's."""
    incremental: bool = False


@dataclass
class CreateShard(Request["Place"]):
    """Make a shard and fill it from ``saved``, or give one that exists a new declaration."""

    index: int
    spec: bytes
    ranges: list[KeyRange]
    array_place: ArrayPlace | None
    lr: float
    saved: Snapshot | None
    beginning: Beginning


@dataclass
class UseRanges(Request[None]):
    """The table has been rebalanced, which changes the shares of ``max_rows``, and the routes."""

    index: int
    ranges: list[KeyRange]
    earlier_steps: int


@dataclass
class ServeNode(Request[None]):
    """From now on serve the requests about every shard of ``shards`` that is on this node."""

    shards: ShardMap


@dataclass
class ApplyStaged(Request[None]):
    """Apply every staged write, keeping what reads from clock ``floor`` on still need."""

    floor: int


@dataclass
class ChangeLearningRate(Request[None]):
    index: int
    lr: float
    clock: int


@dataclass
class ProbeFolder(Request[None]):
    """Refuse unless this node can write in ``folder``, which the scheduler has just made."""

    folder: Path


@dataclass
class ReportUsage(Request[dict[str, Any]]):
    """Asks a rank that is no worker for its entry in ``Worker.usage``."""


@dataclass
class VerifyShards(Request[None]):
    saved: Snapshot


@dataclass
class SaveShard(Request["ShardRecord"]):
    staging: Path
    held: dict[int, KeyRange]
    """The server's range of each table and array."""
    clock: int
    floor: int
    changes_only: bool
    """Whether a table may leave out the rows that the last save has."""


@dataclass
class SaveNames(Request[list["NamesRecord"]]):
    """Merge this server's share of ``sources`` into a checkpoint whose shards are written."""

    staged: Snapshot
    sources: list[NamesFile]
    expired: int
    """How many of the first sources lose the names of keys that have no row."""
    unchanged: bool
    """Whether the sources are just what a merge would write, and need only be copied."""


# From a server to the scheduler.


@dataclass
class Grown:
    """A server's tables and arrays have grown by ``size`` bytes since it last said so."""

    size: int
