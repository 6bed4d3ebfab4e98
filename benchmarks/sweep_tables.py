"""The sweep's cases for a worker's calls on one rank, and for the tables that it saves."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
from pyarrow import compute
from sweep_floors import cpu_seconds, gathering, importing
from sweep_inputs import long_tail, names
from sweep_models import Case

import mpips
from mpips import optim


def _grouped(ps: Any, table: Any, keys: Any, rows: Any) -> None:
    with ps.grouped():
        handles = table.push_async(keys, rows), table.pull_async(keys)
    for handle in handles:
        handle.wait()


def _step(ps: Any, table: Any, keys: Any, rows: Any) -> None:
    table.exchange(keys).push(rows)
    ps.clock()


_TABLE_CALLS: dict[str, Callable[..., object]] = {
    "pull": lambda ps, table, keys, rows: table.pull(keys),
    "push": lambda ps, table, keys, rows: table.push(keys, rows),
    "put": lambda ps, table, keys, rows: table.put(keys, rows),
    "exchange": lambda ps, table, keys, rows: table.exchange(keys).push(rows),
    "grouped push_async and pull_async": _grouped,
    "contains": lambda ps, table, keys, rows: table.contains(keys),
    "sample": lambda ps, table, keys, rows: table.sample(len(keys)),
    "delete": lambda ps, table, keys, rows: table.delete(keys),
    "array's pull": lambda ps, table, keys, rows: ps.state["array"].pull(),
    "array's push": lambda ps, table, keys, rows: ps.state["array"].push(rows),
    "array's put": lambda ps, table, keys, rows: ps.state["array"].put(rows),
    "allreduce": lambda ps, table, keys, rows: ps.allreduce(rows),
}
_WHOLE_TABLE_CALLS: dict[str, Callable[..., object]] = {
    "scan": lambda ps, table: sum(len(keys) for keys, _ in table.scan()),
    "checkpoint": lambda ps, table: ps.checkpoint(),
    "rebalance": lambda ps, table: ps.rebalance(table),
    "clear": lambda ps, table: ps.clear(table),
    "set_lr and retune": lambda ps, table: (table.set_lr(2), ps.retune(table, optim.Adagrad(3))),
    "shard_sizes, stats and usage": lambda ps, table: (table.shard_sizes(), ps.stats(), ps.usage()),
}
_SAVED_CALLS: dict[str, Callable[..., object]] = {
    "saved pull": lambda table, keys: table.pull(keys),
    "saved pull, in memory": lambda table, keys: table.pull(keys),
    "saved contains": lambda table, keys: table.contains(keys),
    "saved sample": lambda table, keys: table.sample(len(keys)),
}
_STEPS = 100


class _HalfStep(optim.Rule):
    def step(self, values: Any, state: Any, pushed: Any) -> None:
        values -= pushed / 2


_SETTINGS: dict[str, dict[str, Any]] = {
    "SGD": {"optimizer": optim.SGD(1, momentum=0.9)},
    "RowAdagrad": {"optimizer": optim.RowAdagrad(1)},
    "Adam": {"optimizer": optim.Adam(1), "init": mpips.initializers.Normal(1)},
    "FTRL": {"optimizer": optim.FTRL(1)},
    "a Rule": {"optimizer": _HalfStep()},
    "BSP": {"consistency": mpips.BSP()},
    "SSP": {"consistency": mpips.SSP(2)},
    "SoftSync": {"consistency": mpips.SoftSync(1)},
    "float16": {"storage": "float16"},
    "admit_after": {"admit_after": 2},
    "max_rows": {"max_rows": 50_000},
    "expire_after": {"expire_after": 10},
}


class TableJob:
    """Steps with ``count`` keys each, of which the share ``hub`` is one key."""

    def __init__(self, folder: Path, count: int, dim: int, hub: float) -> None:
        self._folder, self._count, self._dim, self._hub = folder, count, dim, hub

    @cached_property
    def keys(self) -> Any:
        random, shape = np.random.default_rng(0), (_STEPS, self._count)
        keys = long_tail(random, 10**7, shape) * (random.random(shape) >= self._hub)
        return keys.astype(np.uint64)

    @cached_property
    def rows(self) -> Any:
        return np.ones((self._count, self._dim), np.float32)

    def _filled(self, ps: mpips.Worker) -> Any:
        table = ps.table("table", self._dim, optimizer=optim.Adagrad(1))
        for keys in self.keys:
            table.push(keys, self.rows)
        return table

    @cached_property
    def saved(self) -> str:
        mpips.run(self._filled, checkpoint_dir=(folder := mkdtemp(dir=self._folder)))
        return folder

    def _steps(self, call: Callable[..., object], ps: mpips.Worker, table: Any) -> float:
        keys, rows = self.keys, self.rows
        return cpu_seconds(lambda: [call(ps, table, some, rows) is None for some in keys])

    def seconds(self, name: str) -> float:
        def work(ps: mpips.Worker) -> float:
            if name in _SETTINGS:
                settings = {"optimizer": optim.Adagrad(1)} | _SETTINGS[name]
                return self._steps(_step, ps, ps.table("table", self._dim, **settings))
            table = self._filled(ps)
            if name in _WHOLE_TABLE_CALLS:
                return cpu_seconds(partial(_WHOLE_TABLE_CALLS[name], ps, table))
            ps.state["array"] = ps.array("array", self.rows.shape, optimizer=optim.Adagrad(1))
            return self._steps(_TABLE_CALLS[name], ps, table)

        folder = mkdtemp(dir=self._folder) if name == "checkpoint" else None
        return mpips.run(work, checkpoint_dir=folder) or 0

    def saved_seconds(self, name: str) -> float:
        def work(folder: str) -> None:
            if name == "resume":
                mpips.run(lambda ps: ps.table("table", self._dim, **same), continue_from=folder)
                return
            table = mpips.load(folder, in_memory="in memory" in name)["table"]
            for keys in table.scan() if name == "saved scan" else self.keys:
                _SAVED_CALLS.get(name, slice)(table, keys)

        same: dict[str, Any] = {"optimizer": optim.Adagrad(1)}
        return cpu_seconds(partial(work, self.saved))

    def floor(self, name: str) -> float:
        is_whole = name in (*_WHOLE_TABLE_CALLS, "saved scan", "resume")
        rows = len(np.unique(self.keys)) if is_whole else self.keys.size
        # A step reads and writes the row and its optimizer's state.
        steps = "push" in name or name in ("exchange", "checkpoint", "resume", *_SETTINGS)
        return gathering(rows * (4 if steps else 1), self._dim)


def table_cases(folder: Path, size: str) -> Iterator[Case]:
    count = {"small": 100, "large": 10_000}[size]
    for shape, job in {
        "long-tailed": TableJob(folder, count, 8, 0),
        "hub": TableJob(folder, count, 8, 0.5),
        "wide": TableJob(folder, count // 20, 512, 0),
    }.items():
        for seconds, calls, prefix in [
            (job.seconds, _TABLE_CALLS | _WHOLE_TABLE_CALLS, ""),
            (job.seconds, _SETTINGS, "steps with "),
            (job.saved_seconds, [*_SAVED_CALLS, "saved scan", "resume"], ""),
        ]:
            for name in calls:
                label = f"table, {size} {shape}: {prefix}{name}"
                yield Case(label, partial(seconds, name), partial(job.floor, name))


def worker_cases(folder: Path, size: str) -> Iterator[Case]:
    count = {"small": 100, "large": 10_000}[size]

    def on_worker(work: Callable[[Any], object], **options: Any) -> float:
        return mpips.run(lambda ps: cpu_seconds(partial(work, ps)), **options) or 0

    def ids() -> Any:
        return names("v", long_tail(np.random.default_rng(0), 10**7, 100 * count))

    def naming() -> float:
        def work(ps: Any) -> None:
            ps.table("named").put(keys := ps.name_keys(strings), np.ones(len(strings)))
            ps.checkpoint()
            mpips.load(saved).names(keys)

        strings, saved = ids(), mkdtemp(dir=folder)
        return on_worker(work, checkpoint_dir=saved)

    def encoding() -> float:
        """Names are made distinct and written, and later read and looked up."""
        return 4 * cpu_seconds(partial(compute.dictionary_encode, ids()))

    calls: dict[str, Callable[[Any], object]] = {
        "clock": lambda ps: [ps.clock() for _ in range(count)],
        "barrier": lambda ps: [ps.barrier() for _ in range(count // 10)],
        "table and array": lambda ps: [
            (ps.table(f"t{n}"), ps.array(f"a{n}", (10,))) for n in range(1 + count // 400)
        ],
        "threads": lambda ps: ps.threads(lambda _: [ps.clock() for _ in range(count // 4)], 4),
    }
    for name, work in calls.items():  # they move no data, so nothing is unavoidable
        yield Case(f"worker, {size}: {name}", partial(on_worker, work), lambda: 0)
    yield Case(f"worker, {size} long-tailed: name_keys, checkpoint and names", naming, encoding)
    if size == "small":
        empty = partial(importing, "mpips; mpips.run(id)")
        yield Case("worker: an empty program", empty, partial(importing, "numpy", "mpi4py.MPI"))
