"""The scheduler's record of tables, arrays and datasets, and its orders to the servers."""

import dataclasses
import pickle
from dataclasses import dataclass
from itertools import count, pairwise
from typing import Any

import cloudpickle

from mpips._checkpoint import Snapshot
from mpips._datasets.work_pool import WorkPool
from mpips._store.array_memory import ArrayPlace, ArrayPlanner
from mpips._store.array_spec import ArraySpec
from mpips._store.spec import Spec
from mpips._store.steps import FOREVER
from mpips._store.stored_array import needs_no_owner, slice_bytes
from mpips._store.table_spec import TableSpec
from mpips._transport.calls import outcomes
from mpips._transport.job import Job
from mpips._transport.messages import (
    ApplyStaged,
    Beginning,
    ChangeLearningRate,
    CreateShard,
    OpenWindow,
    Positions,
    Request,
    Result,
    ServeNode,
    ShardMap,
    UseRanges,
)
from mpips.errors import CheckpointError, InputError
from mpips.keys import KeyRange


@dataclass
class _Entry:
    spec: Spec
    map: ShardMap
    lr: float | None


def storage_of(spec: Spec) -> dict[str, Any]:
    """Return what decides the meaning of the stored bytes, and so may never change."""
    described = spec.to_json()
    return {
        "kind": "array" if isinstance(spec, ArraySpec) else "table",
        "dim": described.get("dim"),
        "shape": described.get("shape"),
        "dtype": described["dtype"],
        "storage": described.get("storage", described["dtype"]),
        "optimizer": described["optimizer"] and described["optimizer"]["kind"],
        "optimizer state per row": spec.state_dim,
    }


class Catalog:
    """``saved`` is the checkpoint that the job resumed from, or that it continues."""

    def __init__(self, job: Job, seed: int, incremental: bool = False) -> None:
        self.seed, self.beginning = seed, Beginning(incremental=incremental)
        self.saved: Snapshot | None = None
        self.entries: dict[str, _Entry] = {}
        self.pools: dict[str, WorkPool] = {}
        self._job = job
        # Never used twice: a declaration that failed may have left shards behind.
        self._indices = count()
        self._one_sided: ArrayPlanner | None = ArrayPlanner()
        self._shared = ArrayPlanner()

    def order(self, request: Request[Result]) -> list[Result]:
        """Have every server do the same, and wait for all."""
        return outcomes(self._job.calls.call_all(self._job.roles.servers, request))

    def apply_staged(self, floor: int = FOREVER) -> None:
        """Apply every staged write, keeping what reads from clock ``floor`` on still need."""
        if any(e.spec.stages_writes for e in self.entries.values()):
            self.order(ApplyStaged(floor))

    def _saved_specs(self) -> dict[str, Spec]:
        return {**self.saved.manifest.tables, **self.saved.manifest.arrays} if self.saved else {}

    def declare(self, spec: Spec) -> ShardMap:
        """Give each server its range of ``spec`` and return the map."""
        servers = len(self._job.roles.servers)
        if isinstance(spec, TableSpec) and (spec.max_rows or servers) < servers:
            raise InputError(
                f"{spec}: max_rows is {spec.max_rows}, but each of the {servers} servers needs "
                "room for a row; raise it"
            )
        old, held, lr = self._saved_specs().get(spec.name), self.entries.get(spec.name), spec.lr
        if old and self.saved:
            self._require_compatible(spec, held.spec if held else old, loaded=held is not None)
            spec = dataclasses.replace(spec, seed=old.seed, init=old.init)
            # A rate that was set while running comes back, unless the program now asks for another.
            lr = self.saved.manifest.learning_rates.get(spec.name, lr) if lr == old.lr else lr
        if isinstance(spec, ArraySpec) and held and isinstance(held.spec, ArraySpec):
            # One that a save has loaded is still as saved, but may be in the wrong kind of window.
            held = held if needs_no_owner(spec) == needs_no_owner(held.spec) else None
        index = held.map.number if held else next(self._indices)
        ranges = held.map.ranges if held else self._first_ranges(spec, old)
        place = held.map.array_place if held else self._array_place(spec, ranges)
        source = self.saved if old and not held else None
        # Only a rule needs cloudpickle, which sends classes that the servers cannot import.
        pickled = cloudpickle.dumps(spec, pickle.HIGHEST_PROTOCOL)
        places = self.order(
            CreateShard(index, pickled, ranges, place, lr or 0.0, source, self.beginning)
        )
        shard_map = ShardMap(index, ranges, places, place, spec.seed, spec.init, bool(old))
        if self._job.roles.node_count > 1:
            self.order(ServeNode(shard_map))
        self.entries[spec.name] = _Entry(spec, shard_map, lr)
        return shard_map

    def _array_place(self, spec: Spec, ranges: list[KeyRange]) -> ArrayPlace | None:
        """Find room for an array on every server, in a new window if need be."""
        if not isinstance(spec, ArraySpec):
            return None
        size = slice_bytes(spec, max(span.size for span in ranges))
        planner = (needs_no_owner(spec) and self._one_sided) or self._shared
        if missing := planner.missing(size):
            order = OpenWindow(next(self._indices), missing, planner is self._one_sided)
            # This rank's call goes last: it blocks until the others have had theirs.
            ranks = reversed(range(len(self._job.roles.nodes)))
            opened = outcomes([self._job.calls.call(rank, order) for rank in ranks])
            if not all(opened):
                self._one_sided = None
                return self._array_place(spec, ranges)
            planner.opened(order.number, missing)
        return planner.take(size)

    def _require_compatible(self, spec: Spec, old: Spec, loaded: bool) -> None:
        assert self.saved
        new_storage, old_storage = storage_of(spec), storage_of(old)
        changes = [(k, old_storage[k], v) for k, v in new_storage.items() if v != old_storage[k]]
        if isinstance(spec, TableSpec) and isinstance(old, TableSpec):
            narrower = spec.axis.intersection(old.axis) != old.axis
            if spec.key_range != old.key_range and (narrower or loaded):
                changes.append(("key_range", old.key_range, spec.key_range))
            if loaded and (spec.admit_after > 1) > (old.admit_after > 1):
                changes.append(("admit_after", old.admit_after, spec.admit_after))
            if loaded and spec.aged != old.aged:
                limits = [(each.max_rows, each.expire_after) for each in (old, spec)]
                changes.append(("max_rows and expire_after", limits[0], limits[1]))
        if changes:
            setting, before, now = changes[0]
            raise CheckpointError(
                f"{spec} has {setting} {now}, but {before} in {self.saved.path}; "
                "declare it as before, or use another checkpoint folder"
            )

    def _first_ranges(self, spec: Spec, old: Spec | None) -> list[KeyRange]:
        servers = len(self._job.roles.servers)
        if isinstance(spec, ArraySpec):
            return _even(KeyRange(0, spec.size), servers)
        assert isinstance(spec, TableSpec)
        if self.saved and isinstance(old, TableSpec) and old.key_range == spec.key_range:
            ranges = self.saved.ranges(spec.name)
            if ranges != _even(spec.axis, len(ranges)):
                return ranges if len(ranges) == servers else _recut(ranges, servers)
        return _even(spec.axis, servers)

    def keep_undeclared(self) -> None:
        """Load what the checkpoint holds and this run has not declared, or a save would drop it."""
        for name, spec in self._saved_specs().items():
            if name not in self.entries:
                self.declare(spec)

    def set_lr(self, name: str, lr: float, clock: int) -> None:
        self.entries[name].lr = lr
        self.order(ChangeLearningRate(self.entries[name].map.number, lr, clock))

    def set_ranges(self, name: str, ranges: list[KeyRange]) -> None:
        entry = self.entries[name]
        entry.map = entry.map._replace(ranges=ranges)
        if isinstance(entry.spec, TableSpec) and (entry.spec.max_rows or entry.spec.combine):
            self.order(UseRanges(entry.map.number, ranges, self.beginning.earlier_steps))

    def begin_from(self, saved: Snapshot, continues: bool) -> None:
        """Take tables and arrays from ``saved``. A run that ``continues`` it starts at clock 0."""
        clock, earlier = saved.manifest.clock, saved.manifest.earlier_steps
        if continues:
            clock, earlier = 0, earlier + clock
        self.beginning = Beginning(clock, earlier, continues, self.beginning.incremental)
        self.saved, self.seed = saved, saved.manifest.seed

    @property
    def _saved_datasets(self) -> dict[str, Any]:
        return self.saved.manifest.datasets if self.saved and not self.beginning.continues else {}

    @property
    def has_aged_table(self) -> bool:
        return any(isinstance(e.spec, TableSpec) and e.spec.aged for e in self.entries.values())

    @property
    def names_expire(self) -> bool:
        """Whether names without a row are dropped before the end, or they would pile up for ever.

        A dataset is finite, and does not name its keys again in later epochs.
        """
        return self.has_aged_table and not (self.pools or self._saved_datasets)

    def open_pool(self, name: str, description: dict[str, Any]) -> WorkPool:
        saved = self._saved_datasets.get(name)
        workers = len(self._job.roles.workers)
        self.pools[name] = WorkPool(name, description, workers, self.seed, saved)
        return self.pools[name]

    def data_positions(self, positions: dict[int, Positions]) -> dict[str, Any]:
        """Return every dataset's snapshot, given each worker's positions by dataset."""
        return self._saved_datasets | {
            name: pool.snapshot({worker: own.get(name) for worker, own in positions.items()})
            for name, pool in self.pools.items()
        }


def _even(axis: KeyRange, servers: int) -> list[KeyRange]:
    return [axis.even_divide(servers, server) for server in range(servers)]


def _recut(ranges: list[KeyRange], servers: int) -> list[KeyRange]:
    """Carry a rebalance over to another number of servers: the old ranges weigh the same."""
    owned = sorted((each for each in ranges if not each.empty), key=lambda each: each.begin)
    places = [divmod(server * len(owned), servers) for server in range(servers)]
    cuts = [owned[old].even_divide(servers, part).begin for old, part in places]
    return [KeyRange(*pair) for pair in pairwise([*cuts, owned[-1].end])]
