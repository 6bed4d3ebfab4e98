"""Learning each feature in its own units, for a model that is saved in the input's.

Under --scale values are read exactly, and the solver steps by each feature's own size. That alone
cannot tell a column of years from the bias, so the columns that most rows have are first put into
standard units, for a second set of tables. A table's reader prepares its numbers itself.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import mpips
from mpips._kernels.models.sparse_model import SparseRows
from mpips._models.linear.parameters import BIAS_KEY, Doubles, Parameters, rows_of
from mpips.data import Batch
from mpips.keys import Keys
from mpips.training import Run

_DWARFED = 5  # times smaller than the typical value
_FAR_FROM_ZERO = 2  # standard deviations
_NOTABLE_SHARE = 0.02  # of the rows or the values
_MOST_DECORRELATED = 256  # columns; a row costs the square of their number
_LEAST_RIDGE = 1e-9


def choose(run: Run, has_factors: bool) -> tuple[StandardUnits | None, bool]:
    """Return any units for a new run, and whether it steps by each feature's size. Collective."""
    if run.given.label or run.given.scale is False:
        return None, bool(run.given.scale)
    rows = rows_of(first := run.data.head())
    counts, sums, squares = moments = rows.moments()
    # A column that only says whether a row has a feature holds one small value.
    indicators = (sums**2 >= (1 - 1e-9) * counts * squares) & (squares <= counts)
    is_far = sums**2 > _FAR_FROM_ZERO**2 * (len(first) * squares - sums**2)
    if not (run.given.scale or is_uneven(moments) or (is_far & ~indicators).any()):
        return None, False
    # A year that only some rows have is nearly a multiple of the indicator of those rows.
    is_marked = (np.abs(sums) > _DWARFED * counts) & np.isin(counts, counts[indicators])
    is_marked &= counts >= _NOTABLE_SHARE * len(first)
    numbers = is_marked | (~indicators & (2 * counts >= len(first)))
    keys = np.sort(rows.keys[numbers | np.isin(counts, [len(first), *counts[is_marked]])])
    return StandardUnits.of(run, keys, first, has_factors) if numbers.any() else None, True


def is_uneven(moments: Doubles) -> bool:
    """Say whether features differ so much in size that no one learning rate suits them."""
    counts, _, squares = moments
    nonzeros = max(counts.sum(), 1)
    dwarfed = counts[squares * _DWARFED**2 < counts * squares.sum() / nonzeros].sum()
    return bool(dwarfed > _NOTABLE_SHARE * nonzeros)


class StandardUnits(NamedTuple):
    """Replaces a row's values ``x`` in the columns ``keys`` by ``(x - centers) @ scales``.

    ``scales`` is a matrix, or a vector if each column is only multiplied by a number.
    """

    keys: Keys
    """In ascending order."""
    centers: Doubles
    scales: Doubles

    @classmethod
    def of(cls, run: Run, keys: Keys, first: Batch, has_factors: bool) -> StandardUnits | None:
        """Return the units to train in, unless the input's own will do. Collective."""
        has_bias, has_penalty = run.given.bias, bool(run.given.l1 or run.given.l2)
        # Penalties and factors belong to single columns, which must then stay apart.
        mixes = not (has_penalty or has_factors) and len(keys) <= _MOST_DECORRELATED
        if not (has_bias or mixes):
            return None
        rows, means, covariances = _moments(run, keys, _columns(first[:1], keys)[2][0], mixes)
        variances = covariances.diagonal() if mixes else covariances
        constant = variances <= 0
        if constant.all():
            return None
        spreads = np.where(constant, np.maximum(np.abs(means), 1), np.sqrt(variances.clip(0)))
        if not mixes:
            # A penalty is on a weight in the input's units, so the solver does the scaling.
            return cls(keys, means, np.where(has_penalty & ~constant, 1, 1 / spreads))
        if not has_bias:
            # Nothing can take up a shift. The means are decorrelated along with the rest, and a
            # constant column, if there is one, must be large enough to stand in for the bias.
            spreads[constant] /= np.linalg.norm(means / spreads) or 1
            covariances, means = covariances + np.outer(means, means), np.zeros(len(keys))
        correlations = covariances / np.outer(spreads, spreads)
        # The ridge keeps directions that so few rows cannot measure from being blown up.
        whitening = _whitening(correlations, max((len(keys) / rows) ** 2, _LEAST_RIDGE))
        if has_bias:
            whitening[constant] = whitening[:, constant] = 0
            whitening[constant, constant] = 1
        return cls(keys, means, whitening / spreads[:, None])

    def apply(self, batch: Batch) -> SparseRows:
        rows, places, values = _columns(batch, self.keys)
        return rows.with_dense(places, self.keys, self._scaled(values - self.centers))

    def inverse(self) -> StandardUnits:
        """Return the change that leads from these units back to the input's."""
        scales: Any = np.linalg.inv(self.scales) if self.scales.ndim == 2 else 1 / self.scales
        return StandardUnits(self.keys, -self._scaled(self.centers), scales)

    def convert(self, ps: mpips.Worker, model: Parameters, target: Parameters) -> None:
        """Make ``target`` give the margins that ``model`` gives after ``apply``. Collective."""
        outputs, pairs = model.weights.dim, model.factors

        def factors_of(keys: Keys) -> Any:
            return pairs.pull(keys, default=0) if pairs else np.empty((len(keys), 0))

        weights = self._unscaled(model.weights.pull(self.keys))
        bias = (model.bias.pull(BIAS_KEY)[0] if model.bias else 0) - self.centers @ weights
        # Multiplying out (x - center) in each pair leaves terms in one x, and a constant.
        factors = self._unscaled(factors_of(self.keys))
        own = self.centers[:, None] * factors
        shift = own.sum(axis=0)
        for table in filter(None, (model.weights, pairs)):
            for keys, _ in table.scan(part=(ps.rank, ps.size)):
                others = keys[_places(keys, self.keys) < 0]
                values, theirs = model.weights.pull(others), factors_of(others)
                target.weights.put(others, values - _dots(theirs, shift, outputs))
                if table is pairs:
                    target.factors.put(others, theirs)
        if ps.rank == 0:
            target.weights.put(self.keys, weights - _dots(factors, shift - own, outputs))
            if target.bias:
                target.bias.put(BIAS_KEY, [bias + _dots(own, shift - own, outputs).sum(axis=0) / 2])
            if pairs:
                target.factors.put(self.keys, factors)
        ps.barrier()

    def _scaled(self, values: Doubles) -> Doubles:
        return values @ self.scales if self.scales.ndim == 2 else values * self.scales

    def _unscaled(self, rows: NDArray[Any]) -> Doubles:
        """Return what ``rows`` of parameters, one for each column, come to for unscaled values."""
        return self.scales @ rows if self.scales.ndim == 2 else self.scales[:, None] * rows


def _columns(batch: Batch, keys: Keys) -> tuple[SparseRows, NDArray[np.int64], Doubles]:
    """Return the rows, the place of each of their keys among ``keys``, and those columns."""
    rows = rows_of(batch)
    places = _places(rows.keys, keys)
    return rows, places, rows.dense(places, len(keys))


def _moments(run: Run, keys: Keys, origin: Doubles, mixes: bool) -> tuple[float, Doubles, Doubles]:
    """Return the count of rows, and the columns' means and covariances, or only variances.

    All rows are read, since the first ones of a log that is sorted by time say little. Collective.
    """
    ps, count, sums = run.ps, 0, np.zeros(len(keys))
    products = np.zeros((len(keys),) * (1 + mixes))
    for batch in run.data.read(part=(ps.rank, ps.size), exact=True):
        # Squares of values far from zero would drown the variance in rounding errors.
        values = _columns(batch, keys)[2] - origin
        count += len(values)
        sums += values.sum(axis=0)
        products += values.T @ values if mixes else np.square(values).sum(axis=0)
    count = ps.allreduce(count)
    means, products = ps.allreduce(sums) / count, ps.allreduce(products) / count
    return count, origin + means, products - (np.outer(means, means) if mixes else means**2)


def _whitening(matrix: Doubles, ridge: float) -> Doubles:
    """Return a matrix that stretches the directions of little variance to a variance of 1.

    Those far below ``ridge`` are left alone. So are the wide ones, which tend to carry the signal,
    unless they are wider than standardised columns can be.
    """
    variances, vectors = np.linalg.eigh(matrix)
    variances = variances.clip(0)
    least = np.sqrt(len(matrix) / variances.clip(len(matrix)))
    gains = np.maximum(np.sqrt(variances) / (variances + ridge), least)
    return vectors * gains @ vectors.T


def _places(keys: Keys, columns: Keys) -> NDArray[np.int64]:
    """Return where each of ``keys`` is among the ascending ``columns``, or -1."""
    places = columns.searchsorted(keys)
    return np.where(columns.take(places, mode="clip") == keys, places, -1)


def _dots(factors: NDArray[Any], others: Doubles, outputs: int) -> Doubles:
    """Return the dot products of rows of factors, one for each output."""
    shape = len(factors), outputs, factors.shape[1] // outputs
    return (factors * others).reshape(shape).sum(axis=2)
