"""A rank's paths to the shards of other nodes."""

from mpips._kernels.transport.links import Link
from mpips._kernels.transport.outbox import Gateway, Outbox, RemoteShard, Traffic
from mpips._store.table_spec import TableSpec
from mpips._transport.codec import Codec
from mpips._transport.filtered import FilteredShard
from mpips._transport.job import Job
from mpips.consistency import ASP, SSP


class RemotePaths:
    """All requests to a node go to one of its servers, and so keep their order.

    Ranks of different ``turn`` take different servers. ``traffic`` has one for each server.
    """

    def __init__(self, job: Job, outbox: Outbox, traffic: list[Traffic], turn: int) -> None:
        self._job, self._outbox, self._traffic = job, outbox, traffic
        roles = job.roles
        chosen = {node: own[turn % len(own)] for node, own in roles.servers_by_node.items()}
        gateways = {node: Gateway(roles.servers[s], traffic[s]) for node, s in chosen.items()}
        self.gateways = [gateways[roles.nodes[rank]] for rank in roles.servers]

    def shard(self, number: int, server: int, divisible: bool = False) -> RemoteShard:
        """Return the bare path to a server's share of the table or array ``number``."""
        gateway, traffic = self.gateways[server], self._traffic[server]
        return RemoteShard(self._outbox, gateway, number, server, traffic, divisible)

    def link(self, spec: TableSpec, number: int, server: int) -> Link:
        # Otherwise a push counts as a whole: towards a step, or in its learning rate.
        divisible = isinstance(spec.consistency, ASP | SSP) and not spec.scales_by_staleness
        remote = self.shard(number, server, divisible and not spec.combine)
        if not spec.filters:
            return Link(spec, None, remote, remote)
        servers = self._job.roles.servers
        codec = Codec(spec, len(servers), (self._job.rank, servers[server]))
        return Link(spec, codec, remote, FilteredShard(remote, codec))
