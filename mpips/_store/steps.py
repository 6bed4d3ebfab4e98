"""Writes that wait in a shard's journal until they form a step, under BSP and SoftSync."""

from collections.abc import Callable, Iterable
from enum import IntEnum
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.store import unordered_sum
from mpips._kernels.store.aggregate import gather
from mpips._kernels.store.ledger import Journal, Ledger, split
from mpips._store.array_spec import ArraySpec
from mpips._store.spec import Spec
from mpips.consistency import BSP, SoftSync
from mpips.keys import Keys

Rows = NDArray[Any]
Sources = NDArray[np.uint32] | None
FOREVER = 2**63 - 1
MAX_THREADS = 1024
NO_KEYS = np.empty(0, np.uint64)
KEPT_DENSE_PUSHES = 8
"""Of one BSP step. Further ones go into a running sum, which is at most as large as these."""


class Stamp(NamedTuple):
    """Who reads or writes, and what that worker knows of the others. Shards keep no clock."""

    worker: int
    thread: int = 0
    clock: int = 0
    floor: int = 0
    """No worker will read or write at a clock below this."""
    running: int = 1
    pushes: int = 1
    """How many workers' pushes a write is the sum of."""


class Kind(IntEnum):
    """The kinds of write, in the order that a step applies them."""

    DELETE = 0
    PUT = 1
    PUSH = 2
    ASSIGN = 3
    """A put that keeps the optimizer's state. Only arrays take it, and apply it as a put."""
    AGED_PUT = 4
    """Undoes a step where rows expire. Each row is followed by the bytes of its stamp."""
    SUM = 5
    """The bytes of an ``unordered_sum`` of pushes to an array."""
    JOINED = 6
    """Several pushes to a table, end to end, so that a key may be repeated."""


class Write(NamedTuple):
    kind: int
    keys: Keys
    values: Rows
    """Flat; an array's have no keys."""


class Target(Protocol):
    def apply(self, writes: list[Write], clock: int) -> None:
        """Take the one step that ``writes``, already in order, make together at ``clock``."""

    def undo_of(self, writes: list[Write]) -> Iterable[Write]:
        """Return the puts and deletes that would take ``writes`` back, keys sorted."""


class Steps:
    """Steps are taken by whoever next needs them, so none waits for the shard's owner.

    A BSP step that some reader may still have to see past leaves the old rows in an undo journal.
    """

    precede_reads = True
    """Whether a read may have to take a step first, or to see past one."""

    def __init__(self, ledger: Ledger, spec: Spec, target: Target) -> None:
        self._ledger, self._dtype, self._target = ledger, spec.dtype, target
        model = spec.consistency
        self._lag = model.lag if isinstance(model, BSP) else 0
        self._quorum = model.n if isinstance(model, SoftSync) else None
        self._merges = isinstance(spec, ArraySpec) and isinstance(model, BSP)

    def stage(
        self,
        kind: Kind,
        keys: Keys,
        values: Rows,
        sources: Sources,
        sums: Rows | None,
        stamp: Stamp,
    ) -> None:
        """Add a write to its step; ``values`` is two-dimensional."""
        writer = stamp.worker * MAX_THREADS + stamp.thread
        clock = 0 if self._quorum else stamp.clock
        self._ledger.acquire(True)
        try:
            if self._quorum and kind != Kind.PUSH:
                self._overwrite(Write(kind, keys, gather(values, sources).reshape(-1)))
                return
            if not (self._merges and self._merge(kind, values, clock, writer)):
                self._ledger.staged.add(clock, writer, kind, keys, values, sources, sums)
            self._take(self._due(stamp, stamp.floor), stamp.floor)
        finally:
            self._ledger.release(True)

    def _merge(self, kind: Kind, values: Rows, clock: int, writer: int) -> bool:
        """Merge a write to an array into an entry of its step, and return whether that was done.

        So a step's memory does not grow with the workers.
        """
        staged = self._ledger.staged
        step = staged.entries(clock, clock + 1)
        alike = [(other, entry) for _, other, its_kind, _, entry in step if its_kind == kind]
        if kind != Kind.PUSH:
            if alike and alike[0][0] <= writer:
                staged.rewrite(alike[0][1], writer)
                alike[0][1].view(self._dtype)[:] = values[0]
            return bool(alike)
        if len(alike) < KEPT_DENSE_PUSHES:
            return False
        running = next((entry for _, _, its_kind, _, entry in step if its_kind == Kind.SUM), None)
        if running is None:
            running = staged.append(clock, 0, Kind.SUM, 0, unordered_sum.size_for(values))
            running[:] = 0
        unordered_sum.add(running, values)
        return True

    def _overwrite(self, write: Write) -> None:
        # Under SoftSync a put or delete acts at once. Pushes that came before it go first,
        # or they would land on top of it.
        earlier = self._writes(self._ledger.staged, 0, FOREVER)
        if any(not len(write.keys) or np.isin(write.keys, w.keys).any() for w in earlier):
            self._take(FOREVER, FOREVER)
        self._target.apply([write], 0)

    def read(self, stamp: Stamp, reader: Callable[[list[Write]], object]) -> None:
        """Call ``reader`` with the writes that take the shard back to the stamp's version."""
        ledger = self._ledger
        # Readers share the lock, but one that finds a step to take needs it alone.
        for exclusive in False, True:
            ledger.acquire(exclusive)
            try:
                if exclusive:
                    self._take(self._due(stamp, stamp.clock), stamp.floor)
                if exclusive or ledger.staged.oldest >= self._due(stamp, stamp.clock):
                    reader(self._writes(ledger.undo, stamp.clock - self._lag, FOREVER)[::-1])
                    return
            finally:
                ledger.release(exclusive)

    def apply_before(self, end: int, floor: int) -> None:
        """Take the steps of clocks below ``end``, whole or not."""
        self._ledger.acquire(True)
        try:
            self._take(end if end == FOREVER or not self._quorum else 0, floor)
        finally:
            self._ledger.release(True)

    def _due(self, stamp: Stamp, clock: int) -> int:
        if self._quorum:
            return FOREVER if len(self._ledger.staged) >= min(self._quorum, stamp.running) else 0
        return clock - self._lag

    def _take(self, end: int, floor: int) -> None:
        staged, undo = self._ledger.staged, self._ledger.undo
        oldest_version = FOREVER if self._quorum or floor == FOREVER else floor - self._lag
        undo.drop(oldest_version)
        if staged.oldest >= end:
            return
        entries = sorted(staged.entries(0, end), key=itemgetter(0, 2, 1))
        try:
            for clock, step in groupby(entries, itemgetter(0)):
                writes = [self._unpack(*entry[2:]) for entry in step]
                if clock >= oldest_version:
                    self._remember(clock, writes)
                self._target.apply(writes, clock)
        finally:
            staged.drop(end)

    def _remember(self, clock: int, writes: list[Write]) -> None:
        for kind, keys, values in self._target.undo_of(writes):
            self._ledger.undo.add(clock, 0, kind, keys, values.reshape(1, -1))

    def _writes(self, journal: Journal, begin: int, end: int) -> list[Write]:
        return [self._unpack(*entry[2:]) for entry in journal.entries(begin, end)]

    def _unpack(self, kind: int, count: int, entry: NDArray[np.uint8]) -> Write:
        return Write(kind, *split(entry, count, self._dtype))
