"""Which rank plays which role, and on which node."""

from dataclasses import dataclass
from functools import cached_property

SCHEDULER = 0


@dataclass(frozen=True)
class Roles:
    """The ranks of each role, in order. A node is named by its first rank."""

    servers: list[int]
    workers: list[int]
    colocated: bool
    nodes: list[int]
    """The node of each rank."""
    threaded: bool
    """Whether any thread of any rank may call MPI."""

    @cached_property
    def servers_by_node(self) -> dict[int, list[int]]:
        """The numbers of the servers on each node that has any; ``workers_by_node`` likewise."""
        return self._by_node(self.servers)

    @cached_property
    def workers_by_node(self) -> dict[int, list[int]]:
        return self._by_node(self.workers)

    @cached_property
    def node_count(self) -> int:
        return len(set(self.nodes))

    def combiners(self, node: int) -> dict[int, int]:
        """Return the server of ``node`` that combines its workers' traffic with each other server.

        It is empty if the node has no server, or too few workers to combine.
        """
        own = self.servers_by_node.get(node)
        if not own or len(self.workers_by_node.get(node, ())) < 2:
            return {}
        others = [servers for other, servers in self.servers_by_node.items() if other != node]
        return {
            server: own[place * len(own) // len(others)]
            for place, servers in enumerate(others)
            for server in servers
        }

    def _by_node(self, ranks: list[int]) -> dict[int, list[int]]:
        numbers: dict[int, list[int]] = {}
        for number, rank in enumerate(ranks):
            numbers.setdefault(self.nodes[rank], []).append(number)
        return numbers

    def name(self, rank: int) -> str:
        """Return a rank's roles in words."""
        names = ["scheduler"] * (rank == 0)
        names += [f"server {self.servers.index(rank)}"] if rank in self.servers else []
        names += [f"worker {self.workers.index(rank)}"] if rank in self.workers else []
        return ", ".join(names)

    def __str__(self) -> str:
        if self.colocated:
            return f"colocated: each of {len(self.workers)} rank(s) is a worker and a server"
        listed = ", ".join(map(str, self.servers[:16])) + ", ..." * (len(self.servers) > 16)
        return (
            f"dedicated: rank 0 is the scheduler, {len(self.servers)} server(s) on rank {listed}, "
            f"and {len(self.workers)} worker(s) on the rest"
        )
