"""Keeps rows of other nodes on the worker for as long as an SSP table's bound allows.

A cached row is stamped with a clock that every worker had reached before it was fetched, so it
holds all their writes of earlier clocks. A read is that row plus the reader's unsent writes.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.store.aggregate import gather
from mpips._kernels.store.row_cache import RowCache, WriteLog
from mpips._kernels.transport.dispatch import Legs
from mpips._store.arguments import overflowed, require_finite
from mpips._store.steps import Rows, Sources, Stamp
from mpips._store.table_spec import TableSpec
from mpips._tables.access import Mask, ShardAccess, push_by_key
from mpips._tables.clocks import Pending, ThreadClock
from mpips.keys import Keys

MAX_LOG_BYTES = 1 << 26
_Stamped = tuple[Rows, NDArray[np.int64]]


@dataclass
class _Writer:
    """One clock's unsent writes, and the caches that it reads through, nearest first."""

    log: WriteLog
    caches: list[RowCache]
    lock: AbstractContextManager[bool]
    reads: deque[_Read] = field(default_factory=deque)
    """They show the log as it was when they began, so they must end before it changes."""

    def finish_reads(self, last: _Read | None = None) -> None:
        """End the reads in their order, up to ``last``."""
        with self.lock:
            while self.reads and (last is None or last in self.reads):
                _finish(self.reads[0].parts)
                self.reads.popleft().deliver()


@dataclass(eq=False)
class _Read:
    """An asynchronous read whose misses are on their way."""

    writer: _Writer
    parts: Sequence[Pending]
    deliver: Callable[[], None]

    def finished(self) -> bool:
        with self.writer.lock:
            reads = self.writer.reads
            while reads and all(part.finished() for part in reads[0].parts):
                reads.popleft().deliver()
            return self not in reads

    def wait(self) -> None:
        self.writer.finish_reads(self)


class CachedAccess:
    """An ``Access`` with caches of ``capacity`` rows. Rows on this node go straight through."""

    def __init__(self, inner: ShardAccess, spec: TableSpec, capacity: int) -> None:
        assert inner.gate.slack is not None
        self._inner, self._spec, self._capacity = inner, spec, capacity
        self._clocks, self._gate, self._slack = inner.clocks, inner.gate, inner.gate.slack
        self._log_limit = MAX_LOG_BYTES // (spec.dim * spec.dtype.itemsize + 48)
        # A cached row must get each write exactly once: from the server or from a log. So a row
        # is not shared if writes were sent during its fetch. Never held to wait for a clock.
        self._lock, self._writes_sent = threading.RLock(), 0
        self._shared = RowCache(spec.dim, spec.dtype, capacity)
        self._main = _Writer(WriteLog(spec.dim, spec.dtype), [self._shared], self._lock)
        self._threads: WeakKeyDictionary[ThreadClock, _Writer] = WeakKeyDictionary()

    def _writer(self) -> _Writer:
        thread, spec = self._clocks.current(), self._spec
        if thread.index is None:
            return self._main
        if thread not in self._threads:
            caches = [RowCache(spec.dim, spec.dtype, self._capacity), self._shared]
            log = WriteLog(spec.dim, spec.dtype)
            self._threads[thread] = _Writer(log, caches, threading.RLock())
        return self._threads[thread]

    def try_pull(self, keys: object, out: object, may_wait: bool) -> None:
        """Every pull goes through the caches, and every push through the log."""

    def try_push(self, keys: object, values: object) -> None:
        pass

    def try_exchange(self, keys: object, fill: Rows | None) -> None:
        pass

    def try_push_legs(self, legs: Legs, values: object) -> None:
        pass

    def pull(self, keys: Keys, out: Rows, fill: Rows | None) -> Sequence[Pending]:
        if fill is not None:  # only the server knows which keys are missing
            self.send_log()
            return self._inner.pull(keys, out, fill)
        writer, stamp = self._writer(), self._gate.read()
        writer.finish_reads()
        return self._read(writer, keys, out, stamp, waits=True)

    def pull_later(self, keys: Keys, out: Rows, fill: Rows | None) -> Sequence[Pending]:
        if fill is not None:
            self.send_log()
            return self._inner.pull_later(keys, out, fill)
        writer, own_keys = self._writer(), keys.copy()
        return self._gate.read_later(lambda stamp: self._read(writer, own_keys, out, stamp, False))

    def exchange(self, legs: Legs, out: Rows, fill: Rows | None) -> Sequence[Pending]:
        return self.pull_later(legs.keys, out, fill)

    def push_back(self, legs: Legs, values: Rows, where: Mask | None) -> Sequence[Pending]:
        return push_by_key(self, legs.keys, values, where)

    def _read(
        self, writer: _Writer, keys: Keys, out: Rows, stamp: Stamp, waits: bool
    ) -> Sequence[Pending]:
        remote = self._inner.is_remote(keys)
        far, near = np.flatnonzero(remote), np.flatnonzero(~remote)
        if not len(far):
            return self._inner.fetch(keys, out, None, stamp)
        if len(near):
            near_rows = self._empty_rows(len(near))
            _finish(self._inner.fetch(keys[near], near_rows, None, stamp))
            out[near] = near_rows
        far_keys = keys[far]

        def deliver() -> None:
            rows, _ = arrived()
            writer.log.overlay(far_keys, rows)
            out[far] = rows

        with writer.lock:
            parts, arrived = self._through(writer.caches, far_keys, stamp, waits)
            if not parts:
                deliver()
                return ()
            writer.reads.append(read := _Read(writer, parts, deliver))
        return (read,)

    def _through(
        self, caches: list[RowCache], keys: Keys, stamp: Stamp, waits: bool
    ) -> tuple[Sequence[Pending], Callable[[], _Stamped]]:
        """Start to read from the first cache, which fills itself from the rest.

        Return what is on its way, and the function that then gives the rows and their stamps.
        """
        counts, rows = self._clocks.stats.cache, self._empty_rows(len(keys))
        stamps = np.full(len(keys), self._clocks.slowest(), np.int64)
        if not caches:
            counts["misses"] += len(keys)
            return self._inner.fetch(keys, rows, None, stamp), lambda: (rows, stamps)
        cache, *farther = caches
        missed = cache.read(keys, stamp.clock - self._slack, rows, stamps)
        counts["thread_hits" if farther else "process_hits"] += len(keys) - len(missed)
        if not len(missed):
            return (), lambda: (rows, stamps)
        wanted = keys[missed]

        def arrived() -> _Stamped:
            with self._lock:
                rows[missed], stamps[missed] = found = from_farther()
                if farther or sent == self._writes_sent:
                    cache.store(wanted, *found)
            return rows, stamps

        with self._lock:
            sent = self._writes_sent
            parts, from_farther = self._through(farther, wanted, stamp, waits)
            if not waits:
                return parts, arrived
            # Under the lock, so that other threads find these rows and do not fetch them too.
            _finish(parts)
            arrived()
        return (), lambda: (rows, stamps)

    def _empty_rows(self, count: int) -> Rows:
        return np.empty((count, self._spec.dim), self._spec.dtype)

    def push(
        self, keys: Keys, values: Rows, sources: Sources, sums: Rows | None
    ) -> Sequence[Pending]:
        remote = self._inner.is_remote(keys)
        if not remote.any():
            return self._inner.push(keys, values, sources, sums)
        if sources is None:
            sources = np.arange(len(keys), dtype=np.uint32)
        self._record(keys[remote], gather(values, sources[remote], sums), replace=False)
        return self._inner.push(keys[~remote], values, sources[~remote], sums)

    def put(self, keys: Keys, values: Rows) -> Sequence[Pending]:
        remote = self._inner.is_remote(keys)
        if not remote.any():
            return self._inner.put(keys, values)
        self._record(keys[remote], values[remote], replace=True)
        return self._inner.put(keys[~remote], values[~remote])

    def _record(self, keys: Keys, rows: Rows, replace: bool) -> None:
        self._gate.write(rows.nbytes)
        writer = self._writer()
        writer.finish_reads()
        try:
            with writer.lock:
                writer.log.record(keys, rows, replace)
        except OverflowError as error:
            # The keys before that one are logged already.
            self._clocks.mailbox.fail(overflowed(self._spec, error))
        if len(writer.log) > self._log_limit:
            self.send_log()

    def send_log(self) -> None:
        writer = self._writer()
        if not len(writer.log):
            return
        self._gate.write(0)
        writer.finish_reads()
        with self._lock:
            put, added = writer.log.contents(replace=True), writer.log.contents(replace=False)
            for keys, rows in put, added:
                require_finite(self._spec, keys, rows, "the sum of this clock's writes")
            # Nothing waits for these: a later fetch is answered after them.
            with self._clocks.outbox:
                self._inner.put(*put)
                self._inner.push(*added, None, None)
            self._writes_sent += 1
            for cache in writer.caches:
                cache.apply(writer.log)
            writer.log.clear()

    def delete(self, keys: Keys) -> Sequence[Pending]:
        self.send_log()
        self._gate.write(keys.nbytes)
        self._writer().finish_reads()
        with self._lock:
            self._writes_sent += 1
            _finish(self._inner.delete(keys))
            for cache in self._writer().caches:
                cache.expire(keys)
        return ()

    def counts(self) -> list[int]:
        self.send_log()
        return self._inner.counts()

    def contains(self, keys: Keys) -> NDArray[np.bool_]:
        self.send_log()
        return self._inner.contains(keys)

    def draw(self, count: int, random: np.random.Generator) -> Keys:
        self.send_log()
        return self._inner.draw(count, random)

    def scan(self, part: int, parts: int) -> Iterator[tuple[Keys, Rows]]:
        self.send_log()
        return self._inner.scan(part, parts)

    def flush(self) -> None:
        self.send_log()
        self._inner.flush()
        self._writer().finish_reads()

    def forget(self) -> None:
        with self._lock:
            for cache in self._writer().caches:
                cache.clear()


def _finish(parts: Sequence[Pending]) -> None:
    for part in parts:
        part.wait()
