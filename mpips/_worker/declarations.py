"""Turns a worker's declarations into its tables, arrays and datasets."""

import dataclasses
import hashlib
import math
from collections.abc import Callable
from typing import Any, TypeVar

import cloudpickle
import numpy as np
from numpy.typing import ArrayLike

from mpips._datasets.dataset import Dataset
from mpips._datasets.declaration import Declaration
from mpips._store.arguments import checked_values
from mpips._store.array_spec import ArraySpec
from mpips._store.spec import Spec, check_name
from mpips._store.steps import Rows
from mpips._store.table_spec import LATER_SETTINGS, TableSpec
from mpips._tables.access import Access, ShardAccess
from mpips._tables.array import Array
from mpips._tables.cache import CachedAccess
from mpips._tables.table import Table
from mpips._transport.calls import Answer
from mpips._transport.messages import (
    ArrayFilled,
    DeclareArray,
    DeclareDataset,
    DeclareTable,
    Request,
    Result,
    ShardMap,
)
from mpips._transport.roles import SCHEDULER
from mpips._worker.routes import Routes, redeclare
from mpips._worker.session import Session
from mpips.consistency import BSP, SSP, slack_of
from mpips.optim import Optimizer, Rule

S = TypeVar("S", bound=Spec)


class Declarations:
    """Declaring the same thing again returns it; declaring its name otherwise is an error."""

    def __init__(self, session: Session, barrier: Callable[[], None]) -> None:
        self.session, self.barrier = session, barrier
        self.ordered = False
        self.aged: list[ShardAccess] = []
        """The tables whose rows go by age."""
        self._routes = Routes(session)
        self._known: dict[str, tuple[dict[str, Any], Any]] = {}
        self._known_datasets: dict[str, tuple[dict[str, Any], Any]] = {}

    def table(self, spec: TableSpec, cache_rows: int) -> Table:
        if cache_rows and not (isinstance(spec.consistency, SSP) and spec.optimizer is None):
            raise ValueError(f"{spec}: cache_rows needs SSP and no optimizer; leave it out")
        if cache_rows and spec.combine:
            raise ValueError(f"{spec}: combine keeps its own replicas; leave out cache_rows")
        signature = _signature(spec) | {
            "cache_rows": cache_rows,
            "combine": spec.combine,
            "filters": sorted(map(repr, spec.filters)),
        }
        if (known := _earlier(self._known, "table", signature)) is not None:
            return known
        if len(self.session.job.roles.workers) == 1:
            spec = dataclasses.replace(spec, combine=False)
        spec, shard_map, _ = self._declare(DeclareTable, spec, signature)
        shards = self._routes.to_table(spec, shard_map)
        if spec.aged:
            self.aged.append(shards)
        access: Access = shards
        if cache_rows and shards.remote.any():
            self.session.cached.append(access := CachedAccess(shards, spec, cache_rows))
        self.session.accesses.append(access)
        if shards.gate.slack is not None:
            self.session.clocked.append(access)
        table = Table(self.session, shards, access)
        self._known[spec.name] = signature, table
        return table

    def retune(self, table: Table, optimizer: Optimizer) -> None:
        old = table._spec
        spec = dataclasses.replace(old, optimizer=optimizer)
        shapes = {(type(each.optimizer), each.state_dim, each.push_dim) for each in (old, spec)}
        if len(shapes) > 1:
            raise ValueError(
                f"{old} keeps the state of {old.optimizer}, which {optimizer} cannot use; "
                "change only its settings"
            )
        self.barrier()
        spec, _, _ = self._declare(DeclareTable, spec, _signature(spec))
        redeclare(table._shards, spec)

    def array(self, spec: ArraySpec, first_values: ArrayLike | None) -> Array:
        values: Rows | None = None
        if first_values is not None:
            values = checked_values(spec, first_values, 1, "init")
        digest = None if values is None else _digest(values.reshape(-1).view(np.uint8).data)
        signature = _signature(spec) | {"the checksum of init": digest}
        if (known := _earlier(self._known, "array", signature)) is not None:
            return known
        spec, shard_map, leader = self._declare(DeclareArray, spec, signature)
        array = Array(self.session, spec, self._routes.to_array(spec, shard_map), shard_map.ranges)
        self.session.arrays.append(array)
        if values is not None and leader == self.session.worker:
            array._first_values = values.copy()
        if values is not None and not shard_map.restored:
            if leader == self.session.worker:
                array._load(values)
            self.session.meet(ArrayFilled())
        self._known[spec.name] = signature, array
        return array

    def reset(self, array: Array, lowest: Callable[[int], int]) -> None:
        """Load an array's first values again. ``lowest`` gives the least of the workers'."""
        worker, nobody = self.session.worker, len(self.session.job.roles.workers)
        was_given = self._known[array.name][0]["the checksum of init"] is not None
        loader = lowest(nobody if was_given and array._first_values is None else worker)
        if loader == nobody:
            raise ValueError(f"{array!r}: the worker that kept its init has returned; use put")
        if loader == worker:
            array._load(array._initial() if array._first_values is None else array._first_values)

    def dataset(self, name: str, declared: Declaration) -> Dataset:
        check_name(name)
        signature = {"name": name, **declared.signature}
        if (known := _earlier(self._known_datasets, "dataset", signature)) is not None:
            return known
        description = declared.description if declared.is_first else None
        self.session.meet(DeclareDataset(signature, description))
        dataset: Dataset = Dataset(name, declared, _PoolLink(self))
        self.session.datasets[name] = dataset
        self._known_datasets[name] = signature, dataset
        return dataset

    def _declare(
        self, kind: type[DeclareTable], spec: S, signature: dict[str, Any]
    ) -> tuple[S, ShardMap, int]:
        self.ordered |= isinstance(spec.consistency, BSP)
        if (slack := slack_of(spec.consistency)) is not None:
            self.session.clocks.shared = True
            # Workers that read an SSP table pause at most slack + 2 clocks apart.
            self.session.tie_clocks(math.inf if self.ordered else slack + 2)
        shard_map, leader = self.session.meet(kind(signature, cloudpickle.dumps(spec)))
        spec = dataclasses.replace(spec, seed=shard_map.seed, init=shard_map.init)
        return spec, shard_map, leader


class _PoolLink:
    def __init__(self, declarations: Declarations) -> None:
        self._declarations = declarations
        self._job = declarations.session.job
        self.rank = declarations.session.worker
        self.memory_budget = self._job.data_memory

    @property
    def ordered(self) -> bool:
        return self._declarations.ordered

    @property
    def writes(self) -> int:
        return self._declarations.session.clocks.writes

    def ask(self, request: Request[Result]) -> Answer[Result]:
        self._declarations.session.require_running()
        return self._job.calls.call(SCHEDULER, request)

    def spent_reading(self, seconds: float) -> None:
        self._job.usage.reading += seconds

    def closing_barrier(self) -> None:
        self._declarations.session.safe_points.step_ended(self.writes)
        self._declarations.barrier()

    def with_all_threads(self, action: Callable[[], bool]) -> bool:
        gather = self._declarations.session.gather_threads
        return gather(action) if gather else action()


def _digest(data: bytes | memoryview) -> str:
    return hashlib.sha1(data, usedforsecurity=False).hexdigest()[:12]


def _signature(spec: Spec) -> dict[str, Any]:
    signature = spec.to_json()
    if isinstance(spec, TableSpec):
        signature |= {name: getattr(spec, name) for name in LATER_SETTINGS}
    if isinstance(rule := spec.optimizer, Rule):
        plain = {k: v for k, v in vars(rule).items() if isinstance(v, int | float | str)}
        signature["optimizer"] |= {"kind": type(rule).__qualname__, "settings": repr(plain)}
    return signature


def _earlier(
    known: dict[str, tuple[dict[str, Any], Any]], kind: str, signature: dict[str, Any]
) -> Any:
    if (name := signature["name"]) not in known:
        return None
    before, declared = known[name]
    if before.keys() != signature.keys():
        raise ValueError(f"{kind} {name!r}: that name is taken by {declared}; choose another")
    for setting, value in signature.items():
        if value != before[setting]:
            raise ValueError(
                f"{kind} {name!r} has {setting} {before[setting]}, and cannot be declared again "
                f"with {value}; choose another name"
            )
    return declared
