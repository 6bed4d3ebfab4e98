"""Improves on the default weights and penalty, by training small models on a sample of the users.

Every worker has the whole sample and tries some of the settings, so the choice does not depend on
the number of workers.
"""

import math

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from mpips._models.mf.als.defaults import default_weights
from mpips._models.mf.als.held_out import judge
from mpips._models.mf.als.objective import Census, Objective
from mpips._models.mf.als.sweeps import INITIAL_LENGTH, Sweeps
from mpips._models.mf.matrix import LocalTable, PairMatrix, collect
from mpips.training import Run, draws, mix

_SAMPLE_PAIRS = 200_000
_MOST_WORK = 1e9  # rows times the square of the rank; beyond, trials cost more than training
_HELD_OUT_SHARE = 0.2
_FEWEST_JUDGES, _MOST_JUDGES = 50, 4000  # users with held-out pairs
_SWEEPS = 4
_DEPTH = 50  # NDCG is less noisy further down the list
_LEAST_GAIN = 0.003  # as a share of the score
_MOST_STEPS = 6
_USER_SALT, _HELD_OUT_SALT, _JUDGE_SALT = 2, 3, 4


def choose_objective(run: Run, by_user: PairMatrix, census: Census, rank: int) -> Objective:
    """Move the settings that are not given, while held-out pairs rank better for it. Collective."""
    ps, settings = run.ps, default_weights(census, run.given.alpha)
    given = {name: it for name in settings if (it := getattr(run.given, name)) is not None}
    best, tried = Objective(census, **settings | given), ["l2", "alpha", "count_power"]
    free = [name for name in tried[: 2 + census.has_counts] if name not in given]
    rows = min(census.users + census.items, _SAMPLE_PAIRS)
    if not free or rows * rank**2 > _MOST_WORK:
        return best
    trials = _Trials(run, by_user, census.pairs, rank)
    scores: dict[Objective, NDArray[np.float64]] = {}
    for _ in range(_MOST_STEPS if len(trials.truth.keys) >= _FEWEST_JUDGES else 0):
        start = best
        for name in free:
            rivals = _neighbours(best, name, "l2" in free)
            new = [objective for objective in (best, *rivals) if objective not in scores]
            found = np.zeros((len(new), len(trials.truth.keys)))
            with threadpool_limits(1):  # on matrices this small, threads only wait for each other
                for place in range(ps.rank, len(new), ps.size):
                    found[place] = trials.scores(new[place])
            scores.update(zip(new, ps.allreduce(found), strict=True))
            rival = max(rivals, key=lambda objective: scores[objective].mean())
            gains = scores[rival] - scores[best]
            chance = gains.std() / math.sqrt(len(gains))
            best = rival if gains.mean() > max(chance, _LEAST_GAIN * scores[best].mean()) else best
        if best == start:
            break
    return best


def _neighbours(of: Objective, name: str, moves_penalty: bool) -> list[Objective]:
    if name == "count_power":
        return [of._replace(count_power=0.2 if of.count_power == 1 else 1.0)]
    # A step back must give the same numbers, to find its score again.
    if name == "l2":
        return [of._replace(l2=float(f"{of.l2 * 2**half:.3g}")) for half in (-0.5, 0.5)]
    return [
        of._replace(alpha=of.alpha * factor, l2=of.l2 * (factor if moves_penalty else 1))
        for factor in (0.5, 2)
    ]


class _Trials:
    """Trains on most of a sample and scores the rest, without the servers."""

    def __init__(self, run: Run, by_user: PairMatrix, pairs: int, rank: int) -> None:
        drawn = by_user.keys[draws(by_user.keys, _USER_SALT) < _SAMPLE_PAIRS / pairs]
        shares = run.ps.comm.allgather(by_user.rows(drawn).listed())
        users, items, counts = map(np.concatenate, zip(*shares, strict=True))
        order = np.lexsort((items, users))
        is_held = draws(mix(users) + items, _HELD_OUT_SALT)[order] < _HELD_OUT_SHARE
        held, kept = order[is_held], order[~is_held]
        ways = (users, items), (items, users)
        self._sides = [collect([(rows[kept], others[kept], counts[kept])]) for rows, others in ways]
        truth = collect([(users[held], items[held], counts[held])])
        judges = np.intersect1d(truth.keys, self._sides[0].keys)
        self.truth = truth.rows(judges[draws(judges, _JUDGE_SALT) * len(judges) < _MOST_JUDGES])
        self._census = Census.of(None, self._sides)
        random, spread = np.random.default_rng(run.ps.seed), INITIAL_LENGTH / math.sqrt(rank)
        shapes = ((len(side.keys), rank) for side in self._sides)
        self._starts = [spread * random.standard_normal(shape, "float32") for shape in shapes]

    def scores(self, objective: Objective) -> NDArray[np.float64]:
        """Return the NDCG of each user who has held-out pairs."""
        starts = zip(self._sides, self._starts, strict=True)
        users, items = (LocalTable(side.keys, rows.copy()) for side, rows in starts)
        l2 = objective.l2 * self._census.noise / objective.census.noise
        objective = objective._replace(census=self._census, l2=l2)
        sweeps = Sweeps(None, [users, items], self._sides, objective)
        for number in range(_SWEEPS):
            list(sweeps.sweep(is_first=number == 0))
        queries = users.pull(self.truth.keys)
        return judge(queries, items, self._sides[0], self.truth, _DEPTH)[1]
