"""A worker's rows, and its view of the weights that they use."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.models.columns import Columns
from mpips.data import Batch

Doubles = NDArray[np.float64]
Indices = NDArray[np.int64]


class Share:
    """Arrays over columns are indexed as ``matrix.keys``.

    Several workers hold a feature, and all of them have its weight. Once it has been awake, one
    of them is its owner, which alone counts it in sums over features.
    """

    def __init__(
        self, batches: Iterable[Batch], targets_of: Callable[[Batch], NDArray[Any]], logistic: bool
    ) -> None:
        targets, weights = [np.empty(0)], []

        def rows() -> Iterator[Any]:
            for batch in batches:
                targets.append(targets_of(batch))
                if batch.weights is not None:
                    weights.append(batch.weights)
                yield batch.offsets, batch.keys, batch.values

        self.matrix = Columns(rows())
        self.keys = self.matrix.keys
        self.targets = np.concatenate(targets)
        self.row_weights = np.concatenate(weights) if weights else None
        self.logistic = logistic
        self.everything = np.arange(len(self.keys))
        self.weights = np.zeros(len(self.keys))
        self.bias = 0.0
        self.margins = np.zeros(self.matrix.rows)
        self.awake = np.zeros(len(self.keys), bool)
        self.owned = np.zeros(len(self.keys), bool)
        self.claimed = np.zeros(len(self.keys), bool)

    def recompute_margins(self) -> None:
        self.margins.fill(self.bias)
        self.matrix.add_to(self.margins, self.everything, self.weights)

    def fit(self, margins: Doubles) -> tuple[float, Doubles]:
        """Return the summed loss at ``margins``, and each row's slope and curvature there."""
        terms = np.empty((len(margins), 2))
        if self.logistic:
            losses = self._fit_logistic(margins, terms)
        else:
            errors = margins - self.targets
            terms[:, 0], terms[:, 1] = errors, 1
            losses = errors * errors / 2
        if self.row_weights is not None:
            terms *= self.row_weights[:, None]
            losses *= self.row_weights
        return float(losses.sum()), terms

    def _fit_logistic(self, margins: Doubles, terms: Doubles) -> Doubles:
        """Fill in ``terms``, and return each row's loss."""
        wrongness = margins * self.targets
        np.negative(wrongness, out=wrongness)
        odds = np.exp(wrongness.clip(-60, 60))
        losses = np.maximum(np.log1p(odds), wrongness, out=wrongness)
        right = np.reciprocal(odds + 1)
        wrong = np.multiply(odds, right, out=odds)
        # The floor keeps a badly misfitted row from asking for an endless Newton step.
        np.multiply(wrong, np.maximum(right, 0.25, out=right), out=terms[:, 1])
        np.multiply(np.negative(wrong, out=wrong), self.targets, out=terms[:, 0])
        return losses
