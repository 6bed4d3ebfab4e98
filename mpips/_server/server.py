"""A server: it makes, serves, saves and restores its shards, at the scheduler's order."""

import pickle
from contextlib import AbstractContextManager, ExitStack, nullcontext

from mpips._checkpoint import ArrayPart, write_names, write_shard
from mpips._checkpoint.name_merging import copy_names
from mpips._checkpoint.names import NamesRecord
from mpips._checkpoint.shards import PackedSketches, ShardRecord
from mpips._kernels.store import ledger
from mpips._server.combiner import Combiner
from mpips._server.node_service import NodeService
from mpips._server.saved_rows import part_to_save, restore
from mpips._store.array_spec import ArraySpec
from mpips._store.steps import FOREVER, Stamp
from mpips._store.stored_array import StoredArray, slice_bytes
from mpips._store.stored_table import Place, StoredTable, create_table
from mpips._store.table_spec import TableSpec
from mpips._transport import messages
from mpips._transport.job import Job
from mpips._transport.roles import SCHEDULER
from mpips.errors import CheckpointError

_LEAST_REPORTED_GROWTH = 16 << 20


def open_array_window(job: Job, order: messages.OpenWindow) -> bool:
    """Collective over all ranks of the job."""
    # Making a window spins, so first wait quietly for everyone.
    job.mailbox.finish(job.comm.Ibarrier())
    return job.array_memory.open(order.number, order.size, order.one_sided)


class Server:
    def __init__(self, job: Job) -> None:
        arena = job.arena_of(job.rank)
        assert arena is not None and job.server is not None
        self._job, self._arena, self._index = job, arena, job.server
        self._tables: dict[int, StoredTable] = {}
        self._sketches: PackedSketches = {}
        self._arrays: dict[int, StoredArray] = {}
        self._places: dict[int, Place] = {}
        self._node_service = NodeService(job)
        self._combiner: Combiner | None = None
        job.calls.serve(messages.ServeNode, self._serve_node)
        job.calls.serve(messages.CreateShard, self._create_shard)
        job.calls.serve(messages.UseRanges, self._use_ranges)
        job.calls.serve(messages.ProbeFolder, self._probe)
        job.calls.serve(messages.VerifyShards, self._verify)
        job.calls.serve(messages.SaveShard, self._save)
        job.calls.serve(messages.SaveNames, self._save_names)
        # These two apply writes. If that fails some are lost, so the job must not go on.
        job.calls.serve(messages.ApplyStaged, self._apply_staged, refusals=())
        job.calls.serve(messages.ChangeLearningRate, self._set_lr, refusals=())
        self._array_bytes = self._reported_bytes = 0

    def report_growth(self) -> None:
        """Tell the scheduler when the tables have grown by an eighth, so that it saves in time."""
        grown = self._arena.used + self._array_bytes - self._reported_bytes
        if grown > _LEAST_REPORTED_GROWTH and grown > self._reported_bytes >> 3:
            self._reported_bytes += grown
            self._job.calls.tell(SCHEDULER, messages.Grown(grown))

    def _create_shard(self, order: messages.CreateShard) -> Place:
        spec, index, workers = pickle.loads(order.spec), order.index, len(self._job.roles.workers)
        if isinstance(spec, ArraySpec):
            if index not in self._places:
                offset = ledger.create(self._arena, str(spec), workers, order.lr)
                self._places[index] = Place(shard=0, ledger=offset)
            self._declare_array(spec, order)
            return self._places[index]
        if index not in self._places:
            tracked = order.beginning.incremental
            self._places[index] = create_table(self._arena, spec, workers, order.lr, tracked)
        self._tables[index] = table = StoredTable(self._arena, self._places[index], spec)
        table.ledger.lr = order.lr
        clock, earlier_steps, continues, _ = order.beginning
        quota = spec.quotas(order.ranges)[self._index]
        table.shard.set_limits(quota, spec.expire_after or 0, earlier_steps)
        if table.ages:
            table.ages.settle(Stamp(0, clock=clock, floor=clock))
        if order.saved:
            evicted, expired, turnover = order.saved.losses(
                spec.name, self._index, len(order.ranges)
            )
            table.shard.losses = (0, 0, turnover) if continues else (evicted, expired, turnover)
            restore(table, order.ranges[self._index], quota, order.saved)
        table.shard.trim()
        return self._places[index]._replace(queue=self._combine(spec, order) if spec.combine else 0)

    def _combine(self, spec: TableSpec, order: messages.CreateShard) -> int:
        """Combine this server's share of the node's traffic, and return the queue for it."""
        combiners = self._job.roles.combiners(self._job.node)
        if not (servers := [far for far, own in combiners.items() if own == self._index]):
            return 0
        self._combiner = self._combiner or Combiner(self._job, self._arena, servers)
        self._combiner.add(spec, order.index, order.ranges)
        return self._combiner.queue

    def _use_ranges(self, order: messages.UseRanges) -> None:
        if self._combiner:
            self._combiner.use_ranges(order.index, order.ranges)
        table = self._tables[order.index]
        quota = table.spec.quotas(order.ranges)[self._index]
        table.shard.set_limits(quota, table.spec.expire_after or 0, order.earlier_steps)
        table.shard.trim()

    def _declare_array(self, spec: ArraySpec, order: messages.CreateShard) -> None:
        job, held, is_new = self._job, order.ranges[self._index], order.index not in self._arrays
        assert order.array_place is not None
        own = ledger.Ledger(self._arena, self._places[order.index].ledger, str(spec))
        own.lr = order.lr
        array = StoredArray(job.array_memory, order.array_place, job.rank, own, spec, held)
        self._arrays[order.index] = array
        if is_new:
            array.initialize()
            self._array_bytes += slice_bytes(spec, held.size)
        if order.saved:
            with array.locked(True):
                steps = order.saved.read_array(spec.name, held.begin, array.values, array.state)
                array.step_count[0] = steps

    def _serve_node(self, order: messages.ServeNode) -> None:
        self._node_service.add(self._stored()[order.shards.number].spec, order.shards)

    def _stored(self) -> dict[int, StoredTable | StoredArray]:
        return {**self._tables, **self._arrays}

    def _apply_staged(self, order: messages.ApplyStaged) -> None:
        for stored in self._stored().values():
            if stored.steps:
                stored.steps.apply_before(FOREVER, order.floor)

    def _set_lr(self, order: messages.ChangeLearningRate) -> None:
        stored = self._stored()[order.index]
        # Finished steps keep the rate under which they were pushed.
        if stored.steps:
            stored.steps.apply_before(order.clock, order.clock)
        stored.ledger.lr = order.lr

    def _probe(self, order: messages.ProbeFolder) -> None:
        folder = order.folder
        try:
            (folder / str(self._index)).touch()
        except OSError as error:
            raise CheckpointError(
                f"{folder.parent} cannot be written from rank {self._job.rank} on "
                f"{self._job.host}: {error.strerror}; use a folder that all nodes share"
            ) from error

    def _verify(self, order: messages.VerifyShards) -> None:
        order.saved.verify(self._index, len(self._job.roles.servers))

    def _saving(self) -> AbstractContextManager[None]:
        """A worker on this rank counts the whole of its pause."""
        return self._job.usage.save() if self._job.worker is None else nullcontext()

    def _save(self, order: messages.SaveShard) -> ShardRecord:
        staging, held = order.staging, order.held
        stamp = Stamp(0, clock=order.clock, floor=order.floor)
        tables = [
            part_to_save(table, held[index], stamp, order.changes_only)
            for index, table in self._tables.items()
            if index in held
        ]
        arrays = []
        with self._saving(), ExitStack() as locks:
            for window in self._job.array_memory.windows.values():
                if window.one_sided:
                    locks.enter_context(window.locked(self._job.rank, False))
            for array in (self._arrays[index] for index in held if index in self._arrays):
                span, steps = array.span, int(array.step_count[0])
                arrays.append(
                    ArrayPart(array.spec, span.begin, span.end, array.values, array.state, steps)
                )
            record = write_shard(staging, self._index, tables, arrays, self._sketches)
        # If the save fails elsewhere, the scheduler has the next one written whole.
        for table in self._tables.values():
            table.shard.mark_saved()
        return record

    def _save_names(self, order: messages.SaveNames) -> list[NamesRecord]:
        with self._saving():
            if order.unchanged:
                return copy_names(order.staged, order.sources, self._index)
            return write_names(order.staged, order.sources, self._index, order.expired)
