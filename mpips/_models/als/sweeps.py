"""Alternating least squares. Each worker solves for the users and the items that it owns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.models.alternation import Problems
from mpips._models.als.objective import ITEMS, USERS, Census, Objective
from mpips._models.mf.least_squares import Basis
from mpips._models.mf.matrix import Floats, PairMatrix
from mpips.keys import Keys
from mpips.training import store_rows

INITIAL_LENGTH = 0.5
"""Of a random row."""
BLOCK_BYTES = 256 << 20
"""The most that a worker pulls of either table at once, unless one row has more pairs."""
_MOST_BLOCK_PAIRS = 1 << 24  # so that a job can be stopped within seconds
_STEPS = 2  # of conjugate gradients; more are wasted while the other side still moves
# Each row moves past its optimum by this factor, which about halves the sweeps needed.
_OVERSHOOT = 1.3


def census_of(ps: Any, sides: Sequence[PairMatrix]) -> Census:
    """Collective."""
    counts = sides[USERS].values
    sizes = [side.sizes for side in sides]
    own = [len(counts), *map(len, sizes), np.log(counts).sum(dtype=float)]
    own.append(sum(size @ np.log(size) for size in sizes))
    pairs, users, items, count_logs, size_logs = ps.allreduce(np.array(own, float))
    bounds = np.array([counts.max(initial=0), -counts.min(initial=np.inf)])
    highest, minus_lowest = ps.allreduce(bounds, op="max")
    typical, squared_size = np.exp(np.array([count_logs, size_logs]) / max(pairs, 1))
    # Rounded, since the sums' last bits depend on the number of workers.
    typical, groups = (float(f"{value:.4g}") for value in (typical, pairs / squared_size))
    has_counts = bool(highest > -minus_lowest)
    return Census(int(pairs), int(users), int(items), typical, has_counts, groups)


def blocks_of(pairs: PairMatrix, dim: int, others: int) -> list[PairMatrix]:
    """Cut ``pairs`` so that a block's rows fit in memory, and its share of all ``others`` too."""
    most_rows = max(1, BLOCK_BYTES // (4 * dim))
    most_pairs = _MOST_BLOCK_PAIRS if others <= most_rows else most_rows
    return [run.compacted() for run in pairs.in_runs(most_pairs, most_rows)]


class _Block(NamedTuple):
    keys: Keys
    column_keys: Keys
    pairs: int
    penalties: Floats
    problems: Problems

    @staticmethod
    def of(pairs: PairMatrix, objective: Objective, side: int) -> _Block:
        penalties, problems = objective.penalties(pairs, side), objective.problems(pairs, side)
        return _Block(pairs.keys, pairs.column_keys, len(pairs.columns), penalties, problems)


class Sweeps:
    """``tables`` and ``sides`` are of the users and of the items; the latter are this worker's."""

    def __init__(
        self,
        ps: Any,
        tables: Sequence[Any],
        sides: Sequence[PairMatrix],
        objective: Objective,
        rank: int,
    ) -> None:
        self._ps, self._tables, self._rank = ps, tables, rank
        counts = objective.census.users, objective.census.items
        self._blocks = [
            [
                _Block.of(block, objective, side)
                for block in blocks_of(sides[side], rank, counts[1 - side])
            ]
            for side in (USERS, ITEMS)
        ]
        self._total_weight = float(objective.weights(sides[USERS]).sum(dtype=float))

    def sweep(self, is_first: bool) -> Iterator[tuple[int, float]]:
        """Solve for the items and then the users; yield pairs and loss after each. Collective."""
        for side in (ITEMS, USERS):
            yield from self.solve(side, is_first)

    def solve(self, side: int, is_first: bool) -> Iterator[tuple[int, float]]:
        table, other = self._tables[side], self._tables[1 - side]
        basis = Basis(self._gram(1 - side))
        for keys, column_keys, pairs, penalties, problems in self._blocks[side]:
            before = table.pull(keys)
            rows, loss = basis.improved(problems, before, other.pull(column_keys), _STEPS)
            if not is_first:
                rows = before + _OVERSHOOT * (rows - before)
            table.put(keys, rows)
            # The users' objectives hold every term but the items' penalties.
            yield (pairs, loss) if side == USERS else (0, penalties @ np.square(rows).sum(1))
        self._ps.barrier()

    def store_rows(self) -> None:
        """Give this worker's users and items their initial rows."""
        for table, blocks in zip(self._tables, self._blocks, strict=True):
            for block in blocks:
                store_rows(table, block.keys)

    def _gram(self, side: int) -> NDArray[np.float64]:
        """Return the sum of each row's outer product with itself. Collective."""
        table = self._tables[side]
        gram = np.zeros((self._rank, self._rank))
        for keys, *_ in self._blocks[side]:
            rows = table.pull(keys)
            gram += rows.T @ rows
        return self._ps.allreduce(gram)

    def relative_loss(self, summed: float) -> float:
        """Return the loss of the last sweep, as a share of that of rows of zeros. Collective."""
        return 1 + summed / self._ps.allreduce(self._total_weight)
