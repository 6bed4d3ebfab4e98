"""Alternating least squares. Each worker solves for the users and the items that it owns."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mpips._models.mf.als.objective import ITEMS, USERS, Objective
from mpips._models.mf.least_squares import Basis, gram_of
from mpips._models.mf.matrix import MaybeWorker, PairMatrix, allreduce
from mpips.training import totals_by_key

INITIAL_LENGTH = 0.5
"""Of a random row."""
BLOCK_BYTES = 256 << 20
"""The most that a worker pulls of either table at once, unless one row has more pairs."""
_MOST_BLOCK_PAIRS = 1 << 24  # so that a job can be stopped within seconds
_STEPS = 2  # of conjugate gradients; more are wasted while the other side still moves
# Each row moves past its optimum by this factor, which about halves the sweeps needed.
_OVERSHOOT = 1.3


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
