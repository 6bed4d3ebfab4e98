"""Recall and NDCG of the best items of each user, against held-out pairs."""

import logging
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._models.mf.matrix import Floats, MaybeWorker, PairMatrix, allreduce, collect
from mpips.errors import InputError
from mpips.training import Candidates, Metrics, Source, draws

log = logging.getLogger("mpips")

TOP = 20
MOST_USERS = 20_000
"""Of more, about this many are drawn and scored."""
_SAMPLE_SALT = 1


class HeldOut:
    """The ``pairs`` of ``source`` whose users this worker scores. Collective, given ``ps``.

    ``seen`` are the training pairs, in shares. They are never recommended, and are no misses.
    """

    def __init__(
        self, pairs: PairMatrix, seen: Iterable[PairMatrix], source: Source, ps: MaybeWorker = None
    ) -> None:
        self._total = total = partial(allreduce, ps)
        tell = log.log if not (ps and ps.rank) else lambda *_: None
        if not (users := int(total(len(pairs.keys)))):
            raise InputError(f"there are no pairs to score in {source}")
        self._is_sampled = users > MOST_USERS
        if self._is_sampled:
            pairs = pairs.rows(pairs.keys[draws(pairs.keys, _SAMPLE_SALT) < MOST_USERS / users])
            text = "%s has %d users, so its scores are those of a sample of about %d"
            tell(logging.INFO, text, source, users, MOST_USERS)

        self._truth = pairs
        self._seen = collect(share.rows(pairs.keys).listed() for share in seen).rows(pairs.keys)
        owners, items, counts = pairs.listed()
        is_new = ~self._seen.has(pairs.row_numbers, items)
        new, self._trained_pairs = map(int, total(np.array([is_new.sum(), (~is_new).sum()])))
        self.is_all_trained = not new
        if self.is_all_trained:
            self._seen = collect(())
            text = "all pairs of %s were trained on, so its scores are those of the training pairs"
            tell(logging.WARNING, text, source)
        elif self._trained_pairs:
            self._truth = collect([(owners[is_new], items[is_new], counts[is_new])])
            text = "%d pairs of %s were trained on, and are left out of its scores"
            tell(logging.INFO, text, self._trained_pairs, source)

    def score(self, tables: Mapping[str, Any]) -> Metrics:
        """Return the means over the users; one that has no row scores 0."""
        keys, users = self._truth.keys, tables["users"]
        truth = self._truth.rows(keys[users.contains(keys)])
        recalls, ndcgs = judge(users.pull(truth.keys), tables["items"], self._seen, truth)
        sums = np.array([recalls.sum(), ndcgs.sum(), len(keys), len(keys) - len(truth.keys)])
        recall, ndcg, count, unknown = self._total(sums)
        return {
            f"recall_at_{TOP}": recall / count,
            f"ndcg_at_{TOP}": ndcg / count,
            "users": int(count),
            "unknown_users": int(unknown),
            "sampled": self._is_sampled,
        } | ({"trained_pairs": self._trained_pairs} if self._trained_pairs else {})


def judge(
    queries: Floats, items: Any, seen: PairMatrix, truth: PairMatrix, top: int = TOP
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the recall and the NDCG of each user of ``truth``, whose rows are ``queries``."""
    best = Candidates(items).top(queries, top, seen.rows(truth.keys).key_lists())
    hits = truth.has(np.arange(len(queries))[:, None], best.keys) & np.isfinite(best.scores)
    gains = 1 / np.log2(np.arange(top) + 2)
    ideal = gains.cumsum()[np.minimum(truth.sizes, top) - 1]
    return hits.sum(axis=1) / truth.sizes, hits @ gains / ideal
