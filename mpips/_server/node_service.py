"""Serves other nodes' requests about any shard of this node, through the shared window."""

from functools import partial

from mpips._kernels.store.ledger import Ledger
from mpips._kernels.transport.links import ShardEnds
from mpips._kernels.transport.service import Service, Target
from mpips._store.array_spec import ArraySpec
from mpips._store.spec import Spec
from mpips._store.steps import Stamp
from mpips._store.stored_array import StoredArray
from mpips._store.stored_table import StoredTable
from mpips._store.table_spec import TableSpec
from mpips._transport.dense import serve_slice
from mpips._transport.filtered import FilteredTarget
from mpips._transport.job import Job
from mpips._transport.mailbox import Topic
from mpips._transport.maintenance import serve_maintenance
from mpips._transport.messages import ShardMap


class NodeService:
    def __init__(self, job: Job) -> None:
        self._job, self._service = job, Service(job.mailbox, Stamp)
        self._tables: dict[tuple[int, int], StoredTable] = {}
        job.mailbox.handlers[Topic.ROWS] = self._service
        job.mailbox.handlers[Topic.MAINTENANCE] = partial(
            serve_maintenance, job.mailbox, self._tables
        )

    def add(self, spec: Spec, shards: ShardMap) -> None:
        """Serve this node's shards of ``spec``, or serve them by its new settings."""
        for server in self._job.roles.servers_by_node[self._job.node]:
            if isinstance(spec, TableSpec):
                self._add_shard(spec, shards, server)
            elif isinstance(spec, ArraySpec):
                self._add_slice(spec, shards, server)

    def _add_shard(self, spec: TableSpec, shards: ShardMap, server: int) -> None:
        servers, targets = self._job.roles.servers, self._service.targets
        arena, shard = self._job.arena_of(servers[server]), (shards.number, server)
        assert arena is not None
        self._tables[shard] = stored = StoredTable(arena, shards.places[server], spec)
        target, ends = Target(stored), self._service.link_ends.get(shard)
        if isinstance(earlier := targets.get(shard), FilteredTarget) and spec.filters:
            earlier.use(target, spec)
        elif spec.filters:
            targets[shard] = FilteredTarget(target, spec, len(servers), servers[server])
        else:
            targets[shard] = target
        # New settings keep the links. A table that only a save has loaded has had none yet.
        if isinstance(ends, ShardEnds) and ends.in_use():
            ends.target = target
        else:
            codec_for = getattr(targets[shard], "codec_for", None)
            self._service.link_ends[shard] = ShardEnds(target, spec, codec_for)

    def _add_slice(self, spec: ArraySpec, shards: ShardMap, server: int) -> None:
        rank, place = self._job.roles.servers[server], shards.array_place
        arena, memory = self._job.arena_of(rank), self._job.array_memory
        assert arena is not None and place is not None
        if not memory.windows[place.window].one_sided:
            ledger = Ledger(arena, shards.places[server].ledger, str(spec))
            stored = StoredArray(memory, place, rank, ledger, spec, shards.ranges[server])
            self._service.targets[shards.number, server] = partial(serve_slice, stored)
