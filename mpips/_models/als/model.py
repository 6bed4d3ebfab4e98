"""The answers of a model of implicit feedback."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from mpips._kernels.models.ranking import exact_scores
from mpips._models.als.held_out import TOP, HeldOut
from mpips._models.als.objective import USERS, Objective
from mpips._models.mf.factors import Factors
from mpips._models.mf.least_squares import Basis
from mpips._models.mf.matrix import Floats, PairMatrix, collect, listed
from mpips.data import Pairs
from mpips.keys import Keys
from mpips.training import Metrics, Predicted, Source, Stored

if TYPE_CHECKING:
    from mpips import Worker

log = logging.getLogger("mpips")


class ImplicitModel(Factors):
    """A pair's score is the dot product of its two rows."""

    reads = Pairs()
    criterion = f"ndcg_at_{TOP}"
    maximizes = True

    def open(self, stored: Stored) -> None:
        super().open(stored)
        self.take_state(stored.state)

    def take_state(self, state: dict[str, Any]) -> None:
        self.objective = Objective.of(state["objective"])
        self.trained_rows = self.objective.census.pairs

    def predictions(self, source: Source, part: tuple[int, int] | None) -> Iterator[Predicted]:
        unknown = 0
        for batch in self.read(source, part, value=None):
            users, items = self.rows_of(batch)
            unknown += int((~users.any(axis=1) | ~items.any(axis=1)).sum())
            yield Predicted(exact_scores(users, items))
        if unknown:
            log.warning("%d pairs have an unknown user or item, and score 0", unknown)

    def evaluate(self, source: Source, ps: Worker | None = None) -> Metrics:
        def seen(users: Keys) -> PairMatrix:
            shares = (seen_pairs(state).rows(users).listed() for state in self.stored.states)
            return collect(shares).rows(users)

        pairs = collect(map(listed, self.read(source, None)))
        return HeldOut(pairs, seen, source).score(self.tables)

    def item_counts(self) -> Iterator[tuple[Keys, Any]]:
        for pairs in map(seen_pairs, self.stored.states):
            yield pairs.column_keys, np.bincount(pairs.columns, minlength=len(pairs.column_keys))

    def fold_in(self, history: PairMatrix, repeats: Floats) -> Floats:
        items = self.tables["items"].pull(history.column_keys)
        return self._basis.solved(self.objective.problems(history, USERS), len(history.keys), items)

    @cached_property
    def _basis(self) -> Basis:
        items = self.tables["items"]
        return Basis(sum((rows.T @ rows for _, rows in items.scan()), np.zeros((items.dim,) * 2)))


def seen_pairs(state: dict[str, Any]) -> PairMatrix:
    """Return the training pairs of one saved worker's users."""
    return PairMatrix._make([*state["seen"], state["counts"]])
