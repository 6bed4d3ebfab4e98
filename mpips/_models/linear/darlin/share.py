"""A worker's rows, and its view of the weights that they use."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.models.columns import Columns
from mpips._models.linear.model import LinearModel

Doubles = NDArray[np.float64]
Indices = NDArray[np.int64]


class Share:
    """Arrays over columns are indexed as ``keys``.

    Several workers hold a feature, and all of them have its weight. Once it has been awake, it is
    ``claimed``: one of them is its owner, which alone counts it in sums over features.
    """

    def __init__(self, model: LinearModel) -> None:
        self.ps, self._is_logistic = model.run.ps, model.loss.name == "logistic"
        ps, data, targets, weights = self.ps, model.run.data, [np.empty(0)], []

        def entries() -> Iterator[Any]:
            options: Any = model.reader_options | {"name_keys": ps.name_keys}
            for batch in data.read(part=(ps.rank, ps.size), **options):
                targets.append(model.loss.targets(batch.labels, data))
                if batch.weights is not None:
                    weights.append(batch.weights)
                if model.units:
                    rows = model.features(batch)
                    yield rows.offsets, rows.keys[rows.columns[:-1]], np.asarray(rows.values)
                else:
                    yield batch.offsets, batch.keys, batch.values

        self.matrix = Columns(entries())
        self.keys, self.targets = self.matrix.keys, np.concatenate(targets)
        self.row_weights = np.concatenate(weights) if weights else None
        self.weights = np.zeros(len(self.keys))
        self.awake, self.owned, self.claimed = np.zeros((3, len(self.keys)), bool)

    def fit(self, margins: Doubles) -> tuple[float, Doubles]:
        """Return the summed loss at ``margins``, and each row's slope and curvature there."""
        terms = np.empty((len(margins), 2))
        if self._is_logistic:
            wrongness = margins * self.targets
            odds = np.exp(np.negative(wrongness, out=wrongness).clip(-60, 60))
            losses = np.maximum(np.log1p(odds), wrongness, out=wrongness)
            right = np.reciprocal(odds + 1)
            wrong = np.multiply(odds, right, out=odds)
            # The floor keeps a badly misfitted row from asking for an endless Newton step.
            np.multiply(wrong, np.maximum(right, 0.25, out=right), out=terms[:, 1])
            np.multiply(np.negative(wrong, out=wrong), self.targets, out=terms[:, 0])
        else:
            errors = margins - self.targets
            terms[:, 0], terms[:, 1], losses = errors, 1, errors * errors / 2
        if self.row_weights is not None:
            terms *= self.row_weights[:, None]
            losses *= self.row_weights
        return float(losses.sum()), terms
