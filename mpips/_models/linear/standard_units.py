"""Training on centred and scaled columns, for a model that is saved in the input's own units.

A column of years is nearly a multiple of the bias, so small steps on the two take for ever to tell
them apart. The streaming solvers therefore train a second set of tables on standardised columns,
and convert it after each epoch.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.models.sparse_model import SparseRows
from mpips._models.linear.losses import Doubles
from mpips._models.linear.parameters import BIAS_KEY, Parameters, rows_of

if TYPE_CHECKING:
    import mpips
    from mpips._models.linear.sample import FirstRows
    from mpips.training._job import Source

PREFIX = "standard_"
"""Of the names of the tables that are in standard units."""

_MOST_DECORRELATED = 256  # columns; a row costs the square of their number
_LEAST_RIDGE = 1e-9


@dataclass(frozen=True)
class StandardUnits:
    """Replaces a row's values ``x`` in the columns ``keys`` by ``(x - centers) @ scales``.

    ``scales`` is a matrix, or a vector if each column is only multiplied by a number.
    """

    keys: NDArray[np.uint64]
    """In ascending order."""
    centers: Doubles
    scales: Doubles

    @classmethod
    def of(
        cls,
        ps: mpips.Worker,
        source: Source,
        first: FirstRows,
        *,
        has_bias: bool,
        has_penalty: bool,
        has_factors: bool,
    ) -> StandardUnits | None:
        """Return the units to train in, unless the input's own will do. Collective."""
        keys = first.awkward_columns()
        # Penalties and factors belong to single columns, which must then stay apart.
        mixes = not (has_penalty or has_factors) and len(keys) <= _MOST_DECORRELATED
        if not len(keys) or not (has_bias or mixes):
            return None
        rows, means, covariances = _moments(ps, source, keys, rows_of(first.batch[:1]), mixes)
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

    def apply(self, rows: SparseRows) -> SparseRows:
        """Return ``rows`` in these units."""
        places = _places(rows.keys, self.keys)
        values = rows.dense(places, len(self.keys)) - self.centers
        return rows.with_dense(places, self.keys, self._scaled(values))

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

    def state_dict(self) -> dict[str, Any]:
        return vars(self).copy()

    def _scaled(self, values: Doubles) -> Doubles:
        return values @ self.scales if self.scales.ndim == 2 else values * self.scales

    def _unscaled(self, parameters: NDArray[Any]) -> Doubles:
        """Return what ``parameters``, a row for each column, come to for unscaled values."""
        if self.scales.ndim == 2:
            return self.scales @ parameters
        return self.scales[:, None] * parameters


def _moments(
    ps: mpips.Worker, source: Source, keys: NDArray[np.uint64], first: SparseRows, mixes: bool
) -> tuple[float, Doubles, Doubles]:
    """Return the count of rows, and the columns' means and covariances, or only variances.

    All rows are read, since the first ones of a log that is sorted by time say little. Collective.
    """
    # Squares of values far from zero would drown the variance in rounding errors.
    origin = first.dense(_places(first.keys, keys), len(keys))[0]
    count, sums = 0, np.zeros(len(keys))
    products = np.zeros((len(keys),) * (1 + mixes))
    for batch in source.read(part=(ps.rank, ps.size)):
        rows = rows_of(batch)
        values = rows.dense(_places(rows.keys, keys), len(keys)) - origin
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


def _places(keys: NDArray[np.uint64], columns: NDArray[np.uint64]) -> NDArray[np.int64]:
    """Return where each of ``keys`` is among the ascending ``columns``, or -1."""
    places = columns.searchsorted(keys)
    return np.where(columns.take(places, mode="clip") == keys, places, -1)


def _dots(factors: NDArray[Any], others: Doubles, outputs: int) -> Doubles:
    """Return the dot products of rows of factors, one for each output."""
    return (
        (factors * others).reshape(len(factors), outputs, factors.shape[1] // outputs).sum(axis=2)
    )
