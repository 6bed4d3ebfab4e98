"""A sparse table as users see it: shapes and checks, above an ``Access``."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from time import perf_counter

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mpips._checks import share, whole
from mpips._kernels.store.aggregate import gather, number_keys
from mpips._kernels.transport.dispatch import MAX_BATCH_KEYS
from mpips._store.arguments import (
    checked_out,
    default_row,
    delivered,
    require_finite,
    require_inside,
    require_storable,
    rows_for,
    summed,
)
from mpips._store.steps import Rows
from mpips._tables.access import Access, ShardAccess
from mpips._tables.clocks import Pending
from mpips._tables.exchange import Exchange
from mpips._tables.shared import Handle, Owner, Parameters, PartsHandle, require_running
from mpips.keys import KeyRange, Keys, as_keys


class Table(Parameters):
    """Rows of ``dim`` numbers under 64-bit keys, made by ``Worker.table``.

    Keys may be unsorted, repeated and of any shape. Arrays passed in are never changed, and may
    be reused as soon as a call returns.
    """

    def __init__(self, owner: Owner, shards: ShardAccess, access: Access) -> None:
        super().__init__(owner, shards.spec)
        self._spec, self._shards, self._access = shards.spec, shards, access
        self._mailbox = owner.clocks.mailbox

    @property
    def dim(self) -> int:
        return self._spec.dim

    def pull(
        self, keys: ArrayLike, out: Rows | None = None, *, default: ArrayLike | None = None
    ) -> Rows:
        """Return the rows of ``keys``, in shape ``keys.shape + (dim,)``. Stores nothing.

        A missing key gives ``default`` if that is set, else its initial value.
        """
        if default is None and (call := self._access.try_pull(keys, out, True)):
            return call.wait()
        start, spec = perf_counter(), self._spec
        flat, shape = self._keys(keys)
        shape += (spec.dim,)
        rows = checked_out(spec, out, shape)
        fill = None if default is None else default_row(spec, default)
        matrix = rows if len(shape) == 2 else rows.reshape(-1, spec.dim)
        for part in self._access.pull(flat, matrix, fill):
            part.wait()
        self._stats.call_seconds += perf_counter() - start
        return rows if out is None else delivered(rows, out)

    def pull_async(
        self, keys: ArrayLike, out: Rows | None = None, *, default: ArrayLike | None = None
    ) -> Handle[Rows]:
        """Start a ``pull`` at the present clock; ``wait()`` on the handle gives the rows."""
        if default is None and (call := self._access.try_pull(keys, out, False)):
            return call
        start, spec = perf_counter(), self._spec
        flat, shape = self._keys(keys)
        shape += (spec.dim,)
        rows = checked_out(spec, out, shape)
        fill = None if default is None else default_row(spec, default)
        parts = self._access.pull_later(flat, rows.reshape(-1, spec.dim), fill)
        self._stats.call_seconds += perf_counter() - start
        return PartsHandle(self._owner, spec, parts, lambda: delivered(rows, out))

    def push(self, keys: ArrayLike, values: ArrayLike) -> None:
        """Sum the rows of repeated keys; then take an optimizer step with each sum, or add it."""
        if self._spec.combine:  # its node sends it with the next pull
            self.push_async(keys, values)
            return None
        if call := self._access.try_push(keys, values):
            return call.wait()
        start = perf_counter()
        for part in self._push(keys, values):
            part.wait()
        self._stats.call_seconds += perf_counter() - start

    def push_async(self, keys: ArrayLike, values: ArrayLike) -> Handle[None]:
        """Start a ``push``. It takes effect whether or not the handle is waited for."""
        if call := self._access.try_push(keys, values):
            return call
        start = perf_counter()
        parts = self._push(keys, values)
        self._stats.call_seconds += perf_counter() - start
        return PartsHandle(self._owner, self._spec, parts, lambda: None)

    def exchange(self, keys: ArrayLike, *, default: ArrayLike | None = None) -> Exchange:
        """Start a ``pull_async`` whose handle can then ``push`` to the same keys, at less cost."""
        owner, spec, access = self._owner, self._spec, self._access
        fill = None if default is None else default_row(spec, default)
        if started := access.try_exchange(keys, fill):
            return Exchange(owner, spec, access, *started)
        start = perf_counter()
        flat, shape = self._keys(keys)
        distinct, numbers = number_keys(flat)
        legs, rows = self._shards.plan(distinct), np.empty((len(distinct), spec.dim), spec.dtype)
        pull = PartsHandle(owner, spec, access.exchange(legs, rows, fill), lambda: rows)
        self._stats.call_seconds += perf_counter() - start
        return Exchange(owner, spec, access, pull, legs, numbers, shape)

    def put(self, keys: ArrayLike, values: ArrayLike) -> None:
        """Overwrite rows, the last repeat winning. The optimizer continues from the new values."""
        start = perf_counter()
        flat, shape = self._keys(keys)
        rows = self._rows(flat, shape, values, self._spec.dim, "the put")
        require_storable(self._spec, flat, rows, "the put")
        self._finish(self._access.put(flat, rows), start)

    def delete(self, keys: ArrayLike) -> None:
        """Remove rows with their optimizer state; missing keys are ignored."""
        start = perf_counter()
        self._finish(self._access.delete(self._keys(keys)[0]), start)

    def contains(self, keys: ArrayLike) -> NDArray[np.bool_]:
        """Return which keys have a stored row, in the shape of ``keys``."""
        start = perf_counter()
        flat, shape = self._keys(keys)
        stored = self._access.contains(flat)
        self._finish((), start)
        return stored.reshape(shape)

    def sample(self, count: int, seed: int | np.random.Generator | None = None) -> Keys:
        """Draw ``count`` stored keys, each equally likely, with replacement.

        A call asks every server, so draw for many steps at once. Rows lie in another order in
        each job, and so one ``seed`` gives other keys in the next.
        """
        start = perf_counter()
        require_running(self._owner, self._spec)
        count = whole(f"{self._spec}: the count of keys to draw", count, least=0)
        keys = self._access.draw(count, np.random.default_rng(seed))
        self._finish((), start)
        if len(keys) < count:
            raise ValueError(f"{self._spec} has no keys to draw; push or put some rows first")
        return keys

    def __len__(self) -> int:
        return sum(self.shard_sizes())

    def __bool__(self) -> bool:
        return True

    def shard_sizes(self) -> list[int]:
        """Return how many keys each server stores."""
        start = perf_counter()
        require_running(self._owner, self._spec)
        counts = self._access.counts()
        self._finish((), start)
        return counts

    def ranges(self) -> list[KeyRange]:
        """Return each server's range: of mixed keys, unless the table has a ``key_range``."""
        return list(self._shards.ranges)

    def scan(self, part: tuple[int, int] | None = None) -> Iterator[tuple[Keys, Rows]]:
        """Yield ``(keys, values)`` batches of the table, or of share ``(i, n)``, in no order."""
        return self._timed(self._access.scan(*share(part)))

    def _timed(self, batches: Iterator[tuple[Keys, Rows]]) -> Iterator[tuple[Keys, Rows]]:
        while True:
            start = perf_counter()
            require_running(self._owner, self._spec)
            batch = next(batches, None)
            self._finish((), start)
            if batch is None:
                return
            yield batch

    def _push(self, keys: ArrayLike, values: ArrayLike) -> Sequence[Pending]:
        flat, shape = self._keys(keys)
        rows = self._rows(flat, shape, values, self._spec.push_dim, "the push")
        distinct, sources, sums = summed(self._spec, flat, rows)
        if self._spec.stores_pushes_as_half:
            require_storable(self._spec, distinct, gather(rows, sources, sums), "the push")
        return self._access.push(distinct, rows, sources, sums)

    def _finish(self, parts: Sequence[Pending], start: float) -> None:
        for part in parts:
            part.wait()
        self._stats.call_seconds += perf_counter() - start

    def _keys(self, keys: ArrayLike) -> tuple[Keys, tuple[int, ...]]:
        spec = self._spec
        if self._owner.ended or self._mailbox.failure:
            require_running(self._owner, spec)
        array = as_keys(keys)
        flat = array if array.ndim == 1 else array.reshape(-1)
        if len(flat) >= MAX_BATCH_KEYS:
            raise ValueError(f"{spec}: a call takes under {MAX_BATCH_KEYS} keys; split the batch")
        if spec.key_range is not None:
            require_inside(spec, flat)
        return flat, array.shape

    def _rows(
        self, keys: Keys, shape: tuple[int, ...], values: ArrayLike, width: int, what: str
    ) -> Rows:
        rows = rows_for(self._spec, shape, values, width, what)
        require_finite(self._spec, keys, rows, what)
        return rows
