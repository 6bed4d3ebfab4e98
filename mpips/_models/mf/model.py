"""Predicting and scoring ratings, from live or saved tables."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

import mpips
from mpips._kernels.models.alternation import Problems
from mpips._models.als.model import ImplicitModel
from mpips._models.mf.factors import SCORED_ROWS, Factors, as_ratings
from mpips._models.mf.least_squares import Basis
from mpips._models.mf.rating_scale import RatingScale
from mpips._models.mf.step_rule import StepRule
from mpips.data._formats import NAMED_RATINGS, UNRATED
from mpips.errors import InputError
from mpips.training._application import CONSTANT, Metrics, Predicted

if TYPE_CHECKING:
    from mpips._checkpoint import SavedModel
    from mpips._models.mf.pairs import Pairs
    from mpips.data import Batch
    from mpips.training._job import Source
    from mpips.training._ranking import Floats


def open_factors(saved: SavedModel, settings: dict[str, Any], state: dict[str, Any]) -> Factors:
    return (ImplicitModel if settings.get("implicit") else Model)(saved, settings, state)


class Model(Factors):
    first_factor = 1
    history_format = NAMED_RATINGS

    def __init__(self, saved: SavedModel, settings: dict[str, Any], state: dict[str, Any]) -> None:
        super().__init__(saved, settings, state)
        self.factors = [self.users, self.items]
        self.scale = saved_scale(state)

    def predict(self, source: Source, part: tuple[int, int] | None) -> Iterator[Predicted]:
        for batch in as_ratings(source, UNRATED).read(SCORED_ROWS, part):
            yield Predicted(_predict(self.factors, self.scale, batch))

    def evaluate(self, source: Source) -> Metrics:
        return score(self.factors, self.scale, as_ratings(source).read(SCORED_ROWS), source)

    def queries(self, users: Floats) -> Floats:
        return np.insert(users[:, 1:], 0, 1, axis=1)  # the 1 meets the item's bias

    def scores(self, users: Floats, products: Floats) -> Floats:
        scale = self.scale
        return np.clip(products + users[:, :1] + scale.mean, scale.lowest, scale.highest)

    def fold_in(self, history: Pairs, repeats: Floats) -> Floats:
        items, spread = self.items.pull(history.column_keys), self.scale.spread
        errors = history.values - repeats * (items[history.columns, 0] + self.scale.mean)
        rule = StepRule(spread, self.state["noise"], self.state["age"], None, self.settings["l2"])
        of_items = rule.penalties(self.saved["item_counts"].pull(history.column_keys)[:, 0])[2]
        owners = np.arange(len(history.keys)).repeat(history.sizes)
        sizes = np.bincount(owners, repeats).astype(np.float32)
        penalties = sizes * rule.penalties(sizes)[1:].sum(axis=0)
        penalties += np.bincount(owners, repeats * of_items[history.columns])
        # In this unit, the factors' penalty suits the bias too.
        items[:, 0] = unit = math.sqrt(spread)
        problems = Problems(history.offsets, history.columns, repeats, errors, penalties)
        rows = Basis(np.zeros((items.shape[1],) * 2)).solved(problems, len(sizes), items)
        rows[:, 0] *= unit
        return rows


def saved_scale(state: dict[str, Any]) -> RatingScale:
    return RatingScale(*state["agreed_scale"]).joined(RatingScale(*state["own_scale"]))


def _predict(factors: list[Any], scale: RatingScale, batch: Batch) -> NDArray[np.float64]:
    """Return ratings within the training range. An unseen user or item counts as a row of 0."""
    users, items = (
        table.pull(batch.keys[column::2], default=0) for column, table in enumerate(factors)
    )
    products = np.einsum("ij,ij->i", users[:, 1:], items[:, 1:]).astype(np.float64)
    return np.clip(scale.mean + products + users[:, 0] + items[:, 0], scale.lowest, scale.highest)


def score(
    factors: list[Any],
    scale: RatingScale,
    batches: Iterable[Batch],
    source: Source,
    ps: mpips.Worker | None = None,
) -> Metrics:
    held_out, squares = RatingScale(), 0.0
    for batch in batches:
        held_out = held_out.joined(RatingScale.of(batch.labels))
        squares += np.square(_predict(factors, scale, batch) - batch.labels).sum()
    if ps is not None:
        held_out, squares = held_out.of_all_workers(ps), ps.allreduce(float(squares))
    if not held_out.rows:
        raise InputError(f"there are no rows to score in {source}")
    return {"rmse": math.sqrt(squares / held_out.rows), CONSTANT: math.sqrt(held_out.variance)}
