"""Predicting and scoring ratings, from live or saved tables."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

import mpips
from mpips._kernels.models.alternation import Problems
from mpips._models.mf.defaults import StepRule
from mpips._models.mf.factors import BLOCK_ROWS, Factors
from mpips._models.mf.least_squares import Basis
from mpips._models.mf.matrix import Floats, PairMatrix
from mpips._models.mf.rating_scale import RatingScale
from mpips.data import Batch, Pairs
from mpips.errors import InputError
from mpips.keys import Keys
from mpips.training import CONSTANT, Metrics, Source


class RatingModel(Factors):
    """Rating = mean + two biases + the dot product of two rows of factors."""

    reads = Pairs("rating")
    first_factor = 1
    criterion = "rmse"

    scale = RatingScale()
    noise: float | None = None
    """The last epoch's training error."""
    age = 0
    """The epochs trained, those of the run that it started from included."""

    def take_state(self, state: dict[str, Any]) -> None:
        self.scale = RatingScale(*state["agreed_scale"]).joined(RatingScale(*state["own_scale"]))
        self.noise, self.age, self.trained_rows = state["noise"], state["age"], self.scale.rows

    def legends(self) -> dict[str, dict[str, list[float]]]:
        return {"scale": {"ratings": [self.scale.mean, self.scale.lowest, self.scale.highest]}}

    def rule(self, spread: float) -> StepRule:
        return StepRule(spread, self.noise, self.age, self.settings.lr, self.settings.l2)

    def predict(self, batch: Batch) -> NDArray[np.float64]:
        (users, items), scale = self.rows_of(batch), self.scale
        products = np.einsum("ij,ij->i", users[:, 1:], items[:, 1:]).astype(np.float64)
        return (scale.mean + products + users[:, 0] + items[:, 0]).clip(scale.lowest, scale.highest)

    def evaluate(self, source: Source, ps: mpips.Worker | None = None) -> Metrics:
        held_out, squares = RatingScale(), 0.0
        for batch in source.read(BLOCK_ROWS, (ps.rank, ps.size)) if ps else self.read(source, None):
            held_out = held_out.joined(RatingScale.of(batch.labels))
            squares += np.square(self.predict(batch) - batch.labels).sum()
        if ps:
            squares = ps.allreduce(float(squares))
            held_out = ps.comm.allreduce(held_out, RatingScale.joined)
        if not held_out.rows:
            raise InputError(f"there are no rows to score in {source}")
        return {"rmse": math.sqrt(squares / held_out.rows), CONSTANT: math.sqrt(held_out.variance)}

    def item_counts(self, items: Keys) -> NDArray[Any]:
        return self.tables["item_counts"].pull(items)[:, 0]

    def queries(self, users: Floats) -> Floats:
        return np.insert(users[:, 1:], 0, 1, axis=1)  # the 1 meets the item's bias

    def scores(self, users: Floats, products: Floats) -> Floats:
        scale = self.scale
        return np.clip(products + users[:, :1] + scale.mean, scale.lowest, scale.highest)

    def fold_in(self, history: PairMatrix, repeats: Floats) -> Floats:
        items, rule = self.tables["items"].pull(history.column_keys), self.rule(self.scale.spread)
        errors = history.values - repeats * (items[history.columns, 0] + self.scale.mean)
        of_items = rule.penalties(self.item_counts(history.column_keys))[2]
        owners = history.row_numbers
        sizes = np.bincount(owners, repeats).astype(np.float32)
        penalties = sizes * rule.penalties(sizes)[1:].sum(axis=0)
        penalties += np.bincount(owners, repeats * of_items[history.columns])
        # In this unit, the factors' penalty suits the bias too.
        items[:, 0] = unit = math.sqrt(rule.spread)
        problems = Problems(history.offsets, history.columns, repeats, errors, penalties, 0 * sizes)
        rows = Basis(np.zeros((items.shape[1],) * 2)).solved(problems, len(sizes), items)
        rows[:, 0] *= unit
        return rows
