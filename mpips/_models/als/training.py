"""``mpips train mf --implicit``. A worker keeps the pairs of its own users and of its own items."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import mpips
from mpips._models.als.objective import USERS, Objective
from mpips._models.als.scores import TOP, HeldOut, happened
from mpips._models.als.search import Given, choose
from mpips._models.als.sweeps import INITIAL_LENGTH, Sweeps, census_of
from mpips._models.mf.exchange import ROUND_PAIRS, Listed, exchange
from mpips._models.mf.ids import id_widths
from mpips._models.mf.pairs import Pairs
from mpips.data._rating_ids import keys_of_ids
from mpips.errors import InputError
from mpips.initializers import Normal
from mpips.training._application import Application, Metrics
from mpips.training._initial_vectors import start_from_vectors

if TYPE_CHECKING:
    from mpips._checkpoint import SavedModel
    from mpips.training._job import Job, Source

log = logging.getLogger("mpips")


@dataclass(frozen=True)
class ImplicitSettings:
    rank: int
    alpha: float | None = None
    l2: float | None = None
    implicit: bool = True


class ImplicitFactorization(Application):
    name = "mf"
    criterion = f"ndcg_at_{TOP}"
    maximizes = True
    default_epochs = 12
    resumes_mid_epoch = False

    def __init__(self, ps: mpips.Worker, job: Job, settings: ImplicitSettings) -> None:
        super().__init__(ps, job, settings)
        init = Normal(INITIAL_LENGTH / math.sqrt(settings.rank))
        options = job.table_options(mpips.ASP())
        self.tables = [
            ps.table(name, dim=settings.rank, init=init, **options) for name in ("users", "items")
        ]
        aside, self._data = job.data.split(job.valid_share) if job.valid_share else (None, job.data)
        # Held-out data comes first, since a wrong file should not cost the reading of the rest.
        self._test = HeldOut.read(job.test, ps) if job.test else None
        self._valid = HeldOut.read(aside or job.valid, ps) if aside or job.valid else None
        self._widths = self.inherited.get("id_widths") or id_widths(job.data)

        # Least squares has no memory of its own, so a continued run solves for the old pairs too.
        resumes_all = bool(ps.restored and job.continue_from)
        earlier = _saved_pairs(ps, ps.restored if resumes_all else ps.continued)
        new = () if resumes_all else happened(self._data, ps, name_keys=ps.name_keys)
        by_user = exchange(ps.comm, chain(earlier, new))
        sides = by_user, exchange(ps.comm, _swapped(by_user))
        census = census_of(ps, sides)
        if not census.pairs:
            raise InputError(
                f"there is nothing to train on in {job.data}: no pair has a count above 0"
            )
        if not math.isfinite(census.typical_count):
            raise InputError(f"the counts of a pair in {job.data} add up to over 3e38; scale them")
        self._trained = self._seen = by_user
        if aside:
            self._seen = Pairs.joined([by_user, exchange(ps.comm, happened(aside, ps))])

        if ps.restored:
            self._objective = Objective.of(ps.restored[0]["app"]["objective"])
        elif ps.continued:
            _, alpha, l2, count_power = Objective.of(self.inherited["objective"])
            l2 = l2 if settings.l2 is None else settings.l2
            self._objective = Objective(census, settings.alpha or alpha, l2, count_power)
        else:
            given = Given(settings.alpha, settings.l2)
            self._objective = choose(ps, by_user, census, settings.rank, given)
        if ps.rank == 0:
            self._log_objective()
        self._sweeps = Sweeps(ps, self.tables, sides, self._objective)

    def _log_objective(self) -> None:
        census, alpha, l2, _ = self._objective
        counts = f"typically {census.typical_count:g}" if census.has_counts else "all equal"
        log.info("%d pairs of %d users and %d items; their counts are %s", *census[:3], counts)
        log.info("training with --alpha %g and --l2 %g", alpha, l2)

    def warm_start(self, saved: SavedModel) -> None:
        if "objective" not in saved.states[0].get("app", {}):
            raise InputError(f"--init-from needs a run of --implicit; {self.job.init_from} is none")
        super().warm_start(saved)

    def start_from_vectors(self, path: Path) -> None:
        self._sweeps.store_rows()
        start_from_vectors(self.ps, path, self.tables[::-1], keys_of_ids)
        # An epoch begins with the items, and random users would make them forget their start.
        for _ in self._sweeps.solve(USERS, is_first=True):
            pass

    def steps(self, epoch: int) -> Iterator[tuple[int, float]]:
        return self._sweeps.sweep(is_first=epoch == 0)

    def skipped_lines(self) -> int:
        return self._data.skipped_lines

    def end_epoch(self, epoch: int, rows: int, loss: float) -> Metrics:
        return {"loss": self._sweeps.relative_loss(loss)}

    def score(self, source: Source) -> Metrics:
        users, items = self.tables
        held_out, seen = (
            (self._test, self._seen) if source is self.job.test else (self._valid, self._trained)
        )
        assert held_out is not None
        return held_out.score(users, items, seen, self.ps)

    def summary(self) -> Metrics:
        users, items = map(len, self.tables)
        return {"users": users, "items": items, "pairs": self._objective.census.pairs}

    def chosen_settings(self) -> dict[str, Any]:
        census, alpha, l2, count_power = self._objective
        return {"alpha": alpha, "l2": l2, "count_power": count_power if census.has_counts else None}

    def state_dict(self) -> dict[str, Any]:
        # With the pairs in it, a saved model can leave them out when it is evaluated.
        seen = list(self._seen[:-1])
        return {
            "objective": self._objective.to_json(),
            "id_widths": self._widths,
            "seen": seen,
            "counts": self._seen.values,
        }


def _saved_pairs(ps: mpips.Worker, states: Sequence[dict[str, Any]]) -> Iterator[Listed]:
    """Yield the pairs of this worker's share of the old workers."""
    for old in range(ps.rank, len(states), ps.size):
        state = states[old]["app"]
        for some in Pairs._make([*state["seen"], state["counts"]]).in_runs(ROUND_PAIRS):
            yield some.listed()


def _swapped(pairs: Pairs) -> Iterator[Listed]:
    for some in pairs.in_runs(ROUND_PAIRS):
        first, second, values = some.listed()
        yield second, first, values
