"""All that ``mpips.torch`` uses of a worker beyond the public API. Importing starts no MPI."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar, cast

if TYPE_CHECKING:
    from mpi4py import MPI
    from numpy.typing import ArrayLike, NDArray

    from mpips._store.table_spec import TableSpec
    from mpips._tables.array import Array
    from mpips._tables.shared import Handle
    from mpips._tables.table import Table
    from mpips._worker.session import Session
    from mpips._worker.worker import Worker

Hook = Callable[[], object]
T = TypeVar("T")


@dataclass
class Framework:
    """A training framework's part in one worker's life."""

    comm: MPI.Intracomm
    """A communicator of all the workers, apart from the user's ``ps.comm``."""
    tie_clocks: Hook
    """Declares that the workers step together, so that a checkpoint finds them at one clock."""
    before_delivery: list[Hook] = field(default_factory=list)
    """Called where writes are due: at ``clock()``, a collective, and the end of a thread."""
    before_barrier: list[Hook] = field(default_factory=list)
    on_return: list[Hook] = field(default_factory=list)
    """Called when the user's function has returned, unless the job was stopped."""
    on_close: list[Hook] = field(default_factory=list)
    """Called on all workers when the job ends, the last one first."""
    rates_set: set[str] = field(default_factory=set)
    """The names of the tables and arrays whose learning rate the program has set."""
    _shared: dict[object, Any] = field(default_factory=dict)

    def shared(self, kind: Callable[..., T], *arguments: Hashable) -> T:
        """Return this worker's one ``kind(framework, *arguments)``, made at the first call."""
        if (key := (kind, *arguments)) not in self._shared:
            self._shared.setdefault(key, kind(self, *arguments))
        return self._shared[key]


def framework_of(ps: Worker) -> Framework:
    return ps._framework


def framework_of_table(table: Table) -> Framework:
    return cast("Session", table._owner).framework


def is_running(table: Table) -> bool:
    owner = cast("Session", table._owner)
    return not (owner.ended or owner.stop)


class UseWatcher:
    """While armed, calls ``hook`` before each use of a table, but for those within ``with``.

    It stands in for the table's access, so that it costs nothing when disarmed.
    """

    def __init__(self, table: Table, hook: Hook) -> None:
        self._table, self._access, self._hook = table, table._access, hook
        self._found = self._access

    def arm(self) -> None:
        self._table._access = cast(Any, self)

    def disarm(self) -> None:
        self._table._access = self._access

    def __enter__(self) -> None:
        self._found, self._table._access = self._table._access, self._access

    def __exit__(self, *_: object) -> None:
        if self._found is not self._access:
            self.arm()

    def __getattr__(self, name: str) -> Any:
        self._hook()
        return getattr(self._access, name)


def declaration_of(table: Table) -> TableSpec:
    """Return the table's optimizer, consistency model and other settings."""
    return table._spec


def clock_of(table: Table) -> int:
    """Return the clock of the worker, or the thread, that calls the table."""
    return table._owner.clocks.current().now


def moment_of(table: Table) -> tuple[int, int, int]:
    """Return a value that changes whenever a new read would have to show more than an old one."""
    return clock_of(table), table._owner.clocks.writes, table._owner.collectives


def reaches_other_nodes(table: Table) -> bool:
    return bool(table._shards.remote.any())


def group_of(table: Table) -> AbstractContextManager[None]:
    """Return ``ps.grouped()`` of the table's worker: the same object for all its tables."""
    return table._owner.clocks.outbox


def start_pull(array: Array, out: NDArray[Any] | None, ahead: int = 0) -> Handle[NDArray[Any]]:
    """Start ``array.pull(out)`` of so many clocks ``ahead``, which its slack must cover."""
    return array._start_pull(out, ahead)


def serve_until_all_arrive(ps: Worker) -> None:
    """Answer other nodes' requests until all workers are here, if workers serve. Collective.

    Once a worker computes, its serving thread answers late. That holds up workers in lock step.
    """
    job = ps._session.job
    if job.roles.colocated and not job.mailbox.one_node:
        job.mailbox.finish(ps._framework.comm.Ibarrier())


def assign(array: Array, values: ArrayLike) -> None:
    """Overwrite the array as ``put`` does, but keep the optimizer's state."""
    array._assign(values)


def start_push(array: Array, values: ArrayLike) -> Handle[None]:
    """Start ``array.push(values)``."""
    return array._start_push(values)
