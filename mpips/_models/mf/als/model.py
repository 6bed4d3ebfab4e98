"""The answers of a model of implicit feedback."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

import mpips
from mpips._models.mf.als.held_out import TOP, HeldOut
from mpips._models.mf.als.objective import ITEMS, USERS, Census, Objective
from mpips._models.mf.factors import Factors
from mpips._models.mf.least_squares import Basis, gram_of
from mpips._models.mf.matrix import Floats, PairMatrix, collect, listed
from mpips.data import Pairs
from mpips.keys import Keys
from mpips.training import Metrics, Predicted, Source, exact_scores

log = logging.getLogger("mpips")


class ImplicitModel(Factors):
    """A pair's score is the dot product of its two rows."""

    reads = Pairs()
    criterion = f"ndcg_at_{TOP}"
    maximizes = True

    def take_state(self, state: dict[str, Any]) -> None:
        census, *settings = state["objective"]
        self.objective = Objective(Census(*census), *settings)
        self.trained_rows = self.objective.census.pairs

    def predictions(self, source: Source, part: tuple[int, int] | None) -> Iterator[Predicted]:
        unknown = 0
        for batch in self.read(source, part, value=None):
            users, items = self.rows_of(batch)
            unknown += int((~users.any(axis=1) | ~items.any(axis=1)).sum())
            yield Predicted(exact_scores(users, items))
        if unknown:
            log.warning("%d pairs have an unknown user or item, and score 0", unknown)

    def evaluate(self, source: Source, ps: mpips.Worker | None = None) -> Metrics:
        def seen(users: Keys) -> PairMatrix:
            shares = (seen_pairs(state).rows(users).listed() for state in self.stored.states)
            return collect(shares).rows(users)

        pairs = collect(map(listed, self.read(source, None)))
        return HeldOut(pairs, seen, source).score(self.tables)

    def item_counts(self, items: Keys) -> NDArray[Any]:
        found = self._item_sizes.rows(items)
        return np.bincount(found.row_numbers, found.values, len(items))

    @cached_property
    def _item_sizes(self) -> PairMatrix:
        return collect(
            (keys, np.zeros_like(keys), np.bincount(columns, minlength=len(keys)).astype("f4"))
            for _, _, keys, columns, _ in map(seen_pairs, self.stored.states)
        )

    def fold_in(self, history: PairMatrix, repeats: Floats) -> Floats:
        weighted = self.objective.weighted(history, self.item_counts(history.column_keys))
        items = self.tables["items"].pull(history.column_keys)
        problems = self.objective.problems(weighted, USERS)
        return self._basis.solved(problems, len(history.keys), items)

    @cached_property
    def _basis(self) -> Basis:
        items, scales = self.tables["items"], self.objective.scales
        blocks = ((rows, scales(self.item_counts(keys), ITEMS)) for keys, rows in items.scan())
        return Basis(gram_of(blocks, items.dim))


def seen_pairs(state: dict[str, Any]) -> PairMatrix:
    """Return the training pairs of one saved worker's users."""
    return PairMatrix._make([*state["seen"], state["counts"]])
