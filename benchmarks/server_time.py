"""Where a server's time goes in a job of many nodes, with the batches that the defaults choose.

One process runs the real code of both of a server's duties for a round: it combines its share of
the node's traffic, and serves as many requests as that makes. Overhead is the time of a round with
two keys for each shard, and MPI's time for its messages, which is taken from requests_cost.py.
"""

import threading
import time
from collections import deque
from types import SimpleNamespace
from typing import Any

from harness import Report, interleave

# isort: split
import numpy as np
from pair_log import PairLog
from simulated_cluster import Cluster

from mpips._kernels.transport.exchange import MOST_IN_SERIES
from mpips._kernels.transport.links import Link, ShardEnds
from mpips._kernels.transport.outbox import Call, Gateway, Outbox, RemoteShard, Traffic
from mpips._kernels.transport.service import Service, Target
from mpips._kernels.transport.slicing import Router
from mpips._server.combined_table import CombinedTable
from mpips._store.steps import Stamp
from mpips._transport.operations import EXCHANGE_PULL, EXCHANGE_PUSH
from mpips.keys import ALL_KEYS

ROWS, SERVERS, WORKERS = 4_000_000_000, 4, 28
"""The last two are of a node of 32 ranks."""
MPI_SECONDS = 14e-6
"""Of a request and its reply over TCP, at either end."""
ROUNDS = 4


class Wire:
    """Stands for the mailbox, and serves each request at once."""

    def __init__(self) -> None:
        self.lock, self.service = threading.RLock(), Service(self, Stamp)
        self._requests, self._expected = deque(), deque()

    def send(self, rank: int, topic: int, numbers: Any, parts: Any) -> None:
        self._requests.extend(parts)

    def send_series(self, rank: int, topic: int, sizes: Any, parts: Any) -> None:
        self._requests.extend(parts)

    def expect_rows(self, rank: int, room: np.ndarray, finish: Any) -> None:
        self._expected.append((room, finish))

    def reply_rows(self, rank: int, reply: np.ndarray, size: int) -> None:
        room, finish = self._expected.popleft()
        room[: len(reply)] = reply
        finish()

    def deliver(self) -> None:
        while self._requests:
            self.service(SimpleNamespace(source=0, parts=[self._requests.popleft()]))


class Server:
    """Trains the weights of a linear model, the table with the least work for each key."""

    def __init__(self, log: PairLog, nodes: int, keys_a_shard: int | None) -> None:
        clusters = [Cluster("linear", log, ROWS, nodes, nodes * WORKERS) for _ in range(SERVERS)]
        shards = [cluster.tables["weights"] for cluster in clusters]
        self.batch_size, spec = clusters[0].settings.batch_size, shards[0].spec
        self.requests, self.wire = nodes // SERVERS, Wire()
        self.outbox, self.stamp = (
            Outbox(self.wire, 0, MOST_IN_SERIES),
            Stamp(0, running=nodes * WORKERS),
        )
        gateways = [Gateway(node, Traffic()) for node in range(self.requests)]
        routes = {}
        for server in range(self.requests * SERVERS):
            remote = RemoteShard(
                self.outbox, gateways[server // SERVERS], 0, server, Traffic(), False
            )
            routes[server] = Link(spec, None, remote, remote)
            self.wire.service.link_ends[0, server] = ShardEnds(
                Target(shards[server % SERVERS]), spec, None
            )
        ranges = [ALL_KEYS.even_divide(nodes * SERVERS, n) for n in range(nodes * SERVERS)]
        self.table, self._router = CombinedTable(spec, routes, ranges, 0), Router(ranges, True)
        self._log, self._shards, self._most, self._chunk = log, len(routes), keys_a_shard, 0
        self._pushes: list[Any] = []
        self.keys = 0

    def _next_keys(self) -> np.ndarray:
        self._chunk += 1
        keys = np.unique(self._log.chunk(self._chunk % 500)[0][: self.batch_size])
        parts = self._router.cut(keys)
        return np.concatenate([own[: self._most] for n, own, _ in parts if n < self._shards])

    def _section(self, op: int, worker: int, keys: Any, rows: Any, reply: int) -> Any:
        fields = {"keys": keys.view(np.uint8), "rows": rows.view(np.uint8), "stamp": self.stamp}
        return SimpleNamespace(
            op=op, rank=worker, ticket=1, reply=np.empty(reply, np.uint8), **fields
        )

    def round_seconds(self) -> float:
        seconds, nothing = 0.0, np.empty(0, np.uint8)
        for _ in range(ROUNDS):
            batches = [self._next_keys() for _ in range(WORKERS if self._most is None else 1)]
            batches *= WORKERS // len(batches)
            sections = self._pushes + [
                self._section(EXCHANGE_PULL, worker, keys, nothing, 4 * len(keys))
                for worker, keys in enumerate(batches)
            ]
            start = time.thread_time()
            deliveries = self.table.send(Call(self.outbox), sections)
            self.outbox.send()
            self.wire.deliver()
            for deliver in deliveries:
                deliver()
            seconds += time.thread_time() - start
            self.keys = len(np.unique(np.concatenate(batches)))
            self._pushes = [
                self._section(EXCHANGE_PUSH, worker, nothing, np.ones(len(keys), np.float32), 8)
                for worker, keys in enumerate(batches)
            ]
        return seconds / ROUNDS + 2 * self.requests * MPI_SECONDS


def main() -> None:
    report, log = Report("server_time"), PairLog()
    for nodes, most in (100, 1 / 3), (1000, None):
        whole, bare = Server(log, nodes, None), Server(log, nodes, 2)
        seconds = interleave({"bare": bare.round_seconds, "whole": whole.round_seconds})
        report.ratio(
            f"{nodes:,} nodes: overhead's share of a server's time",
            *(1000 * each for each in seconds.values()),
            "ms a round",
            at_most=most and round(most, 3),
            batch_size=whole.batch_size,
            keys_a_request=whole.keys // whole.requests,
        )
    report.finish()


if __name__ == "__main__":
    main()
