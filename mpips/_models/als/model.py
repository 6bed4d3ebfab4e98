"""A saved model of implicit feedback."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from mpips._kernels.models.ranking import exact_scores
from mpips._models.als.objective import USERS, Objective
from mpips._models.als.scores import HeldOut
from mpips._models.mf.factors import SCORED_ROWS, Factors, as_ratings
from mpips._models.mf.least_squares import Basis
from mpips._models.mf.pairs import Pairs
from mpips.data._formats import PAIRS, UNRATED
from mpips.training._application import Metrics, Predicted
from mpips.training._ranking import Floats

if TYPE_CHECKING:
    from mpips.training._source import Source

log = logging.getLogger("mpips")


class ImplicitModel(Factors):
    history_format = PAIRS

    def predict(self, source: Source, part: tuple[int, int] | None) -> Iterator[Predicted]:
        unknown = 0
        for batch in as_ratings(source, UNRATED).read(SCORED_ROWS, part):
            users, items = batch.keys[::2], batch.keys[1::2]
            unknown += int((~self.users.contains(users) | ~self.items.contains(items)).sum())
            rows = self.users.pull(users, default=0), self.items.pull(items, default=0)
            yield Predicted(exact_scores(*rows))
        if unknown:
            log.warning("%d pairs have an unknown user or item, and score 0", unknown)

    def evaluate(self, source: Source) -> Metrics:
        if source.format != PAIRS:
            as_ratings(source, PAIRS)
        held_out, seen = HeldOut.read(source), []
        for state in self.saved.states:
            keys, offsets, column_keys, columns = state["app"]["seen"]
            ones = np.broadcast_to(np.float32(1), columns.shape)
            pairs = Pairs(keys, offsets, column_keys, columns, ones)
            seen.append(pairs.rows(held_out.pairs.keys).compacted())
        return held_out.score(self.users, self.items, Pairs.joined(seen))

    def fold_in(self, history: Pairs, repeats: Floats) -> Floats:
        problems = Objective.of(self.state["objective"]).problems(history, USERS)
        return self._basis.solved(problems, len(history.keys), self.items.pull(history.column_keys))

    @cached_property
    def _basis(self) -> Basis:
        zero = np.zeros((self.items.dim, self.items.dim))
        return Basis(sum((rows.T @ rows for _, rows in self.items.scan()), zero))
