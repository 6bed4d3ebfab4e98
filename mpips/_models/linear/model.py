"""A linear model or a factorization machine, whichever solver trains it."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from mpips._kernels.models.linear_scorer import LinearScorer
from mpips._models.linear.parameters import BIAS_KEY, Doubles, Parameters, rows_of
from mpips._models.linear.releases import VERSION
from mpips._models.linear.scaling import PREFIX, Scaling
from mpips.data import Batch
from mpips.errors import InputError
from mpips.training import Ranking, Stored, Supervised, rankings


class LinearModel(Supervised):
    scaling = Scaling()
    is_converted = True
    """Whether the tables in the input's units are filled, which first happens after an epoch."""
    importance: dict[str, float] | None = None
    """How much each column of a table matters, for ``mpips inspect``."""

    def open(self, stored: Stored) -> None:
        super().open(stored)
        self.scaling = Scaling.saved_as(stored.state.get("scaling", {}))
        self.is_converted = stored.state.get("converted", True)
        self.importance = stored.state.get("importance")

    def start(self, old: Stored | None) -> None:
        if old:
            if not old.state.get("converted", True):
                raise InputError(
                    f"{old.folder} stopped in its first epoch; resume it before --init-from"
                )
            self.require_same_classes(old)

    @property
    def reader_options(self) -> dict[str, Any]:
        return self.scaling.reader_options

    def margins(self, batch: Batch) -> Doubles:
        if self.scaling.units and (self.scaling.is_precise or not self.is_converted):
            return Parameters.among(self.tables, PREFIX).margins(self.scaling.features(batch))
        return Parameters.among(self.tables).margins(rows_of(batch))

    @cached_property
    def scorer(self) -> LinearScorer | None:
        """A kernel that gives a saved model's ``margins``, for rows that come as dicts."""
        if self.scaling.units or type(self).margins is not LinearModel.margins:
            return None
        weights, bias, factors = Parameters.among(self.tables)
        if factors is not None and factors.dtype != np.float32:
            return None
        biases = np.zeros(weights.dim) if bias is None else bias.pull(BIAS_KEY)[0].astype(float)
        return LinearScorer(biases, weights, factors)

    def strongest(self, count: int) -> Iterable[Ranking]:
        """Rank the weights; with one for each class, those that speak for the class."""
        batches, classes = self.tables["weights"].scan(), self.classes
        if classes and self.loss.outputs > 1:
            positive = ((keys, rows.clip(0)) for keys, rows in batches)
            return rankings(self.tables, positive, [f"class {label}" for label in classes], count)
        sign = f" (a positive one speaks for {classes[1]})" if classes else ""
        return rankings(self.tables, batches, [f"strongest weights{sign}"], count)

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "version": VERSION, "importance": self.importance}
