"""The sweep's cases that need two ranks, on TCP, each beside mpi4py moving the same bytes."""

import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from harness import emit, on_ranks
from sweep_floors import cpu_seconds, gathering
from sweep_inputs import long_tail
from sweep_models import SHELL_SECONDS, Case

import mpips
from mpips import collectives, filters, metrics

_STEPS, _DIM = 50, 8
_COLLECTIVES: dict[str, Callable[[Any, Any], object]] = {
    "collectives.allreduce": lambda ps, rows: collectives.allreduce(ps.comm, rows),
    "collectives.allreduce by ring": lambda ps, rows: collectives.allreduce(ps.comm, rows, "ring"),
    "collectives.average": lambda ps, rows: collectives.average(ps.comm, np.split(rows, 10)),
    "allreduce": lambda ps, rows: ps.allreduce(rows),
}
_TABLES: dict[str, dict[str, Any]] = {
    "steps": {},
    "steps with BSP": {"consistency": mpips.BSP()},
    "steps with combine": {"combine": True},
    "steps with cache_rows": {"consistency": mpips.SSP(2), "cache_rows": 10**5, "optimizer": None},
    "steps with Compress": {"filters": [filters.Compress()]},
    "steps with KeyCache": {"filters": [filters.KeyCache()]},
    "steps with Quantize": {"filters": [filters.Quantize()]},
}
_OTHERS = "array's steps", "auc"


def _on_rank(name: str, count: int, ps: mpips.Worker) -> None:
    random, rows = np.random.default_rng(ps.rank), np.zeros((count, _DIM), np.float32)
    batches = long_tail(random, 10**7, (_STEPS, count)).astype(np.uint64)
    comm, scores, floor = ps.comm, random.random(batches.size), 0.0

    def repeated(step: Callable[[Any], object]) -> float:
        ps.barrier()
        return cpu_seconds(lambda: [step(keys) is None for keys in batches])

    def table_step(keys: Any) -> None:
        table.pull(keys)
        table.push(keys, gradient)
        ps.clock()

    if name in _COLLECTIVES:
        seconds = repeated(lambda keys: _COLLECTIVES[name](ps, rows))
    elif name in _TABLES:
        settings = {"optimizer": mpips.optim.Adagrad(1)} | _TABLES[name]
        table, gradient = ps.table("table", _DIM, **settings), random.random(rows.shape, np.float32)
        seconds, floor = repeated(table_step), gathering(4 * batches.size, _DIM)
    elif name == "auc":
        seconds = cpu_seconds(lambda: metrics.auc(batches.ravel() % 2, scores, ps=ps))
        floor = cpu_seconds(scores.argsort)
    else:
        array = ps.array("array", rows.shape, optimizer=mpips.optim.Adagrad(1))
        seconds = repeated(lambda keys: (array.push(rows), array.pull()))
    floor += repeated(lambda keys: comm.Allreduce(rows, np.empty_like(rows)))
    if ps.rank == 0:
        emit([seconds, floor])


@cache
def _launched(name: str, count: int) -> Any:
    return on_ranks(__file__, name, count, ranks=2, nodes=2, timeout=SHELL_SECONDS)


def rank_cases(folder: Path, size: str) -> Iterator[Case]:
    count = {"small": 100, "large": 20_000}[size]
    for name in *_COLLECTIVES, *_TABLES, *_OTHERS:
        seconds, floor = (lambda at=at, name=name: _launched(name, count)[at] for at in (0, 1))
        yield Case(f"two nodes, {size} long-tailed: {name}", seconds, floor)


if __name__ == "__main__":
    mpips.run(partial(_on_rank, sys.argv[1], int(sys.argv[2])), servers="colocated")
