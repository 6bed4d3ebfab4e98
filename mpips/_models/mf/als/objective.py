"""What the factors minimise. With s the dot product of a user's and an item's row, it is

  the sum over ALL users and items of the user's scale * the item's scale * s^2
+ the sum over the pairs that happened of weight * (s - 1)^2
+ the sum over all rows of penalty * |row|^2.

Scales, weights and penalties are powers of the rows' sizes, which are their numbers of pairs.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.models.alternation import Problems
from mpips._models.mf.matrix import Floats, MaybeWorker, PairMatrix, allreduce

USERS, ITEMS = 0, 1
# What an active user has passed over is likely unwanted; a popular item may just be yet to come.
_SCALE_POWERS = 1, -1 / 3


class Census(NamedTuple):
    """What the objective needs to know of all training pairs."""

    pairs: int
    users: int
    items: int
    typical_count: float
    """The geometric mean."""
    has_counts: bool
    """Whether any two differ."""
    groups: float = 1
    """The exponential of what a pair's user tells of its item (their mutual information). Users in
    so many groups, each of which has all of its own items and no others, would tell as much."""

    @classmethod
    def of(cls, ps: MaybeWorker, sides: Sequence[PairMatrix]) -> Self:
        """Take it from each worker's pairs by user and by item. Collective, given ``ps``."""
        counts, sizes = sides[USERS].values, [side.sizes for side in sides]
        own = [len(counts), *map(len, sizes), np.log(counts).sum(dtype=float)]
        own.append(sum(size @ np.log(size) for size in sizes))
        pairs, users, items, count_logs, size_logs = allreduce(ps, np.array(own, float))
        bounds = np.array([counts.max(initial=0), -counts.min(initial=np.inf)])
        highest, minus_lowest = allreduce(ps, bounds, op="max")
        typical, squared_size = np.exp(np.array([count_logs, size_logs]) / max(pairs, 1))
        # Rounded, since the sums' last bits depend on the number of workers.
        typical, groups = (float(f"{value:.4g}") for value in (typical, pairs / squared_size))
        has_counts = bool(highest > -minus_lowest)
        return cls(int(pairs), int(users), int(items), typical, has_counts, groups)

    def mean_size(self, side: int) -> float:
        return self.pairs / (self.users, self.items)[side]

    @property
    def noise(self) -> float:
        """About the largest singular value that as many random pairs would have."""
        return self.mean_size(USERS) ** 0.5 + self.mean_size(ITEMS) ** 0.5


class Objective(NamedTuple):
    census: Census
    alpha: float
    """The weight of a pair with the typical count, between rows of typical sizes."""
    l2: float
    """The penalty on a row of the mean size."""
    count_power: float
    balance: float = 0
    """At 0 all pairs count alike, and penalties grow with the root of a row's size. At 1 the
    penalties are alike, and a pair's weight falls with the roots of its two rows' sizes."""

    def multiplied(self, names: set[str], factor: float) -> Self:
        changes: Any = {name: float(f"{getattr(self, name) * factor:.3g}") for name in names}
        return self._replace(**changes)

    def scales(self, sizes: NDArray[Any], side: int) -> Floats:
        return self._by_size(sizes, side, self.balance * _SCALE_POWERS[side])

    def penalties(self, sizes: NDArray[Any], side: int) -> Floats:
        return np.float32(self.l2) * self._by_size(sizes, side, (1 - self.balance) / 2)

    def _by_size(self, sizes: NDArray[Any], side: int, power: float) -> Floats:
        return ((np.maximum(sizes, 1) / self.census.mean_size(side)) ** power).astype(np.float32)

    def weighted(self, pairs: PairMatrix, column_sizes: NDArray[Any]) -> PairMatrix:
        """Return ``pairs`` with their weights in place of their counts."""
        census, power = self.census, -self.balance / 2
        # Over all pairs, the geometric mean of the two sizes' product is pairs / groups.
        of_rows = self.alpha * (np.maximum(pairs.sizes, 1) * census.groups / census.pairs) ** power
        weights = of_rows.astype(np.float32).repeat(pairs.sizes)
        weights *= (np.maximum(column_sizes, 1) ** power).astype(np.float32)[pairs.columns]
        if census.has_counts:
            relative = np.log2(1 + pairs.values / np.float32(census.typical_count))
            weights *= relative ** np.float32(self.count_power)
        return pairs._replace(values=weights)

    def problems(self, weighted: PairMatrix, side: int) -> Problems:
        _, offsets, _, columns, weights = weighted
        of_rows = self.penalties(weighted.sizes, side), self.scales(weighted.sizes, side)
        return Problems(offsets, columns, weights, weights, *of_rows)
