"""The size and scale of a data set, judged from its first rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.models.sparse_model import SparseRows
from mpips._models.linear.losses import total
from mpips._models.linear.parameters import rows_of
from mpips.data._batch import join_rows
from mpips.errors import InputError

if TYPE_CHECKING:
    from mpips.data import Batch
    from mpips.training._job import Source

_SAMPLED_ROWS = 1 << 15
_SAMPLED_ENTRIES = 1 << 19
_BYTES_PER_ENTRY = 6  # between plain and compressed text; only the order of magnitude matters
_DWARFED = 5  # times smaller than the typical value
_FAR_FROM_ZERO = 2  # standard deviations
_DENSE_SHARE = 0.1  # of the rows: a column that is in so many is worth storing in all
_PARTIAL_SHARE, _FEWEST_VALUES = 0.02, 20  # the same, for one that cannot be learned otherwise
_NARROW = 0.05  # the deviation of a column's non-zero values, as a share of their size


@dataclass(frozen=True)
class FirstRows:
    """Every worker reads the same rows, so all agree, in this launch and the next."""

    batch: Batch
    all_rows: float
    """An estimate for the whole data set."""

    @classmethod
    def of(cls, source: Source) -> FirstRows:
        batches, rows, entries, size = [], 0, 0, 0
        for batch in source.read(batch_size=1024):
            batches.append(batch)
            rows, entries = rows + len(batch), entries + len(batch.keys)
            if rows >= _SAMPLED_ROWS or entries >= _SAMPLED_ENTRIES:
                size = source.stored_bytes()
                break
        if not rows:
            raise InputError(f"there is nothing to train on in {source}")
        estimate = max(rows, size / (_BYTES_PER_ENTRY * (entries / rows + 1)))
        return cls(join_rows(batches), getattr(source.format, "rows", None) or estimate)

    def awkward_columns(self) -> NDArray[np.uint64]:
        """Return the columns of numbers in order, if any is far from zero or of another scale."""
        rows, count = rows_of(self.batch), len(self.batch)
        counts, sums, squares = moments = rows.moments()
        means, mean_squares = sums / count, squares / count
        one_value = sums**2 >= (1 - 1e-9) * counts * squares
        # A column that only says whether a row has a feature holds one small value.
        indicators = one_value & (squares <= counts)
        numbers = ~indicators & (counts >= _DENSE_SHARE * count)
        far = means**2 > _FAR_FROM_ZERO**2 * (mean_squares - means**2)
        awkward = far | (_is_uneven(moments) & (2 * counts >= count))
        # A year that only some rows have is nearly a multiple of the indicator of those rows.
        narrow = sums**2 > (1 - _NARROW**2) * counts * squares
        partial = narrow & (counts >= max(_PARTIAL_SHARE * count, _FEWEST_VALUES))
        partial &= ~one_value
        if partial.any():
            partial &= np.isin(counts, counts[indicators])
        if not (numbers & awkward | partial).any():
            return rows.keys[:0]
        companions = np.isin(counts, [count, *counts[partial]])
        return np.sort(rows.keys[numbers | companions])


@dataclass(frozen=True)
class Sample:
    """What the solvers' defaults depend on."""

    rows: float
    """An estimate for the whole data set."""
    entries: float
    """Non-zero values in a row."""
    scale: float
    """The root mean square of those values."""
    occurrences: float
    """How often a typical value's feature occurs in the whole data set."""
    unseen: float
    """The share of a new row's values whose features training will not have met."""
    uneven: bool
    """Whether features differ so much in scale that no one learning rate suits them."""
    shared: float
    """The squared length of the mean row: the part of the curvature that grows with a batch."""
    shared_in_own_units: float
    """The same, with each feature divided by its root mean square."""
    label_mean: float
    label_std: float
    weight: float
    """The mean weight of a row."""

    @classmethod
    def of(cls, first: FirstRows, features: SparseRows) -> Sample:
        """Describe the first rows, whose ``features`` are given as the solver will see them."""
        batch, rows = first.batch, len(first.batch)
        counts, sums, squares = moments = features.moments()
        nonzeros = max(counts.sum(), 1)
        typical_count = np.exp((counts * np.log(np.maximum(counts, 1))).sum() / nonzeros)
        weights = batch.weights if batch.weights is not None and batch.weights.any() else None
        labels, weight = batch.labels.astype(np.float64), total(np.ones(rows), weights)
        label_mean = total(labels, weights) / weight
        return cls(
            rows=first.all_rows,
            entries=max(float(nonzeros / rows), 1),
            scale=float(np.sqrt(squares.sum() / nonzeros or 1)),
            occurrences=float(typical_count * first.all_rows / rows),
            # Good and Turing's estimate, which falls as the vocabulary grows by Heaps' law.
            unseen=float(np.sum(counts == 1) / nonzeros * np.sqrt(rows / first.all_rows)),
            uneven=_is_uneven(moments),
            shared=float(np.square(sums / rows).sum()),
            shared_in_own_units=float((counts * sums**2 / np.where(squares, squares, 1)).sum())
            / rows**2,
            label_mean=label_mean,
            label_std=float(np.sqrt(total(np.square(labels - label_mean), weights) / weight)),
            weight=weight / rows,
        )


def _is_uneven(moments: NDArray[np.float64]) -> bool:
    counts, _, squares = moments
    nonzeros = max(counts.sum(), 1)
    dwarfed = counts[squares * _DWARFED**2 < counts * squares.sum() / nonzeros].sum()
    return bool(dwarfed > 0.02 * nonzeros)
