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
from mpips._models.mf.als.least_squares import INITIAL_LENGTH, Sweeps
from mpips._models.mf.als.objective import Census, Objective
from mpips._models.mf.matrix import LocalTable, PairMatrix, collect
from mpips.training import Run, draws, mix

_SAMPLE_PAIRS = 200_000
_MOST_WORK = 1e9  # rows times the square of the rank; beyond, trials cost more than training
_HELD_OUT_SHARE = 0.2
_FEWEST_JUDGES, _MOST_JUDGES = 50, 4000  # users with held-out pairs
_SWEEPS = 4
_LEAST_RANK = 64  # trials have half the rank; still smaller models favour too low a penalty
_DEPTH = 50  # NDCG is less noisy further down the list
_LEAST_GAIN = 0.003  # as a share of the score
_MOST_STEPS = 6
_USER_SALT, _HELD_OUT_SALT, _JUDGE_SALT = 2, 3, 4
_FACTORS = {"l2": [2**-0.5, 2**0.5], "alpha": [0.5, 2.0], "count_power": [5.0]}


def choose_objective(run: Run, by_user: PairMatrix, census: Census, rank: int) -> Objective:
    """Move the settings that are not given, while held-out pairs rank better for it. Collective."""
    settings = default_weights(census, run.given.alpha)
    given = {name: it for name in settings if (it := getattr(run.given, name)) is not None}
    best, tried = Objective(census, **settings | given), list(_FACTORS)[: 2 + census.has_counts]
    moves = {name: _FACTORS[name] for name in tried if name not in given}
    if not moves or min(census.users + census.items, _SAMPLE_PAIRS) * rank**2 > _MOST_WORK:
        return best
    trials = _Trials(run, by_user, census.pairs, min(rank, max(rank // 2, _LEAST_RANK)))
    for _ in range(_MOST_STEPS if len(trials.truth.keys) >= _FEWEST_JUDGES else 0):
        start = best
        for name, factors in moves.items():
            # The penalty keeps its proportion to the weights.
            names = {name, "l2"} - given.keys() if name == "alpha" else {name}
            rivals = [best.multiplied(names, factor) for factor in factors]
            own, *theirs = trials.scores([best, *rivals])
            leader = int(np.mean(theirs, axis=1).argmax())
            gains, moves[name] = theirs[leader] - own, [factors[leader]]  # it never turns back
            if gains.mean() > max(gains.std() / math.sqrt(len(gains)), _LEAST_GAIN * own.mean()):
                best = rivals[leader]
        moves.pop("count_power", None)  # which has only two values
        if best == start:
            break
    return best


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
        self._ps, self._census = run.ps, Census.of(None, self._sides)
        random, spread = np.random.default_rng(run.ps.seed), INITIAL_LENGTH / math.sqrt(rank)
        shapes = ((len(side.keys), rank) for side in self._sides)
        self._starts = [spread * random.standard_normal(shape, "float32") for shape in shapes]
        self._scores: dict[Objective, NDArray[np.float64]] = {}

    def scores(self, objectives: list[Objective]) -> list[NDArray[np.float64]]:
        """Return, for each, the NDCG of each user who has held-out pairs. Collective."""
        ps, new = self._ps, [objective for objective in objectives if objective not in self._scores]
        found = np.zeros((len(new), len(self.truth.keys)))
        with threadpool_limits(1):  # on matrices this small, threads only wait for each other
            for place in range(ps.rank, len(new), ps.size):
                found[place] = self._try(new[place])
        self._scores.update(zip(new, ps.allreduce(found), strict=True))
        return [self._scores[objective] for objective in objectives]

    def _try(self, objective: Objective) -> NDArray[np.float64]:
        starts = zip(self._sides, self._starts, strict=True)
        users, items = (LocalTable(side.keys, rows.copy()) for side, rows in starts)
        l2 = objective.l2 * self._census.noise / objective.census.noise
        objective = objective._replace(census=self._census, l2=l2)
        sweeps = Sweeps(None, [users, items], self._sides, objective)
        for number in range(_SWEEPS):
            list(sweeps.sweep(is_first=number == 0))
        return judge(users.pull(self.truth.keys), items, self._sides[0], self.truth, _DEPTH)[1]
