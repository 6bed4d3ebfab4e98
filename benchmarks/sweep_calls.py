"""The sweep's cases for the calls of a user's own program, each beside NumPy's or Arrow's like."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
from pyarrow import compute
from sweep_floors import cpu_seconds, gathering
from sweep_inputs import SHAPES, documents, long_tail, names, read_with_arrow
from sweep_models import Case, Job

import mpips
from mpips import data, metrics, pooling, training

_TABLE_CALLS: dict[str, Callable[..., object]] = {
    "pull": lambda ps, table, keys, rows: table.pull(keys),
    "push": lambda ps, table, keys, rows: table.push(keys, rows),
    "put": lambda ps, table, keys, rows: table.put(keys, rows),
    "exchange": lambda ps, table, keys, rows: table.exchange(keys).push(rows),
    "contains": lambda ps, table, keys, rows: table.contains(keys),
    "sample": lambda ps, table, keys, rows: table.sample(len(keys)),
    "delete": lambda ps, table, keys, rows: table.delete(keys),
    "array's pull": lambda ps, table, keys, rows: ps.state["array"].pull(),
    "array's push": lambda ps, table, keys, rows: ps.state["array"].push(rows),
    "allreduce": lambda ps, table, keys, rows: ps.allreduce(rows),
}
_WHOLE_TABLE_CALLS: dict[str, Callable[..., object]] = {
    "scan": lambda ps, table: sum(len(keys) for keys, _ in table.scan()),
    "checkpoint": lambda ps, table: ps.checkpoint(),
    "rebalance": lambda ps, table: ps.rebalance(table),
    "clear": lambda ps, table: ps.clear(table),
}
_STEPS = 100


class TableJob:
    """Steps with ``count`` keys each, of which the share ``hub`` is one key."""

    def __init__(self, folder: Path, count: int, dim: int, hub: float) -> None:
        self._folder, self._count, self._dim, self._hub = folder, count, dim, hub

    @cached_property
    def keys(self) -> Any:
        random, shape = np.random.default_rng(0), (_STEPS, self._count)
        keys = long_tail(random, 10**7, shape) * (random.random(shape) >= self._hub)
        return keys.astype(np.uint64)

    def seconds(self, name: str) -> float:
        def work(ps: mpips.Worker) -> float:
            rows, optimizer = np.ones((self._count, self._dim), np.float32), mpips.optim.Adagrad(1)
            table = ps.table("table", self._dim, optimizer=optimizer)
            for keys in self.keys:
                table.push(keys, rows)
            if name in _WHOLE_TABLE_CALLS:
                return cpu_seconds(partial(_WHOLE_TABLE_CALLS[name], ps, table))
            ps.state["array"] = ps.array("array", rows.shape, optimizer=optimizer)
            call = partial(_TABLE_CALLS[name], ps, table)
            return cpu_seconds(lambda: [call(keys, rows) is None for keys in self.keys])

        folder = mkdtemp(dir=self._folder) if name == "checkpoint" else None
        return mpips.run(work, checkpoint_dir=folder) or 0

    def floor(self, name: str) -> float:
        rows = len(np.unique(self.keys)) if name in _WHOLE_TABLE_CALLS else self.keys.size
        # A step reads and writes the row and its optimizer's state.
        steps = "push" in name or name in ("exchange", "checkpoint")
        return gathering(rows * (4 if steps else 1), self._dim)


def table_cases(folder: Path, size: str) -> Iterator[Case]:
    count = {"small": 100, "large": 10_000}[size]
    for shape, job in {
        "long-tailed": TableJob(folder, count, 8, 0),
        "hub": TableJob(folder, count, 8, 0.5),
        "wide": TableJob(folder, count // 20, 512, 0),
    }.items():
        for name in _TABLE_CALLS | _WHOLE_TABLE_CALLS:
            label = f"table, {size} {shape}: {name}"
            yield Case(label, partial(job.seconds, name), partial(job.floor, name))


def _beside(label: str, ours: Callable[..., object], like: Any, given: Callable[[], Any]) -> Case:
    return Case(
        label,
        lambda: cpu_seconds(partial(ours, given())),
        lambda: cpu_seconds(partial(like, given())),
    )


def function_cases(folder: Path, size: str) -> Iterator[Case]:
    count, seeded = {"small": 1000, "large": 1_000_000}[size], partial(np.random.default_rng, 0)

    def keys() -> Any:
        return long_tail(seeded(), 10**6, count).astype(np.uint64)

    def ids() -> Any:
        return names("v", keys())

    def texts() -> Any:
        return documents(seeded(), count // 25)["body"].combine_chunks()

    def scored() -> Any:
        return seeded().random(count) < 0.1, seeded().random(count)[::-1].copy()

    def pooled(positions: Any) -> None:
        bags, rows = pooling.Bags(positions, np.arange(0, count + 1, 10)), np.ones((1000, 32), "f")
        bags.gradient(bags.pool(rows), len(rows))

    def paired(positions: Any) -> None:
        rows, columns = np.ones((1000, 32), "f"), positions.reshape(-1, 10)
        training.pair_loss(rows, rows, columns[:, 0], columns[:, :5], columns[:, 5:])

    def taken(positions: Any) -> None:
        for some in np.array_split(positions.repeat(2), 1 + count // 4096):
            np.ones((1000, 32), "f").take(some, axis=0)

    for name, *parts in [
        ("hash_strings", data.hash_strings, compute.dictionary_encode, ids),
        ("hash_strings of a list", data.hash_strings, set, lambda: ids().to_pylist()),
        ("read_ids", data.read_ids, compute.dictionary_encode, ids),
        ("split_words", data.split_words, compute.utf8_split_whitespace, texts),
        ("number_keys", training.number_keys, compute.dictionary_encode, keys),
        ("auc", lambda both: metrics.auc(*both), lambda both: both[1].argsort(), scored),
        ("logloss", lambda both: metrics.logloss(*both), lambda both: np.log(both[1]), scored),
        ("rmse", lambda both: metrics.rmse(*both), lambda both: both[1].std(), scored),
        ("Bags", pooled, taken, lambda: (keys() % 1000).astype(np.int32)),
        ("pair_loss", paired, taken, lambda: (keys() % 1000).astype(np.int32)),
    ]:
        yield _beside(f"function, {size}: {name}", *parts)

    def read(path: Path) -> int:
        return sum(map(len, data.read(path, format=data.Columns(label="y"))))

    for shape in list(SHAPES)[:5]:
        path = partial(getattr, Job(folder, "reader", {}, shape, size), "data")
        for name, call in ("read", read), ("estimate_rows", data.estimate_rows):
            yield _beside(f"function, {size} {shape}: {name}", call, read_with_arrow, path)
