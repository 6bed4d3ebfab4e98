"""Merges the requests that a node's workers make of one table, so that each key travels once."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.store.aggregate import add_rows, gather, number_keys
from mpips._kernels.transport.dispatch import Legs, Tickets
from mpips._kernels.transport.outbox import Call
from mpips._kernels.transport.parcels import Section
from mpips._kernels.transport.slicing import Router
from mpips._store.arguments import add_by_number, require_finite
from mpips._store.steps import Rows, Stamp
from mpips._store.table_spec import TableSpec
from mpips._transport.operations import (
    DELETE,
    EXCHANGE_PULL,
    EXCHANGE_PUSH,
    PULL,
    PUSH,
    SIGHTINGS,
    Route,
)
from mpips.consistency import SSP
from mpips.keys import KeyRange, Keys

Numbers = NDArray[np.uint32]


@dataclass(eq=False)
class _Batch:
    """The distinct keys of many workers, and the pushes to them that are still to be sent."""

    keys: Keys
    legs: Legs | None = None
    """Set if the keys were pulled together."""
    stored: NDArray[np.bool_] | None = None
    """Keys that their pull showed to have been admitted."""
    pushes: list[tuple[Section, Numbers]] = field(default_factory=list)


class CombinedTable:
    """``routes`` lead to the servers of other nodes. To them the node is the one ``worker``."""

    def __init__(
        self, spec: TableSpec, routes: Mapping[int, Route], ranges: list[KeyRange], worker: int
    ) -> None:
        self.is_clocked = isinstance(spec.consistency, SSP)
        self._spec, self._routes, self._worker, self._tickets = spec, routes, worker, Tickets()
        self._exchanges: dict[tuple[int, int], tuple[_Batch, Numbers]] = {}
        """By a worker's rank and ticket: where its keys are in the batch that pulled them."""
        self.use_ranges(ranges)

    def use_ranges(self, ranges: list[KeyRange]) -> None:
        self._router = Router(ranges, self._spec.key_range is None)

    def send(self, call: Call, sections: Sequence[Section]) -> list[Callable[[], None]]:
        """Add a round to ``call``, and return what fills in the pulls' replies once it is back.

        Pushes go first, so that a pull holds them. A put or a delete is waited for, and so comes
        after all else that its worker has in the round.
        """
        self._send_pushes(call, sections)
        pulls = defaultdict[bytes, list[Section]](list)
        for section in sections:
            if section.op in (PULL, EXCHANGE_PULL):
                pulls[section.rows.tobytes()].append(section)
        deliveries = [self._pull(call, default, alike) for default, alike in pulls.items()]
        for section in sections:
            if section.op not in (PULL, EXCHANGE_PULL, PUSH, EXCHANGE_PUSH):
                rows = None if section.op == DELETE else self._matrix(section.rows, self._spec.dim)
                self._write(call, section.op, section.keys.view(np.uint64), rows, section.stamp)
        return deliveries

    def _pull(self, call: Call, default: bytes, sections: list[Section]) -> Callable[[], None]:
        spec, (keys, numbers) = self._spec, _numbered(sections)
        legs = Legs(keys, self._router, self._tickets, 0)
        batch, rows = _Batch(keys, legs), np.empty((len(keys), spec.dim), spec.dtype)
        fill = np.frombuffer(default, spec.dtype) if default else None
        stamp = self._stamp(sections, max)
        for server, leg, sources in legs.parts:
            self._routes[server].submit(call, EXCHANGE_PULL, leg, rows, sources, fill, stamp)
        for section, own in zip(sections, numbers, strict=True):
            if section.op == EXCHANGE_PULL:
                self._exchanges[section.rank, section.ticket] = batch, own
        return partial(self._deliver, batch, rows, fill, sections, numbers)

    def _deliver(
        self,
        batch: _Batch,
        rows: Rows,
        fill: Rows | None,
        sections: list[Section],
        numbers: list[Numbers],
    ) -> None:
        spec = self._spec
        for section, own in zip(sections, numbers, strict=True):
            gather(rows, own, None, self._matrix(section.reply, spec.dim))
        if spec.admit_after > 1 and (fill is not None or spec.init is None):
            first, missing = rows[:, 0], 0 if fill is None else fill[0]
            batch.stored = (first != missing) & ~np.isnan(first)

    def _send_pushes(self, call: Call, sections: Sequence[Section]) -> None:
        batches = dict[_Batch, None]()
        for section in sections:
            if section.op == EXCHANGE_PUSH:
                batch, own = self._exchanges[section.rank, section.ticket]
                chosen = own.take(section.keys.view(np.uint32)) if len(section.keys) else own
                batch.pushes.append((section, chosen))
                batches[batch] = None
        if plain := [section for section in sections if section.op == PUSH]:
            keys, numbers = _numbered(plain)
            batches[_Batch(keys, pushes=list(zip(plain, numbers, strict=True)))] = None
        for batch in batches:
            self._push(call, batch)

    def _push(self, call: Call, batch: _Batch) -> None:
        spec, keys, (pushes, batch.pushes) = self._spec, batch.keys, (batch.pushes, [])
        sums = np.zeros((len(keys), spec.push_dim), spec.dtype)
        counts = np.zeros((len(keys), 1), np.int32)
        ones = np.ones((max(len(numbers) for _, numbers in pushes), 1), np.int32)
        for section, numbers in pushes:
            add_by_number(spec, keys, self._matrix(section.rows, spec.push_dim), numbers, sums)
            add_rows(ones[: len(numbers)], numbers, counts)
        require_finite(spec, keys, sums, "the sum of a node's pushes")
        # Under SSP the sum is due as soon as its oldest part is.
        stamp = self._stamp([section for section, _ in pushes], min if self.is_clocked else max)
        if spec.admit_after > 1:
            # The sum counts as one push towards admission, so the others are sent as keys.
            more = np.clip(counts[:, 0] - 1, 0, spec.admit_after - 1)
            more = more if batch.stored is None else more * ~batch.stored
            self._write(call, SIGHTINGS, keys.repeat(more), None, stamp)
        if batch.legs is None:
            self._write(call, PUSH, keys, sums, stamp)
            return
        where = None if counts.all() else counts[:, 0] > 0
        for server, leg, sources in batch.legs.parts:
            self._routes[server].submit(call, EXCHANGE_PUSH, leg, sums, sources, where, stamp)

    def _write(self, call: Call, op: int, keys: Keys, rows: Rows | None, stamp: Stamp) -> None:
        for server, own_keys, sources in self._router.cut(keys):
            self._routes[server].submit(call, op, own_keys, rows, sources, None, stamp)

    def _stamp(self, sections: list[Section], pick: Callable[[list[int]], int]) -> Stamp:
        clock = pick([section.stamp.clock for section in sections])
        return sections[-1].stamp._replace(worker=self._worker, clock=clock, pushes=len(sections))

    def _matrix(self, data: NDArray[np.uint8], width: int) -> Rows:
        return data.view(self._spec.dtype).reshape(-1, width)


def _numbered(sections: list[Section]) -> tuple[Keys, list[Numbers]]:
    """Return the distinct keys of ``sections``, and for each the numbers of its own."""
    lists = [section.keys.view(np.uint64) for section in sections]
    keys, numbers = number_keys(np.concatenate(lists))
    numbers = np.arange(len(keys), dtype=np.uint32) if numbers is None else numbers
    return keys, [numbers[a:b] for a, b in pairwise(accumulate(map(len, lists), initial=0))]
