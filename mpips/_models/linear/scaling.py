"""Learning each feature in its own units, for a model that is saved in the input's.

The servers can measure a feature's size as they step. But a column of years is nearly a multiple of
the bias, and small steps would take for ever to tell the two apart. Such columns are standardised
for a second set of tables, which is converted after each epoch. A table's reader does that itself.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import mpips
from mpips._kernels.models.sparse_model import SparseRows
from mpips._models.linear.parameters import BIAS_KEY, Doubles, Parameters, rows_of
from mpips.data import Batch
from mpips.keys import Keys
from mpips.training import Run

PREFIX = "standard_"
"""Of the names of the tables that are in standard units."""

_DWARFED = 5  # times smaller than the typical value
_FAR_FROM_ZERO = 2  # standard deviations
_NOTABLE_SHARE = 0.02  # of the rows or the values
_DENSE_SHARE = 0.1  # of the rows: a column that is in so many is worth storing in all
_NARROW = 0.05  # the deviation of a column's non-zero values, as a share of their size
_FEWEST_VALUES = 20  # that show a column to be narrow
_MOST_DECORRELATED = 256  # columns; a row costs the square of their number
_LEAST_RIDGE = 1e-9


class Scaling(NamedTuple):
    units: StandardUnits | None = None
    per_feature: bool | None = None
    """Whether the servers step in each feature's own units; None until that is decided."""
    is_precise: bool = True
    """Whether values are standardised before they are rounded to float32."""

    @classmethod
    def saved_as(cls, state: dict[str, Any]) -> Scaling:
        units = state.get("units")
        return cls(**state)._replace(units=StandardUnits(**units) if units else None)

    def state_dict(self) -> dict[str, Any]:
        return self._asdict() | {"units": self.units and vars(self.units)}

    @property
    def reader_options(self) -> dict[str, Any]:
        return {"exact": True} if self.units and self.is_precise else {}

    def features(self, batch: Batch) -> SparseRows:
        """Return the rows as the solver sees them."""
        return self.units.apply(batch) if self.units else rows_of(batch)


def is_uneven(moments: Doubles) -> bool:
    """Say whether features differ so much in size that no one learning rate suits them."""
    counts, _, squares = moments
    nonzeros = max(counts.sum(), 1)
    dwarfed = counts[squares * _DWARFED**2 < counts * squares.sum() / nonzeros].sum()
    return bool(dwarfed > _NOTABLE_SHARE * nonzeros)


@dataclass(frozen=True)
class StandardUnits:
    """Replaces a row's values ``x`` in the columns ``keys`` by ``(x - centers) @ scales``.

    ``scales`` is a matrix, or a vector if each column is only multiplied by a number.
    """

    keys: Keys
    """In ascending order."""
    centers: Doubles
    scales: Doubles

    @classmethod
    def of(cls, run: Run, first: Batch, has_factors: bool) -> StandardUnits | None:
        """Return the units to train in, unless the input's own will do. Collective."""
        keys = _awkward_columns(first)
        has_bias, has_penalty = run.given.bias, bool(run.given.l1 or run.given.l2)
        # Penalties and factors belong to single columns, which must then stay apart.
        mixes = not (has_penalty or has_factors) and len(keys) <= _MOST_DECORRELATED
        if not len(keys) or not (has_bias or mixes):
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
        outputs = model.weights.dim
        weights = self._unscaled(model.weights.pull(self.keys))
        bias = np.zeros(outputs) if model.bias is None else model.bias.pull(BIAS_KEY)[0]
        bias = bias - self.centers @ weights
        if model.factors is not None:
            # Multiplying out (x - center) in each pair leaves terms in one x, and a constant.
            factors = self._unscaled(model.factors.pull(self.keys, default=0))
            own = self.centers[:, None] * factors
            shift = own.sum(axis=0)
            weights -= _dots(factors, shift - own, outputs)
            bias += _dots(own, shift - own, outputs).sum(axis=0) / 2

        for table in (model.weights, model.factors):
            for keys, _ in () if table is None else table.scan(part=(ps.rank, ps.size)):
                others = keys[_places(keys, self.keys) < 0]
                values = model.weights.pull(others).astype(np.float64)
                if model.factors is not None:
                    theirs = model.factors.pull(others, default=0)
                    values -= _dots(theirs, shift, outputs)
                    if table is model.factors:
                        target.factors.put(others, theirs)
                target.weights.put(others, values)
        if ps.rank == 0:
            target.weights.put(self.keys, weights)
            if target.bias is not None:
                target.bias.put(BIAS_KEY, [bias])
            if model.factors is not None:
                target.factors.put(self.keys, factors)
        ps.barrier()

    def _scaled(self, values: Doubles) -> Doubles:
        return values @ self.scales if self.scales.ndim == 2 else values * self.scales

    def _unscaled(self, parameters: NDArray[Any]) -> Doubles:
        """Return what ``parameters``, a row for each column, come to for unscaled values."""
        if self.scales.ndim == 2:
            return self.scales @ parameters
        return self.scales[:, None] * parameters


def _awkward_columns(first: Batch) -> Keys:
    """Return the columns of numbers in order, if any is far from zero or of another scale."""
    rows, count = rows_of(first), len(first)
    counts, sums, squares = moments = rows.moments()
    means, mean_squares = sums / count, squares / count
    one_value = sums**2 >= (1 - 1e-9) * counts * squares
    # A column that only says whether a row has a feature holds one small value.
    indicators = one_value & (squares <= counts)
    numbers = ~indicators & (counts >= _DENSE_SHARE * count)
    far = means**2 > _FAR_FROM_ZERO**2 * (mean_squares - means**2)
    awkward = far | (is_uneven(moments) & (2 * counts >= count))
    # A year that only some rows have is nearly a multiple of the indicator of those rows.
    narrow = ~indicators & (sums**2 > (1 - _NARROW**2) * counts * squares)
    partial = narrow & (counts >= max(_NOTABLE_SHARE * count, _FEWEST_VALUES))
    if partial.any():
        partial &= np.isin(counts, counts[indicators])
    if not (numbers & awkward | partial).any():
        return rows.keys[:0]
    return np.sort(rows.keys[numbers | np.isin(counts, [count, *counts[partial]])])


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
