"""Which coordinates a pass updates, and which of them together. All workers decide alike."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.models.columns import keep_apart, shuffle_keys
from mpips._models.linear.darlin.share import Doubles, Indices, Share

_FEWEST_BLOCKS, _USUAL_BLOCKS, _MOST_BLOCKS = 4, 32, 256
_ENTRIES_WORTH_A_STEP = 100_000  # of one worker, whose time then outweighs the step's own

_CANDIDATES = 1024
_SKETCH_WIDTH = 128
_STRONG_CORRELATION = 0.5
# One step nearly settles an uncorrelated coordinate, so its last move says less of its next.
_URGENCY_ALONE = 0.01
_FOCUS = 0.97  # the share of the last moves that a focused pass takes up
_FOCUSED_IN_A_ROW = 15

Block = tuple[Indices, Doubles]
"""Columns, and their ``Columns.overlaps``."""


class Schedule:
    """Random: each pass deals the awake coordinates into blocks anew."""

    def __init__(self, share: Share, lag: int, seed: int) -> None:
        self.ps, self.share, self.lag, self.seed = share.ps, share, lag, seed
        self.count = 1
        self.is_whole = True  # whether the last plan held every awake coordinate

    def wake(self, terms: Doubles) -> None:
        """Take note that more coordinates may be awake. Collective."""
        share = self.share
        mine = [share.matrix.rows, share.matrix.sizes[share.awake].sum()]
        mine.append(np.count_nonzero(share.awake & share.owned))
        rows, entries, features = self.ps.allreduce(np.array(mine)).tolist()
        # With one entry a row in flight, the coordinates of a block hardly get in each other's way.
        wanted = max(math.ceil(entries / max(rows, 1)), _FEWEST_BLOCKS) * (1 + self.lag)
        affordable = max(entries // self.ps.size // _ENTRIES_WORTH_A_STEP, _USUAL_BLOCKS)
        self.count = max(1, min(wanted, affordable, _MOST_BLOCKS, features * (1 + self.lag)))

    def plan(self, epoch: int, terms: Doubles, whole: bool) -> list[Block]:
        """Return this worker's part of each block; with ``whole``, of all awake coordinates."""
        columns = np.flatnonzero(self.share.awake)
        return self.blocks_of(columns, self.deal(columns, epoch), self.count, terms)

    def moved(self, columns: Indices, gains: Doubles) -> None:
        """Take note of how far a block's coordinates moved, in terms of the loss."""

    def deal(self, columns: Indices, epoch: int) -> Indices:
        shuffled = shuffle_keys(self.share.keys[columns], self.seed + epoch * 2**32 & 2**64 - 1)
        return (shuffled % np.uint64(self.count)).astype(np.int64)

    def blocks_of(
        self, columns: Indices, numbers: Indices, count: int, terms: Doubles
    ) -> list[Block]:
        columns = columns[np.argsort(numbers.astype(np.uint16), kind="stable")]
        bounds = np.append(0, np.cumsum(np.bincount(numbers, minlength=count)))
        overlaps = self.share.matrix.overlaps(columns, bounds, self.lag, terms)
        return [(columns[begin:end], overlaps[begin:end]) for begin, end in pairwise(bounds)]


class Cyclic(Schedule):
    """Blocks are ranges of keys with equally many entries, and each pass takes every one."""

    def wake(self, terms: Doubles) -> None:
        super().wake(terms)
        share, columns = self.share, np.flatnonzero(self.share.awake)
        sizes = share.matrix.sizes[columns]
        middles = np.cumsum(sizes) - sizes / 2
        at = np.searchsorted(middles, np.arange(1, self.count) * sizes.sum() / self.count)
        own = share.keys[columns[at.clip(max=len(columns) - 1)]].tolist() if len(columns) else []
        # The worker with the most entries cuts the ranges for all.
        cuts = np.array(self.ps.comm.allreduce((int(sizes.sum()), own), max)[1], np.uint64)
        if not self.lag:
            cuts = np.unique(cuts)  # with lag, empty blocks keep heavy columns apart
        numbers = np.searchsorted(cuts, share.keys[columns], "right")
        self._blocks = self.blocks_of(columns, numbers, len(cuts) + 1, terms)

    def plan(self, epoch: int, terms: Doubles, whole: bool) -> list[Block]:
        for index, (columns, overlaps) in enumerate(self._blocks):
            if not (awake := self.share.awake[columns]).all():
                self._blocks[index] = columns[awake], overlaps[awake]
        return self._blocks


class Dynamic(Schedule):
    """The coordinates that last moved most go first, in blocks that keep correlated ones apart.

    While few coordinates account for most of the movement, a pass updates only those, and
    any just woken. Other passes deal the remaining coordinates in at random.
    """

    def __init__(self, share: Share, lag: int, seed: int) -> None:
        super().__init__(share, lag, seed)
        self._gains = np.zeros(len(share.keys))
        self._tied = np.zeros(len(share.keys), bool)  # seen to be strongly correlated
        self._urgency = np.ones(len(share.keys))
        self._was_awake = share.awake.copy()
        self._focused = 0

    def moved(self, columns: Indices, gains: Doubles) -> None:
        self._gains[columns] = gains * self._urgency[columns]

    def plan(self, epoch: int, terms: Doubles, whole: bool) -> list[Block]:
        share = self.share
        own = np.flatnonzero(share.awake & share.owned)
        total = self.ps.allreduce(float(self._gains[own].sum()))
        leaders = _leaders((share.keys[own], self._gains[own]))
        keys, gains = self.ps.comm.allreduce(leaders, _leaders)
        enough = np.searchsorted(np.cumsum(gains), _FOCUS * total)
        self.is_whole = whole = whole or enough == len(keys) or self._focused == _FOCUSED_IN_A_ROW
        self._focused = 0 if whole else self._focused + 1
        if not whole:
            keys = keys[: enough + 1]
        found = np.searchsorted(share.keys, keys)
        held = found < len(share.keys)
        held[held] = share.keys[found[held]] == keys[held]
        chosen = self._separate(found[held], held, epoch)

        numbers = np.full(len(share.keys), -1)
        dealt = np.flatnonzero(share.awake if whole else share.awake & ~self._was_awake)
        numbers[dealt] = self.deal(dealt, epoch)
        self._was_awake = share.awake.copy()
        placed = chosen[held] >= 0
        numbers[found[held][placed]] = chosen[held][placed]
        columns = np.flatnonzero(numbers >= 0)
        count = 1 + int(self.ps.allreduce(int(numbers.max(initial=0)), op="max"))
        return self.blocks_of(columns, numbers[columns], count, terms)

    def _separate(self, columns: Indices, held: NDArray[np.bool_], epoch: int) -> Indices:
        """Return each candidate's block, or -1 if it has to wait. Collective."""
        ps, found = self.ps, None
        if not len(held):
            return np.empty(0, np.int64)
        sketches = np.zeros((len(held), _SKETCH_WIDTH))
        seed = int(np.random.default_rng([self.seed, epoch, ps.rank]).integers(2**63))
        sketches[held] = self.share.matrix.sketch(columns, _SKETCH_WIDTH, seed)
        sketches = ps.allreduce(sketches)
        if ps.rank == 0:  # alone, since processors may round a matrix product differently
            sketches /= np.linalg.norm(sketches, axis=1, keepdims=True) + 1e-300
            correlations = np.abs(sketches @ sketches.T)
            np.fill_diagonal(correlations, 0)
            blocks = keep_apart(correlations, self.count, self.lag, _STRONG_CORRELATION)
            found = blocks, correlations.max(axis=1) > _STRONG_CORRELATION
        chosen, tied = ps.comm.bcast(found)
        self._tied[columns] |= tied[held]
        self._urgency[columns] = np.where(self._tied[columns], 1, _URGENCY_ALONE)
        return chosen


def _leaders(*parts: Any) -> tuple[NDArray[np.uint64], Doubles]:
    """Of some keys with their gains, return the ones that gained most, in order."""
    keys, gains = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(-gains, kind="stable")[:_CANDIDATES]
    return keys[order], gains[order]


SCHEDULES = {"cyclic": Cyclic, "random": Schedule, "dynamic": Dynamic}
