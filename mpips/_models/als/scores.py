"""Recall and NDCG of the best items of each user, against held-out pairs."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.models.grouping import Numbering
from mpips._models.mf.exchange import ROUND_PAIRS, Listed, exchange, listed
from mpips._models.mf.pairs import Pairs
from mpips.errors import InputError
from mpips.training._numbering import draws
from mpips.training._ranking import Candidates, Floats

if TYPE_CHECKING:
    import mpips
    from mpips.training._application import Metrics
    from mpips.training._source import Source

log = logging.getLogger("mpips")

TOP = 20
MOST_USERS = 20_000
"""Of more, about this many are drawn and scored."""
_SAMPLE_SALT = 1


def happened(source: Source, ps: mpips.Worker | None, **options: Any) -> Iterator[Listed]:
    """Yield this worker's share of the pairs. One with a count of 0 did not happen."""
    for batch in source.read(ROUND_PAIRS, (ps.rank, ps.size) if ps else None, **options):
        users, items, counts = listed(batch)
        if not counts.all():
            users, items, counts = users[counts > 0], items[counts > 0], counts[counts > 0]
        yield users, items, counts


class HeldOut(NamedTuple):
    """The pairs of the users that this worker scores."""

    pairs: Pairs
    all_users: int

    @staticmethod
    def read(source: Source, ps: mpips.Worker | None = None) -> HeldOut:
        """Collective. A user goes to the worker that has its training pairs."""
        pairs = exchange(ps.comm if ps else None, happened(source, ps))
        users = int(ps.allreduce(len(pairs.keys))) if ps else len(pairs.keys)
        if not users:
            raise InputError(f"there are no pairs to score in {source}")
        if users > MOST_USERS:
            pairs = pairs.rows(pairs.keys[draws(pairs.keys, _SAMPLE_SALT) < MOST_USERS / users])
            if not (ps and ps.rank):
                text = "%s has %d users, so its scores are those of a sample of about %d"
                log.info(text, source, users, MOST_USERS)
        return HeldOut(pairs, users)

    def score(self, users: Any, items: Any, seen: Pairs, ps: mpips.Worker | None = None) -> Metrics:
        """Return the means over the users; one that has no row scores 0. Collective."""
        keys = self.pairs.keys
        known = keys[users.contains(keys)]
        recalls, ndcgs = judge(users.pull(known), Candidates(items), seen, self.pairs.rows(known))
        sums = np.array([recalls.sum(), ndcgs.sum(), len(keys), len(keys) - len(known)])
        recall, ndcg, count, unknown = ps.allreduce(sums) if ps else sums
        return {
            f"recall_at_{TOP}": recall / count,
            f"ndcg_at_{TOP}": ndcg / count,
            "users": int(count),
            "unknown_users": int(unknown),
            "sampled": self.all_users > MOST_USERS,
        }


def judge(
    queries: Floats, items: Candidates, seen: Pairs, truth: Pairs, top: int = TOP
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the recall and the NDCG of each user of ``truth``, whose rows are ``queries``."""
    best = items.top(queries, top, seen.rows(truth.keys).key_lists())
    numbering = Numbering()
    numbering.add(truth.column_keys)
    columns = numbering.add(best.keys.ravel()).reshape(best.keys.shape)
    rows = np.arange(len(queries)) << 32
    hits = np.isin(rows[:, None] + columns, rows.repeat(truth.sizes) + truth.columns)
    hits &= np.isfinite(best.scores)
    gains = 1 / np.log2(np.arange(top) + 2)
    ideal = gains.cumsum()[np.minimum(truth.sizes, top) - 1]
    return hits.sum(axis=1) / truth.sizes, hits @ gains / ideal
