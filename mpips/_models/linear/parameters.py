"""The tables of a linear model or a factorization machine, and the margins that they give."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.models.sparse_model import SparseRows
from mpips.data import Batch

BIAS_KEY = np.zeros(1, np.uint64)
"""The bias is the one row of a table of its own, since every key of ``weights`` is a feature's."""


class Fetched(NamedTuple):
    """A batch's features, and the handles of their pulls. Missing factors are NaN."""

    rows: SparseRows
    weights: Any
    bias: Any
    factors: Any

    def linear_margins(self) -> NDArray[np.float64]:
        margins = self.rows.margins(self.weights.wait())
        if self.bias is not None:
            margins += self.bias.wait()
        return margins


@dataclass
class Parameters:
    """Live or saved tables. Only a factorization machine has ``factors``."""

    weights: Any
    bias: Any = None
    factors: Any = None

    @classmethod
    def saved_in(cls, saved: Any, prefix: str = "") -> "Parameters":
        """Return those of ``mpips.load``'s tables whose names start with ``prefix``."""
        names = (prefix + name for name in ("weights", "bias", "factors"))
        return cls(*(saved.get(name) for name in names))

    @property
    def tables(self) -> list[Any]:
        return [table for table in (self.weights, self.bias, self.factors) if table is not None]

    def fetch(self, rows: SparseRows) -> Fetched:
        """Start to pull what a step on ``rows`` needs, from live tables."""
        return Fetched(
            rows,
            self.weights.pull_async(rows.keys),
            None if self.bias is None else self.bias.pull_async(BIAS_KEY),
            None if self.factors is None else self.factors.pull_async(rows.keys, default=np.nan),
        )

    def margins(self, rows: SparseRows) -> NDArray[np.float64]:
        margins = rows.margins(self.weights.pull(rows.keys))
        if self.bias is not None:
            margins += self.bias.pull(BIAS_KEY)
        if self.factors is not None:
            rows.add_pairs(self.factors.pull(rows.keys, default=0), margins)
        return margins


def rows_of(batch: Batch) -> SparseRows:
    return SparseRows(batch.offsets, batch.keys, batch.values)
