"""Solves for the rows of one side, given those of the other. Each worker solves for its own."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.models.alternation import ROW_MULTIPLE, Problems
from mpips._models.mf.als.objective import ITEMS, USERS, Objective
from mpips._models.mf.matrix import Floats, MaybeWorker, PairMatrix, allreduce
from mpips.training import totals_by_key

INITIAL_LENGTH = 0.5
"""Of a random row."""
BLOCK_BYTES = 256 << 20
"""The most that a worker pulls of either table at once, unless one row has more pairs."""
_MOST_BLOCK_PAIRS = 1 << 24  # so that a job can be stopped within seconds
_STEPS = 2  # of conjugate gradients; more are wasted while the other side still moves
# Each row moves past its optimum by this factor, which about halves the sweeps needed.
_OVERSHOOT = 1.3


def gram_of(blocks: Iterable[tuple[Floats, Floats]], dim: int) -> NDArray[np.float64]:
    """Return the sum of some rows' outer products, each times its scale."""
    gram = np.zeros((dim, dim))
    for rows, scales in blocks:
        scaled = rows * np.sqrt(scales)[:, None]
        gram += scaled.T @ scaled
    return gram


class Basis:
    """The axes in which a Gram matrix is diagonal, which makes its term nearly free to apply."""

    def __init__(self, gram: NDArray[np.float64]) -> None:
        values, vectors = np.linalg.eigh(gram)
        padding = -len(gram) % ROW_MULTIPLE
        self._axes = np.pad(vectors, ((0, 0), (0, padding))).astype(np.float32)
        self._diagonal = np.pad(np.maximum(values, 0), (0, padding)).astype(np.float32)

    def improve(
        self, problems: Problems, rows: Floats, others: Floats, steps: int, overshoot: float = 1
    ) -> float:
        """Move ``rows`` by some steps of conjugate gradients; return their summed objective."""
        turned = rows @ self._axes
        objective = problems.solve(turned, others @ self._axes, self._diagonal, steps)
        rows *= 1 - overshoot
        rows += turned @ (overshoot * self._axes.T)
        return objective

    def solved(self, problems: Problems, count: int, others: Floats) -> Floats:
        """Return the best rows for ``count`` problems."""
        rows = np.zeros((count, len(self._axes)), np.float32)
        self.improve(problems, rows, others, 2 * len(self._axes) + 8)
        return rows


class Sweeps:
    """``tables`` and ``sides`` are of the users and of the items; the latter are this worker's.

    Without ``ps`` it works alone.
    """

    def __init__(
        self, ps: MaybeWorker, tables: list[Any], sides: Sequence[PairMatrix], objective: Objective
    ) -> None:
        self._ps, self._tables, self._objective = ps, tables, objective
        self._blocks = [self._weighted_blocks(sides[side], side) for side in (USERS, ITEMS)]
        own = sum(block.values.sum(dtype=float) for block in self._blocks[USERS])
        self.loss_of_zeros = allreduce(ps, float(own))

    def _weighted_blocks(self, pairs: PairMatrix, side: int) -> list[PairMatrix]:
        """Cut a side so that a block's rows fit in memory, and those of its columns too."""
        comm = self._ps.comm if self._ps else None
        sizes = totals_by_key(comm, pairs.column_keys, np.bincount(pairs.columns))
        census, most_rows = self._objective.census, BLOCK_BYTES // (4 * self._tables[side].dim)
        is_small = (census.items, census.users)[side] <= most_rows
        most_pairs = _MOST_BLOCK_PAIRS if is_small else most_rows
        runs = self._objective.weighted(pairs, sizes).in_runs(most_pairs, most_rows)
        return [run.compacted() for run in runs]

    def sweep(self, is_first: bool) -> Iterator[tuple[int, float]]:
        for side in (ITEMS, USERS):
            yield from self.solve(side, is_first)

    def solve(self, side: int, is_first: bool) -> Iterator[tuple[int, float]]:
        """Improve one side's rows, and yield each block's pairs and loss. Collective."""
        table, other, objective = self._tables[side], self._tables[1 - side], self._objective
        fixed = self._blocks[1 - side]
        scaled = ((other.pull(it.keys), objective.scales(it.sizes, 1 - side)) for it in fixed)
        basis = Basis(allreduce(self._ps, gram_of(scaled, table.dim)))
        for block in self._blocks[side]:
            rows, others = table.pull(block.keys), other.pull(block.column_keys)
            problems, overshoot = objective.problems(block, side), 1 if is_first else _OVERSHOOT
            loss = basis.improve(problems, rows, others, _STEPS, overshoot)
            table.put(block.keys, rows)
            if side == USERS:  # their objectives hold every term but the items' penalties
                yield len(block.columns), loss + block.values.sum(dtype=float)
            else:
                yield 0, objective.penalties(block.sizes, side) @ np.einsum("ij,ij->i", rows, rows)
        if self._ps:
            self._ps.barrier()
