"""The ``ps`` that a user's function is given."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

import numpy as np
from mpi4py import MPI
from numpy.typing import ArrayLike, DTypeLike, NDArray

from mpips._checkpoint import SavedModel, check_tag
from mpips._checks import whole
from mpips._datasets.dataset import Dataset
from mpips._datasets.declaration import Declaration
from mpips._store.array_spec import ArraySpec
from mpips._store.steps import MAX_THREADS
from mpips._store.table_spec import TableSpec
from mpips._tables.array import Array
from mpips._tables.table import Table
from mpips._transport.calls import outcomes
from mpips._transport.job import Job
from mpips._transport.mailbox import Topic
from mpips._transport.messages import Barrier, Checkpoint, ReportUsage, Start
from mpips._transport.usage import rank_report
from mpips._worker.communicator import CountingComm
from mpips._worker.declarations import Declarations
from mpips._worker.group import Group
from mpips._worker.session import Session
from mpips._worker.threads import run_threads
from mpips.consistency import ASP, Consistency
from mpips.data.columns.refitting import follow_checkpoint
from mpips.data.tables.inputs import as_input
from mpips.filters import Filter
from mpips.initializers import Initializer
from mpips.keys import KeyRange, Keys
from mpips.optim import Optimizer

Result = TypeVar("Result")
_ASP = ASP()


class Worker:
    """One worker of a running job. A collective must be called by all that have not returned."""

    rank: int
    """This worker's number, from 0."""
    size: int
    """The number of workers that the job started with."""
    seed: int
    state: dict[Any, Any]
    """Saved in every checkpoint: JSON values, arrays, and objects with a ``state_dict()``."""
    restored: Sequence[dict[Any, Any]]
    """The ``state`` of each worker of the checkpoint that the job resumed from; else empty."""
    continued: Sequence[dict[Any, Any]]
    """Likewise for the run in ``continue_from``; empty once the job resumes its own checkpoint."""

    def __init__(self, job: Job, comm: CountingComm, start: Start) -> None:
        self.rank, self.size, self.seed = comm.rank, comm.size, start.seed
        self.state, self.restored = {}, start.states
        follow_checkpoint(start.column_checksums or {})
        if start.unmarked:
            SavedModel(start.unmarked)  # Columns follow every checkpoint that has been opened
        self.continued = () if start.continued is None else start.continued
        self._dropped: dict[str, dict[str, int]] = {}
        self._comm, self._saves, self._unsaved = comm, start.saves, False
        self._session = Session(job, comm, start, lambda: self.state)
        self._declarations = Declarations(self._session, self.barrier)
        self._group = Group(self._session)
        self._framework = self._session.framework
        self._framework.on_close.append(self._group.free)

    @property
    def comm(self) -> MPI.Intracomm:
        """A communicator of the workers. Calls on it cannot skip one that has returned."""
        return self._comm

    @property
    def step(self) -> int:
        """The clock of this worker, or of the calling thread inside ``threads``."""
        return self._session.clocks.current().now

    def clock(self) -> None:
        """End a step. A checkpoint that is due is taken here."""
        self._session.clock()

    def grouped(self) -> AbstractContextManager[None]:
        """Return a block whose asynchronous calls may travel together, as one message a node.

        What has gathered is sent when a handle is waited for, at ``clock()``, and at the end.
        """
        return self._session.clocks.outbox

    def table(
        self,
        name: str,
        dim: int = 1,
        dtype: DTypeLike = "float32",
        *,
        optimizer: Optimizer | None = None,
        init: Initializer | None = None,
        consistency: Consistency = _ASP,
        key_range: KeyRange | None = None,
        cache_rows: int = 0,
        admit_after: int = 1,
        filters: Iterable[Filter] = (),
        max_rows: int | None = None,
        expire_after: int | None = None,
        storage: DTypeLike | None = None,
        combine: bool = False,
    ) -> Table:
        """Declare a sparse table; it comes back filled if the job resumed. Collective.

        Past ``max_rows``, the rows longest without a write make room; a row also goes
        ``expire_after`` clocks after its last. ``storage="float16"`` halves the values' memory.
        With ``combine``, a node's workers talk as one, and all workers' pushes make one step.
        """
        spec = TableSpec(
            name=name,
            dim=dim,
            dtype=np.dtype(dtype),
            optimizer=optimizer,
            init=init,
            consistency=consistency,
            key_range=key_range,
            admit_after=admit_after,
            max_rows=max_rows,
            expire_after=expire_after,
            storage=None if storage is None else np.dtype(storage).name,
            filters=tuple(filters) if isinstance(filters, Iterable) else (filters,),
            combine=combine,
            seed=self.seed,
        )
        return self._declarations.table(spec, whole(f"{spec}: cache_rows", cache_rows))

    def array(
        self,
        name: str,
        shape: int | Sequence[int],
        dtype: DTypeLike = "float32",
        *,
        optimizer: Optimizer | None = None,
        init: Initializer | NDArray[Any] | None = None,
        consistency: Consistency = _ASP,
    ) -> Array:
        """Declare a dense array; ``init`` may be its first values, equal on all. Collective."""
        spec = ArraySpec(
            name=name,
            shape=tuple(shape) if isinstance(shape, Sequence) else (shape,),
            dtype=np.dtype(dtype),
            optimizer=optimizer,
            init=None if isinstance(init, np.ndarray) else init,
            consistency=consistency,
            seed=self.seed,
        )
        return self._declarations.array(spec, init if isinstance(init, np.ndarray) else None)

    def dataset(
        self,
        name: str,
        paths: Any,
        *,
        format: Any = None,
        batch_size: int = 1024,
        shuffle: bool = True,
        skip_bad_lines: bool = False,
        cache: bool = True,
        subset: tuple[float, float] | None = None,
        exact: bool = False,
        separator: str | None = None,
        header: bool | None = None,
        encoding: str | None = None,
    ) -> Dataset[Any]:
        """Declare files, or a table in memory, to be shared out among the workers. Collective.

        With ``cache``, later epochs reuse parsed rows as far as memory allows. The other options
        are those of ``mpips.data.read``.
        """
        declared = Declaration(
            as_input(paths, separator, header, encoding),
            None if name in self._session.datasets else self,  # a repeat need not be collective
            self.name_keys,
            format=format,
            batch_size=batch_size,
            shuffle=shuffle,
            skip_bad_lines=skip_bad_lines,
            cache=cache,
            subset=subset,
            exact=exact,
        )
        return self._declarations.dataset(name, declared)

    def name_keys(self, strings: Any, keys: ArrayLike | None = None) -> Keys:
        """Return ``hash_strings(strings)``, or ``keys``, and have checkpoints keep their names.

        Beside ``keys``, ``strings`` may be a function that gives the names at some indices.
        """
        return self._session.naming.name_keys(strings, keys)

    def barrier(self) -> None:
        """Wait for all. Afterwards every clock is the highest, and every write is visible."""
        for hook in list(self._framework.before_barrier):
            hook()
        self._session.meet(Barrier(self._unsaved))

    @contextmanager
    def unsaved(self) -> Iterator[None]:
        """Give a block at whose barriers the job is not saved, as while ``state`` is half built."""
        outer, self._unsaved = self._unsaved, True
        try:
            yield
        finally:
            self._unsaved = outer

    def allreduce(self, value: Any, op: str = "sum") -> Any:
        """Return the ``"sum"``, ``"min"`` or ``"max"`` of a number or an array. Collective."""
        return self._group.allreduce(value, op)

    def checkpoint(self, tag: str | None = None) -> None:
        """Take a checkpoint now; a tagged one is kept until the tag moves. Collective."""
        if not self._saves:
            raise ValueError("checkpoint() needs a folder; pass checkpoint_dir to mpips.run")
        if tag is not None:
            check_tag(tag)
        self._session.meet(Checkpoint(tag))

    def rebalance(self, table: Table, ranges: Sequence[KeyRange] | None = None) -> None:
        """Move rows to ``ranges``, one per server, or to even out keys and traffic. Collective.

        Like ``barrier``, it makes every earlier write visible.
        """
        if not isinstance(table, Table):
            raise TypeError(f"rebalance takes what ps.table returned, not {table!r}")
        self._group.rebalance(table._shards, ranges)

    def retune(self, table: Table, optimizer: Optimizer) -> None:
        """Give a table's optimizer new settings; its kind and state stay. Collective.

        It begins with a barrier.
        """
        if not isinstance(table, Table):
            raise TypeError(f"retune takes what ps.table returned, not {table!r}")
        self._declarations.retune(table, optimizer)
        self._framework.rates_set.add(table.name)

    def clear(self, table: Table | Array) -> None:
        """Make a table or an array as it was declared, with no rows, state or admission counts.

        Collective. It begins and ends with a barrier.
        """
        if not isinstance(table, Table | Array):
            raise TypeError(f"clear takes what ps.table or ps.array returned, not {table!r}")
        self.barrier()
        if isinstance(table, Array):
            self._declarations.reset(table, lambda number: self.allreduce(number, "min"))
            self.barrier()
            return
        found = [keys for keys, _ in table.scan(part=(self.rank, self.size))]
        self.barrier()
        for keys in found:
            table.delete(keys)
        if table._spec.admit_after > 1:
            for shard in table._shards.maintenance[self.rank :: self.size]:
                shard.clear_sketch()
        self.barrier()

    def threads(self, fn: Callable[[int], Result], n: int) -> list[Result]:
        """Return ``fn(0)`` to ``fn(n - 1)``, each run on a thread with its own clock and cache."""
        return run_threads(self._session, fn, whole("threads: n", n, least=1, most=MAX_THREADS))

    @property
    def server_memory(self) -> int:
        """The bytes that all servers together have for tables."""
        return self._session.job.server_memory

    def usage(self) -> list[dict[str, Any]]:
        """Return each rank's role, host, peak memory and time, on the first worker. Collective.

        The other workers get an empty list. No worker may have retired.
        """
        job = self._session.job
        seconds = job.usage.of_worker(self._session.clocks.stats.report(0)["seconds"])
        workers = self.comm.gather(rank_report(job.rank, job.roles, job.host, seconds))
        if not workers:
            return []
        others = sorted(set(range(len(job.roles.nodes))).difference(job.roles.workers))
        answers = [job.calls.call(rank, ReportUsage()) for rank in others]
        return sorted([*workers, *outcomes(answers)], key=lambda report: report["rank"])

    def stats(self) -> dict[str, Any]:
        """Return this worker's traffic per server, staleness, cache hits and time, as JSON.

        ``dropped`` has the rows that each bounded table has lost, on all servers together.
        """
        session, sent = self._session, self._session.job.mailbox.sent_by_topic
        if not (session.ended or session.stop):
            self._dropped = {each.spec.name: each.dropped() for each in self._declarations.aged}
        report = session.clocks.stats.report(sent[Topic.CALL] + sent[Topic.CLOCK])
        return report | {"dropped": self._dropped}
