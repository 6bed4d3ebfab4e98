"""A worker's reads and writes of one table: through its gate, cut by range, down each path."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.transport.dispatch import Dispatcher, Legs
from mpips._kernels.transport.key_sample import KeySample
from mpips._kernels.transport.outbox import Call
from mpips._kernels.transport.slicing import Router
from mpips._store.steps import Rows, Sources, Stamp
from mpips._store.stored_table import WHOLE_SCAN
from mpips._store.table_spec import TableSpec
from mpips._tables.clocks import Pending
from mpips._tables.gate import Gate
from mpips._tables.shared import Owner
from mpips._transport.maintenance import Maintenance, RemoteMaintenance
from mpips._transport.operations import Route
from mpips.keys import KeyRange, Keys

SCANNED_AT_ONCE = 16
"""How many shards a scan asks for their next batch before it waits for the first."""

Mask = NDArray[np.bool_]


class Access(Protocol):
    """Takes flat, checked keys and two-dimensional rows; returns what is still unfinished."""

    def try_pull(self, keys: object, out: object, may_wait: bool) -> Call | None:
        """Start a pull of a user's unchecked arguments, or return None if that takes more."""

    def try_push(self, keys: object, values: object) -> Call | None: ...

    def try_exchange(
        self, keys: object, fill: Rows | None
    ) -> tuple[Call, Legs, Sources] | None: ...

    def try_push_legs(self, legs: Legs, values: object) -> Call | None: ...

    def pull(self, keys: Keys, out: Rows, fill: Rows | None) -> Sequence[Pending]:
        """Wait for the clock, then read."""

    def pull_later(self, keys: Keys, out: Rows, fill: Rows | None) -> Sequence[Pending]:
        """Read without waiting for the clock."""

    def push(
        self, keys: Keys, values: Rows, sources: Sources, sums: Rows | None
    ) -> Sequence[Pending]:
        """Push distinct keys, as ``sum_by_key`` gives them."""

    def exchange(self, legs: Legs, out: Rows, fill: Rows | None) -> Sequence[Pending]:
        """As ``pull_later``, for the keys of ``legs``."""

    def push_back(self, legs: Legs, values: Rows, where: Mask | None) -> Sequence[Pending]:
        """Push a row for each key of a finished exchange, or for those that ``where`` marks."""

    def put(self, keys: Keys, values: Rows) -> Sequence[Pending]: ...

    def delete(self, keys: Keys) -> Sequence[Pending]: ...

    def counts(self) -> list[int]:
        """Return the keys stored on each server."""

    def contains(self, keys: Keys) -> NDArray[np.bool_]: ...

    def draw(self, count: int, random: np.random.Generator) -> Keys:
        """Return ``count`` random stored keys, or fewer if the table is empty."""

    def scan(self, part: int, parts: int) -> Iterator[tuple[Keys, Rows]]: ...

    def flush(self) -> None:
        """Deliver the calling thread's writes, before its clock ticks or it meets the others."""

    def forget(self) -> None:
        """Drop whatever was read earlier, after a barrier."""


def push_by_key(access: Access, keys: Keys, values: Rows, where: Mask | None) -> Sequence[Pending]:
    """The push of an exchange that cannot follow its legs."""
    if where is not None:
        keys, values = keys[where], values[where]
    return access.push(keys, values, None, None)


class ShardAccess(Dispatcher):
    """The ``Access`` that goes to the shards. Its compiled base starts the pulls and writes.

    Those of server ``s`` take the route of server ``via[s]``.
    """

    def __init__(
        self,
        owner: Owner,
        spec: TableSpec,
        routes: list[Route],
        maintenance: list[Maintenance],
        ranges: list[KeyRange],
        via: list[int],
    ) -> None:
        self.spec, self.clocks, self.maintenance = spec, owner.clocks, maintenance
        remote = [isinstance(each, RemoteMaintenance) for each in maintenance]
        super().__init__(owner, spec, Gate(owner.clocks, spec), owner.clocks.outbox, routes, remote)
        self.remote, self._via = np.array(remote), via
        self.use_ranges(ranges)

    def use_ranges(self, ranges: list[KeyRange]) -> None:
        self.ranges = ranges
        self._owners = Router(ranges, self.spec.key_range is None)
        self.router = Router(ranges, self.spec.key_range is None, self._via)
        self.sample = KeySample()

    def is_remote(self, keys: Keys) -> NDArray[np.bool_]:
        """Return which keys live on other nodes."""
        return self.remote[self._owners.owners(keys)]

    def pull(self, keys: Keys, out: Rows, fill: Rows | None) -> Sequence[Pending]:
        return self.fetch(keys, out, fill, self.gate.read())

    def pull_later(self, keys: Keys, out: Rows, fill: Rows | None) -> Sequence[Pending]:
        own_keys = keys if self.gate.slack is None else keys.copy()
        return self.gate.read_later(lambda stamp: self.fetch(own_keys, out, fill, stamp))

    def exchange(self, legs: Legs, out: Rows, fill: Rows | None) -> Sequence[Pending]:
        return self.gate.read_later(partial(self.pull_legs, legs, out, fill))

    def push_back(self, legs: Legs, values: Rows, where: Mask | None) -> Sequence[Pending]:
        if legs.router is not self.router:  # a rebalance has moved the rows since
            return push_by_key(self, legs.keys, values, where)
        return self.push_legs(legs, values, where)

    def forget(self) -> None:
        """Nothing read is kept here."""

    def _maintenance_stamp(self) -> Stamp:
        """Wait until a request that goes straight to the shards may read them."""
        if self.spec.combine:
            self.flush()  # it would overtake the writes that are still on this node
        return self.gate.read()

    def counts(self) -> list[int]:
        stamp = self._maintenance_stamp()
        return [count() for count in [shard.count(stamp) for shard in self.maintenance]]

    def dropped(self) -> dict[str, int]:
        """Return how many rows the table has lost by age, without waiting for any worker."""
        stamp = self.gate.read_at_once()
        counts = [answer() for answer in [shard.dropped(stamp) for shard in self.maintenance]]
        evicted, expired = map(sum, zip(*counts, strict=True))
        return {"evicted": evicted, "expired": expired}

    def contains(self, keys: Keys) -> NDArray[np.bool_]:
        stamp, stored = self._maintenance_stamp(), np.empty(len(keys), bool)
        parts = self._owners.cut(keys, None)
        answers = [
            self.maintenance[server].contains(own_keys, stamp) for server, own_keys, _ in parts
        ]
        for (_, _, sources), answer in zip(parts, answers, strict=True):
            stored[slice(None) if sources is None else sources] = answer()
        return stored

    def draw(self, count: int, random: np.random.Generator) -> Keys:
        keys, stamp = np.empty(0, np.uint64), self.gate.read()
        # A shard gives too few if its keys are deleted meanwhile.
        while len(keys) < count and (sizes := np.array(self.counts())).any():
            shares = random.multinomial(count - len(keys), sizes / sizes.sum()).tolist()
            answers = [
                shard.sample(share, int(random.integers(2**63)), stamp)
                for shard, share in zip(self.maintenance, shares, strict=True)
                if share
            ]
            keys = np.concatenate([keys, *(answer() for answer in answers)])
        random.shuffle(keys)
        return keys

    def _spans(self, part: int, parts: int) -> dict[int, KeyRange]:
        """Return by server the spans of the scan order that make an even share of the table.

        Mixed keys fill their ranges evenly, so a share is a run of a few shards, which are mostly
        on the node of the worker with its number. Other tables give a slice of every shard.
        """
        if self.spec.key_range is not None:
            spans = dict.fromkeys(range(len(self.ranges)), WHOLE_SCAN.even_divide(parts, part))
        else:
            share, spans = self.spec.axis.even_divide(parts, part), {}
            for server, own in enumerate(self.ranges):
                ends = (own.project(end) - own.begin for end in (share.begin, share.end))
                spans[server] = KeyRange(*(at * WHOLE_SCAN.end // (own.size or 1) for at in ends))
        return {server: span for server, span in spans.items() if span.size}

    def scan(self, part: int, parts: int) -> Iterator[tuple[Keys, Rows]]:
        ranges, most, stamp = self.ranges, SCANNED_AT_ONCE, self._maintenance_stamp()
        spans = self._spans(part, parts)
        # Counting takes the steps that are due, and saves scanning an empty shard.
        counts = {server: self.maintenance[server].count(stamp) for server in spans}
        cursors = deque((s, spans[s].begin) for s, count in counts.items() if count())
        cursors.rotate(-part)
        while cursors:
            if self.spec.combine:
                self.flush()
            asked, writes = list(islice(cursors, most)), self.clocks.writes
            answers = [
                self.maintenance[s].start_scan(cursor, spans[s].end, False, stamp)
                for s, cursor in asked
            ]
            for answer in answers:
                # A batch that was fetched before this worker's own write is fetched again.
                if self.clocks.writes != writes:
                    most = 1
                    break
                server, (cursor, keys, rows) = cursors.popleft()[0], answer()
                if cursor < spans[server].end:
                    cursors.append((server, cursor))
                if len(keys):
                    yield keys, rows
                if self.ranges is not ranges:
                    raise RuntimeError(f"{self.spec} was rebalanced during a scan; scan it again")
