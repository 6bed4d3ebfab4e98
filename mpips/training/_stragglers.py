"""Names a worker that is much slower than the others."""

from __future__ import annotations

import logging
from typing import Any

import numpy as np

import mpips

log = logging.getLogger("mpips")

_SLOWER = 1.5  # than the median of the others
_LEAST_SECONDS = 1.0  # lost to it; less may be chance


class Stragglers:
    """Compares the workers' own work since set-up. Every method is collective."""

    def __init__(self, ps: mpips.Worker) -> None:
        self.rows = 0
        """That this worker has trained on."""
        self._ps, self._named = ps, set[int]()
        self._at_start = _own_work(ps.usage())

    def ranks(self) -> list[dict[str, Any]]:
        """Return ``ps.usage()`` with each worker's rows, and warn once of each straggler."""
        ranks, rows = self._ps.usage(), self._ps.comm.gather(self.rows)
        if not rows:
            return ranks
        workers = (rank for rank in ranks if "worker" in rank["role"])
        factors = slowness(_own_work(ranks) - self._at_start, np.array(rows))
        for rank, count, factor in zip(workers, rows, factors, strict=True):
            rank.update(rows=count, straggler=bool(factor))
            if factor and rank["rank"] not in self._named:
                self._named.add(rank["rank"])
                log.warning(
                    "straggler: rank %d (%s) on %s takes %.1f times as long as the other workers; "
                    "see whether it shares its cores, or has more or longer rows",
                    *(rank["rank"], rank["role"], rank["host"], factor),
                )
        return ranks


def slowness(seconds: Any, rows: Any) -> Any:
    """Return how many times as long each straggler takes, in all or for a row; 0 for the rest."""
    busy = rows > 0
    if busy.sum() < 2:
        return np.zeros(len(rows))
    # The lower median, so that one of two can stand out. A slow worker may get fewer rows.
    usual, usual_a_row = (
        np.sort(each)[(len(each) - 1) // 2] for each in (seconds[busy], seconds[busy] / rows[busy])
    )
    expected = np.maximum(np.minimum(usual, usual_a_row * rows), 1e-9)
    stands_out = busy & (seconds > _SLOWER * expected) & (seconds > expected + _LEAST_SECONDS)
    return stands_out * seconds / expected


def _own_work(ranks: list[dict[str, Any]]) -> Any:
    seconds = (rank["seconds"] for rank in ranks if "worker" in rank["role"])
    return np.array([spent["reading"] + spent["computing"] for spent in seconds])
