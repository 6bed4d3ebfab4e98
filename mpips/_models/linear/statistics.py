"""The size and scale of a data set, judged from its first rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mpips._kernels.models.sparse_model import SparseRows
from mpips.data import Batch


@dataclass(frozen=True)
class Statistics:
    """What the defaults depend on."""

    rows: float
    """Of the whole data set."""
    entries: float
    """Non-zero values in a row."""
    scale: float
    """The root mean square of those values."""
    occurrences: float
    """How often a typical value's feature occurs in the whole data set."""
    unseen: float
    """The share of a new row's values whose features training will not have met."""
    shared: float
    """The squared length of the mean row: the part of the curvature that grows with a batch."""
    shared_in_own_units: float
    """The same, with each feature divided by its root mean square."""
    label_mean: float
    """Of two classes, the share of the positive one."""
    label_std: float
    weight: float
    """The mean weight of a row."""

    @classmethod
    def of(cls, first: Batch, features: SparseRows, all_rows: float) -> Statistics:
        """Describe the ``first`` rows, whose ``features`` are given as the solver will see them."""
        rows, (counts, sums, squares) = len(first), features.moments()
        nonzeros = max(counts.sum(), 1)
        typical_count = np.exp((counts * np.log(np.maximum(counts, 1))).sum() / nonzeros)
        weights = first.weights if first.weights is not None and first.weights.any() else None
        labels = first.labels.astype(np.float64)
        label_mean = np.average(labels, weights=weights)
        in_own_units = counts * sums**2 / np.where(squares, squares, 1)
        return cls(
            rows=all_rows,
            entries=max(float(nonzeros / rows), 1),
            scale=float(np.sqrt(squares.sum() / nonzeros or 1)),
            occurrences=float(typical_count * all_rows / rows),
            # Good and Turing's estimate, which falls as the vocabulary grows by Heaps' law.
            unseen=float(np.sum(counts == 1) / nonzeros * np.sqrt(rows / all_rows)),
            shared=float(np.square(sums / rows).sum()),
            shared_in_own_units=float(in_own_units.sum() / rows**2),
            label_mean=float(label_mean),
            label_std=float(np.sqrt(np.average(np.square(labels - label_mean), weights=weights))),
            weight=1 if weights is None else float(weights.mean(dtype=np.float64)),
        )
