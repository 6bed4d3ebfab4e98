"""Chooses a worker's path to each shard of a table, and to each slice of an array."""

from mpips._kernels.store.ledger import Ledger
from mpips._kernels.transport.outbox import Gateway, RemoteShard
from mpips._kernels.transport.parcels import Sender
from mpips._kernels.transport.service import LocalShard, Target
from mpips._store.array_spec import ArraySpec
from mpips._store.stored_array import StoredArray
from mpips._store.stored_table import StoredTable
from mpips._store.table_spec import TableSpec
from mpips._tables.access import ShardAccess
from mpips._transport.dense import LocalSlice, OneSidedSlice, RemoteSlice, SlicePath
from mpips._transport.maintenance import LocalMaintenance, Maintenance, RemoteMaintenance
from mpips._transport.messages import ShardMap
from mpips._transport.node_route import NodeRoute
from mpips._transport.operations import Route
from mpips._transport.remote_paths import RemotePaths
from mpips._worker.session import Session


class Routes:
    def __init__(self, session: Session) -> None:
        self._session, self._job = session, session.job
        self._outbox, self._traffic = session.clocks.outbox, session.clocks.stats.servers
        self._remote = RemotePaths(self._job, self._outbox, self._traffic, session.worker)
        self._combiners: dict[int, Gateway] = {}

    def to_table(self, spec: TableSpec, shards: ShardMap) -> ShardAccess:
        job, routes, maintenance = self._job, list[Route](), list[Maintenance]()
        combiners = job.roles.combiners(job.node) if spec.combine else {}
        for server, rank in enumerate(job.roles.servers):
            traffic = self._traffic[server]
            if arena := job.arena_of(rank):
                stored = StoredTable(arena, shards.places[server], spec)
                routes.append(LocalShard(Target(stored), traffic, job.mailbox.fail))
                maintenance.append(LocalMaintenance(stored, job.mailbox.fail))
                continue
            if combiners:
                routes.append(self._to_combiner(shards, combiners[server]))
            else:
                routes.append(self._remote.link(spec, shards.number, server))
            shard, gateway = (shards.number, server), self._remote.gateways[server]
            maintenance.append(RemoteMaintenance(spec, self._outbox, gateway, shard, traffic))
        # One server stands for all that have the same combiner, so their keys are not cut apart.
        stand_ins = {combiner: server for server, combiner in combiners.items()}
        via = [stand_ins[combiners[s]] if s in combiners else s for s in range(len(routes))]
        return ShardAccess(self._session, spec, routes, maintenance, shards.ranges, via)

    def _to_combiner(self, shards: ShardMap, server: int) -> NodeRoute:
        job, traffic, rank = self._job, self._traffic[server], self._job.roles.servers[server]
        if server not in self._combiners:
            arena = job.window.arena(job.node_members[rank])
            sender = Sender(arena, shards.places[server].queue, job.mailbox, rank, traffic)
            self._combiners[server] = Gateway(rank, traffic, sender)
        gateway = self._combiners[server]
        return NodeRoute(RemoteShard(self._outbox, gateway, shards.number, server, traffic, False))

    def to_array(self, spec: ArraySpec, shards: ShardMap) -> list[SlicePath]:
        job, place, paths = self._job, shards.array_place, list[SlicePath]()
        assert place is not None
        window = job.array_memory.windows[place.window]
        for server, rank in enumerate(job.roles.servers):
            traffic, span = self._traffic[server], shards.ranges[server]
            if window.one_sided:
                paths.append(OneSidedSlice(job.mailbox, window, rank, place.offset, traffic))
            elif arena := job.arena_of(rank):
                ledger = Ledger(arena, shards.places[server].ledger, str(spec))
                stored = StoredArray(job.array_memory, place, rank, ledger, spec, span)
                paths.append(LocalSlice(stored, traffic, job.mailbox.fail))
            else:
                paths.append(RemoteSlice(self._remote.shard(shards.number, server)))
        return paths


def redeclare(access: ShardAccess, spec: TableSpec) -> None:
    """Have the paths to this node's shards use the new settings of ``spec``."""
    for route, maintenance in zip(access.routes, access.maintenance, strict=True):
        if isinstance(maintenance, LocalMaintenance):
            maintenance.stored = StoredTable(
                maintenance.stored.arena, maintenance.stored.place, spec
            )
            route.target = Target(maintenance.stored)
