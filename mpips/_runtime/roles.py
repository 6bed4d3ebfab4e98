"""Which rank schedules, which serve and which work."""

import itertools
import numbers
from collections import Counter
from dataclasses import dataclass

from mpips.errors import InputError

RANKS_PER_SERVER = 8
FEWEST_RANKS_TO_DEDICATE = 4


@dataclass(frozen=True)
class Roles:
    """The ranks of each role, in order. Rank 0 schedules."""

    servers: list[int]
    workers: list[int]
    colocated: bool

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


def assign_roles(nodes: list[int], servers: int | str) -> Roles:
    """Return the roles for ranks whose nodes are ``nodes``."""
    ranks, sizes = list(range(len(nodes))), Counter(nodes)
    few = len(sizes) == 1 or len(nodes) < FEWEST_RANKS_TO_DEDICATE * len(sizes)
    if servers == "colocated" or (servers == "auto" and few):
        return Roles(ranks, ranks, True)
    free: dict[int, list[int]] = {node: [] for node in sizes}
    for rank in ranks[1:]:
        free[nodes[rank]].append(rank)
    if servers == "auto":
        chosen = [r for n in sizes for r in free[n][: -(-sizes[n] // RANKS_PER_SERVER)]]
    else:
        rounds = itertools.zip_longest(*sorted(free.values(), key=len, reverse=True))
        dealt = [rank for rank in itertools.chain(*rounds) if rank is not None]
        chosen = dealt[: _count(servers, len(nodes))]
    return Roles(sorted(chosen), sorted(set(ranks[1:]) - set(chosen)), False)


def _count(servers: int | str, ranks: int) -> int:
    if isinstance(servers, bool) or not isinstance(servers, numbers.Integral) or int(servers) < 1:
        raise InputError(f"servers is {servers!r}; give a number from 1, 'colocated' or 'auto'")
    if ranks < int(servers) + 2:
        raise InputError(
            f"{servers} dedicated server(s), a scheduler and a worker need {int(servers) + 2} "
            f"ranks, but the job has {ranks}; launch more, or use servers='colocated'"
        )
    return int(servers)
