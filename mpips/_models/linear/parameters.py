"""The tables of a linear model or a factorization machine, and the margins that they give."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.models.sparse_model import SparseRows
from mpips.data import Batch

Doubles = NDArray[np.float64]

BIAS_KEY = np.zeros(1, np.uint64)
"""The bias is the one row of a table of its own, since every key of ``weights`` is a feature's."""


class Parameters(NamedTuple):
    """Live or saved tables. Only a factorization machine has ``factors``."""

    weights: Any
    bias: Any = None
    factors: Any = None

    @classmethod
    def among(cls, tables: Mapping[str, Any], prefix: str = "") -> "Parameters":
        return cls(*(tables.get(prefix + name) for name in cls._fields))

    def margins(self, rows: SparseRows) -> Doubles:
        margins = rows.margins(self.weights.pull(rows.keys))
        if self.bias is not None:
            margins += self.bias.pull(BIAS_KEY)
        if self.factors is not None:
            rows.add_pairs(self.factors.pull(rows.keys, default=0), margins)
        return margins


def rows_of(batch: Batch) -> SparseRows:
    return SparseRows(batch.offsets, batch.keys, batch.values)
