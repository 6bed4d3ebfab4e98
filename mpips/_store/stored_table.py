"""One server's share of a table. Its owner and the workers of its node all call this."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.store import ledger, shard
from mpips._kernels.store.aggregate import gather
from mpips._kernels.store.arena import Arena
from mpips._store.ages import Ages
from mpips._store.arguments import require_finite, summed
from mpips._store.steps import Kind, Rows, Sources, Stamp, Steps, Write
from mpips._store.summed_steps import SummedSteps
from mpips._store.table_spec import TableSpec
from mpips.keys import KeyRange, Keys
from mpips.optim import Rule

WHOLE_SCAN = KeyRange(0, shard.SCAN_END)
SCAN_BYTES = 1 << 21
SKETCH_SHARE = 64  # of the arena, at most
_NO_AGEING = nullcontext()


class Place(NamedTuple):
    """Where a shard is in its arena."""

    shard: int
    ledger: int
    queue: int = 0
    """Where its server takes the requests that it combines, if it does."""


def create_table(arena: Arena, spec: TableSpec, workers: int, lr: float, tracked: bool) -> Place:
    """Make an empty shard. If it is ``tracked``, it knows what has changed since a save."""
    sketch_bytes = 1 << min(30, max(16, (arena.size // SKETCH_SHARE).bit_length() - 1))
    salt = int.from_bytes(os.urandom(8))
    sketch_bytes *= spec.admit_after > 1
    return Place(
        shard.create(arena, spec.layout(), str(spec), salt, sketch_bytes, spec.aged, tracked),
        ledger.create(arena, str(spec), workers, lr),
    )


def _tagged(counters: NDArray[np.uint16]) -> NDArray[np.void]:
    """Return the lines in use of a sketch as 0.2 stored it: whole, and so a power of two long."""
    lines = counters.reshape(-1, *shard.LINE_RECORD["counters"].shape)
    used = np.flatnonzero(lines.any(axis=1))
    return np.rec.fromarrays([len(lines) + used, lines[used]], shard.LINE_RECORD)


def batches(
    scan: Callable[[int, int, bool], tuple[int, Keys, Rows]],
    span: KeyRange = WHOLE_SCAN,
    *,
    with_state: bool = False,
) -> Iterator[tuple[Keys, Rows]]:
    """Yield the rows in a ``span`` of the scan order, by a shard's or a path's ``scan``."""
    cursor = span.begin
    while cursor < span.end:
        cursor, keys, rows = scan(cursor, span.end, with_state)
        yield keys, rows


class StoredTable:
    """Key ``i`` of a call goes with row ``sources[i]`` of its arrays, or row ``i`` if None."""

    def __init__(self, arena: Arena, place: Place, spec: TableSpec) -> None:
        self.arena, self.place, self.spec = arena, place, spec
        self.ledger = ledger.Ledger(arena, place.ledger, str(spec))
        self.shard = shard.Shard(arena, place.shard, spec.layout(), str(spec))
        self._rule = spec.optimizer if isinstance(spec.optimizer, Rule) else None
        steps = SummedSteps if spec.sums_pushes else Steps
        self.steps = steps(self.ledger, spec, self) if spec.stages_writes else None
        self.ages = Ages(self.shard, spec) if spec.aged else None
        self._direct = not (self.steps or self._rule or spec.admit_after > 1)
        self.plain = self._direct and not self.ages
        """Whether a call goes straight to the shard, whatever its clock."""
        self.reads_plain = not self.ages and not (self.steps and self.steps.precede_reads)
        stage = self.steps.stage if self.steps and not self.ages else None
        self.stage_push = stage and partial(stage, Kind.PUSH)
        """Set if that is all that a push does once it is counted."""

    def horizon(self, stamp: Stamp) -> int:
        """Return the lowest stamp of a row that a read finds."""
        return self.ages.horizon(stamp) if self.ages else 0

    def _read(self, stamp: Stamp, reader: Callable[[Iterable[Write], int], object]) -> None:
        """Call ``reader`` with what takes the shard back to the stamp's version, and a horizon."""
        ages, horizon = self.ages, self.horizon(stamp)

        def read(undo: list[Write]) -> None:
            reader(ages.as_seen(undo, horizon) if ages else undo, horizon)

        if self.steps:
            self.steps.read(stamp, read)
        else:
            read([])
        if ages and self.spec.expire_after:
            ages.free_expired(stamp)

    def _writing(self, stamp: Stamp) -> AbstractContextManager[None]:
        return self._ageing(self.ages, stamp) if self.ages else _NO_AGEING

    @contextmanager
    def _ageing(self, ages: Ages, stamp: Stamp) -> Iterator[None]:
        ages.horizon(stamp)
        yield
        if self.spec.expire_after:
            ages.free_expired(stamp)

    def pull(self, keys: Keys, out: Rows, sources: Sources, fill: Rows | None, stamp: Stamp) -> int:
        """Copy rows to ``out``, and return their version. A missing one is ``fill``, if given."""
        version = self.ledger.note_pull(stamp.worker)

        def read(undo: Iterable[Write], horizon: int) -> None:
            self.shard.pull(keys, out, sources, fill, None, horizon)
            for write in undo:
                self._overlay(write, keys, out, sources, fill)

        self._read(stamp, read)
        return version

    def push(
        self,
        keys: Keys,
        values: Rows,
        sources: Sources,
        sums: Rows | None,
        stamp: Stamp,
        version: int = -1,
    ) -> int:
        """Push distinct keys, and return the staleness that ``Ledger.note_push`` finds."""
        staleness = self.ledger.note_push(stamp.worker, stamp.pushes, version)
        lr = self.ledger.lr
        if staleness > 1 and self.spec.scales_by_staleness:
            lr /= staleness
        self.step(keys, values, sources, sums, stamp, lr)
        return staleness

    def step(
        self, keys: Keys, values: Rows, sources: Sources, sums: Rows | None, stamp: Stamp, lr: float
    ) -> None:
        """Carry out a push, or an early piece of one, without counting it."""
        with self._writing(stamp):
            if self._direct:
                self.shard.step(keys, values, sources, sums, lr)
            elif self.steps:
                self.steps.stage(Kind.PUSH, keys, values, sources, sums, stamp)
            else:
                self._apply_now(Write(Kind.PUSH, keys, gather(values, sources, sums)), lr)

    def put(self, keys: Keys, values: Rows, sources: Sources, stamp: Stamp) -> None:
        with self._writing(stamp):
            if self._direct:
                self.shard.put(keys, values, sources, self.ledger.lr)
            elif self.steps:
                self.steps.stage(Kind.PUT, keys, values, sources, None, stamp)
            else:
                self._apply_now(Write(Kind.PUT, keys, gather(values, sources)), self.ledger.lr)

    def delete(self, keys: Keys, stamp: Stamp) -> None:
        nothing = np.empty((0, 1), self.spec.dtype)
        if self.steps:
            self.steps.stage(Kind.DELETE, keys, nothing, None, None, stamp)
        else:
            self._apply_now(Write(Kind.DELETE, keys, nothing), self.ledger.lr)

    def count_sightings(self, keys: Keys) -> None:
        """Count each of ``keys`` towards admission, for pushes that were summed on their way."""
        self.ledger.acquire(False)
        try:
            self.shard.admit(keys, self.spec.admit_after)
        finally:
            self.ledger.release(False)

    def count(self, stamp: Stamp) -> int:
        """Return how many keys are stored, after the steps that are due by ``stamp``."""
        self._read(stamp, lambda undo, horizon: None)
        return self.shard.count(self.horizon(stamp))

    def dropped(self, stamp: Stamp) -> tuple[int, int]:
        """Return how many rows have been evicted, and how many have expired by ``stamp``."""
        alive = self.count(stamp) if self.spec.expire_after else None
        evicted, freed, _ = self.shard.losses
        return evicted, freed + (0 if alive is None else max(0, len(self.shard) - alive))

    def contains(self, keys: Keys, stamp: Stamp) -> NDArray[np.bool_]:
        """Return which keys a pull at ``stamp`` would find stored."""
        stored = np.empty(len(keys), bool)

        def read(undo: Iterable[Write], horizon: int) -> None:
            stored[:] = self.shard.contains(keys, horizon)
            for write in undo:
                stored[np.isin(keys, write.keys)] = write.kind != Kind.DELETE

        self._read(stamp, read)
        return stored

    def sample(self, count: int, seed: int, stamp: Stamp) -> Keys:
        """Draw up to ``count`` stored keys, with replacement."""
        return self.shard.sample(count, seed, self.horizon(stamp))

    def scan(self, cursor: int, end: int, whole: bool, horizon: int = 0) -> tuple[int, Keys, Rows]:
        """Return the next cursor and a bounded batch of values, or of ``whole`` records."""
        most = SCAN_BYTES // (8 + self.spec.scanned_width(whole) * self.spec.dtype.itemsize)
        return self.shard.scan(cursor, end, most, whole, horizon)

    def load(self, keys: Keys, records: Rows) -> None:
        """Store what a whole scan gave, at once whatever the consistency model."""
        self.shard.load(keys, records)

    def evict(self, keys: Keys) -> None:
        """Remove rows at once whatever the consistency model."""
        self.shard.delete(keys)

    def sketch(self) -> NDArray[np.uint16]:
        """Return the lines of admission counters that are in use, each after its tag."""
        return self.shard.sketch().view(np.uint16)

    def clear_sketch(self) -> None:
        self.shard.clear_sketch()

    def merge_sketch(self, other: NDArray[np.uint16]) -> None:
        """Raise the counters so that no key counts lower than in ``other``, of any size."""
        is_tagged = other.nbytes % shard.LINE_RECORD.itemsize == 0
        self.shard.merge_sketch(other.view(shard.LINE_RECORD) if is_tagged else _tagged(other))

    def _apply_now(self, write: Write, lr: float) -> None:
        # A rule reads rows and writes them back, so nothing else may write in between.
        exclusive = self._rule is not None
        self.ledger.acquire(exclusive)
        try:
            self.apply([write], 0, lr)
        finally:
            self.ledger.release(exclusive)

    def apply(self, writes: list[Write], clock: int, lr: float | None = None) -> None:
        if self.ages:
            self.shard.advance(clock)
        lr = self.ledger.lr if lr is None else lr
        pushes = []
        for kind, keys, values in writes:
            if kind == Kind.DELETE:
                self.shard.delete(keys)
            elif kind == Kind.PUT:
                self.shard.put(keys, values.reshape(-1, self.spec.dim), None, lr)
            else:
                pushes.append((keys, values.reshape(-1)))
        if not pushes:
            return
        keys, values = map(np.concatenate, zip(*pushes, strict=True)) if pushes[1:] else pushes[0]
        values, sources, sums = values.reshape(-1, self.spec.push_dim), None, None
        if self.spec.admit_after > 1:
            admitted = self.shard.admit(keys, self.spec.admit_after)
            keys, values = keys[admitted], values[admitted]
        if pushes[1:] or kind == Kind.JOINED:
            keys, sources, sums = summed(self.spec, keys, values)
        if self._rule is None:
            self.shard.step(keys, values, sources, sums, lr)
        elif len(keys):
            self._follow_rule(self._rule, keys, gather(values, sources, sums))

    def _follow_rule(self, rule: Rule, keys: Keys, pushed: Rows) -> None:
        rows, dim = self.shard.read_whole(keys, 1), self.spec.dim
        values, state = rows[:, :dim].copy(), rows[:, dim:].copy()
        rule.step(values, state, pushed)
        require_finite(self.spec, keys, values, f"the result of {type(rule).__name__}.step")
        rows[:, :dim], rows[:, dim:] = values, state
        self.shard.write_whole(keys, rows)

    def undo_of(self, writes: list[Write]) -> Iterator[Write]:
        keys = np.sort(np.concatenate([write.keys for write in writes]))
        keys = keys[np.append(True, keys[1:] != keys[:-1])]
        values = np.empty((len(keys), self.spec.dim), self.spec.dtype)
        stored = np.empty(len(keys), bool)
        stamps = np.empty((len(keys), 1), np.uint64) if self.spec.expire_after else None
        self.shard.pull(keys, values, None, None, stored, 0, stamps)
        if stored.any() and stamps is not None:
            stamped = np.hstack([values[stored], stamps[stored].view(self.spec.dtype)])
            yield Write(Kind.AGED_PUT, keys[stored], stamped.reshape(-1))
        elif stored.any():
            yield Write(Kind.PUT, keys[stored], values[stored].reshape(-1))
        if not stored.all():
            yield Write(Kind.DELETE, keys[~stored], values[~stored].reshape(-1))

    def _overlay(
        self, undo: Write, keys: Keys, out: Rows, sources: Sources, fill: Rows | None
    ) -> None:
        places = np.minimum(undo.keys.searchsorted(keys), len(undo.keys) - 1)
        hits = np.flatnonzero(undo.keys[places] == keys)
        rows = hits if sources is None else sources[hits]
        if undo.kind == Kind.DELETE and fill is not None:
            out[rows] = fill
        else:
            out[rows] = undo.values.reshape(-1, self.spec.dim)[places[hits]]
