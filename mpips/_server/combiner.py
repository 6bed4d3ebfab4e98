"""A server's work for the workers of its own node: it sends their requests on as one."""

import time
from collections import defaultdict, deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mpips._kernels.store.arena import Arena
from mpips._kernels.transport.exchange import MOST_IN_SERIES
from mpips._kernels.transport.outbox import Call, Outbox, Traffic
from mpips._kernels.transport.parcels import SHARED_COUNTS, Parcel, Receiver, Section, create_queue
from mpips._server.combined_table import CombinedTable
from mpips._server.rounds import RoundTimer
from mpips._store.steps import Stamp
from mpips._store.table_spec import TableSpec
from mpips._transport.job import Job
from mpips._transport.mailbox import Topic
from mpips._transport.operations import EXCHANGE_PUSH, PUSH
from mpips._transport.remote_paths import RemotePaths
from mpips.keys import KeyRange

_PUSHES = PUSH, EXCHANGE_PUSH


class _Round(NamedTuple):
    call: Call
    parcels: list[Parcel]
    deliveries: list[Callable[[], None]]


class Combiner:
    """Serves ``servers``, which are on other nodes, and lives in the polls. It never waits.

    A parcel is answered only once its round is back. So a worker whose calls have all finished,
    as they have at a barrier and at a cut, has no gradient left on its node.
    """

    def __init__(self, job: Job, arena: Arena, servers: list[int]) -> None:
        self.queue = create_queue(arena)
        self._job, self._servers, roles = job, servers, job.roles
        self._receiver = Receiver(arena, self.queue, Stamp)
        self._outbox, self._traffic = Outbox(job.mailbox, Topic.ROWS, MOST_IN_SERIES), Traffic()
        turn = list(roles.servers_by_node).index(job.node)
        self._paths = RemotePaths(job, self._outbox, [self._traffic] * len(roles.servers), turn)
        self._workers = roles.workers_by_node[job.node]
        self._timer = RoundTimer({roles.workers[w] for w in self._workers}, time.monotonic())
        self._tables: dict[int, CombinedTable] = {}
        self._parcels: list[Parcel] = []
        self._rounds: deque[_Round] = deque()
        self._staleness = 0
        job.mailbox.ticks.append(self._tick)

    def add(self, spec: TableSpec, number: int, ranges: list[KeyRange]) -> None:
        if number not in self._tables:
            routes = {server: self._paths.link(spec, number, server) for server in self._servers}
            self._tables[number] = CombinedTable(spec, routes, ranges, self._workers[0])

    def use_ranges(self, number: int, ranges: list[KeyRange]) -> None:
        if number in self._tables:
            self._tables[number].use_ranges(ranges)

    def _tick(self) -> None:
        while self._rounds and self._rounds[0].call.finished():
            self._answer(self._rounds.popleft())
            self._timer.round_returned(time.monotonic())
        for parcel in self._receiver.take():
            self._parcels.append(parcel)
            awaited = any(map(self._is_awaited, parcel.sections))
            self._timer.parcel_came(parcel.rank, awaited, time.monotonic())
        if self._parcels and self._timer.round_leaves(time.monotonic()):
            self._send()

    def _is_awaited(self, section: Section) -> bool:
        """Return whether its worker will soon wait for it. Under SSP, ``clock()`` does."""
        return section.op not in _PUSHES or self._tables[section.table].is_clocked

    def _send(self) -> None:
        leaving, self._parcels = _Round(Call(self._outbox), self._parcels, []), []
        by_table = defaultdict[int, list[Section]](list)
        for parcel in leaving.parcels:
            for section in parcel.sections:
                by_table[section.table].append(section)
        for number, sections in by_table.items():
            leaving.deliveries.extend(self._tables[number].send(leaving.call, sections))
        self._outbox.send()
        self._rounds.append(leaving)

    def _answer(self, back: _Round) -> None:
        for deliver in back.deliveries:
            deliver()
        traffic, count = self._traffic, len(back.parcels)
        self._staleness = max(traffic.staleness, default=self._staleness)
        traffic.staleness.clear()
        totals = [getattr(traffic, name) for name in SHARED_COUNTS]
        for name in SHARED_COUNTS:
            setattr(traffic, name, 0)
        for place, parcel in enumerate(back.parcels):
            for section in parcel.sections:
                if section.op in _PUSHES:
                    section.reply.view(np.int64)[0] = self._staleness
            parcel.answer([(total + place) // count for total in totals])
        for rank in {parcel.rank for parcel in back.parcels}:
            self._job.mailbox.wakeups[rank].wake()
