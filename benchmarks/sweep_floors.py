"""The sweep's floors: the CPU seconds that libraries need for a case's unavoidable work."""

import os
import sys
import time
from collections.abc import Callable
from functools import cache

import numpy as np
from harness import run


def cpu_seconds(work: Callable[[], object]) -> float:
    """Count this process and those that it waits for."""
    start = time.process_time() + sum(os.times()[2:4])
    work()
    return time.process_time() + sum(os.times()[2:4]) - start


def _least(work: Callable[[], object]) -> float:
    return min(cpu_seconds(work) for _ in range(3))


@cache
def importing(*modules: str) -> float:
    return _least(lambda: run([sys.executable, "-c", f"import {', '.join(modules)}"]))


def gathering(rows: float, dim: int) -> float:
    """``numpy.take`` of so many random rows of a 16 MB table."""
    return rows * _row_seconds(dim)


@cache
def _row_seconds(dim: int) -> float:
    table = np.ones(((1 << 22) // dim, dim), np.float32)
    batches = np.random.default_rng(0).integers(len(table), size=(50, 1 + (1 << 16) // dim))
    return _least(lambda: [table.take(rows, axis=0).size for rows in batches]) / batches.size


def multiplying(products: float) -> float:
    """The BLAS's time for so many multiply-adds."""
    return products * _product_seconds()


@cache
def _product_seconds() -> float:
    matrix = np.ones((512, 512), np.float32)
    return _least(lambda: matrix @ matrix) / 512**3


def printing(cells: float) -> float:
    """Arrow's time to turn so many floats into text."""
    return cells * _cell_seconds()


@cache
def _cell_seconds() -> float:
    import pyarrow as pa

    numbers = pa.array(np.random.default_rng(0).random(100_000, np.float32))
    return _least(lambda: numbers.cast("string")) / len(numbers)
