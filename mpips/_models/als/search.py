"""Chooses the weights and the penalty, by training small models on a sample of the users.

Every worker has the whole sample and tries some of the settings, so the choice does not depend on
the number of workers.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from mpips._kernels.transport.slicing import mix
from mpips._models.als.held_out import judge
from mpips._models.als.objective import Census, Objective
from mpips._models.als.sweeps import INITIAL_LENGTH, Sweeps, census_of
from mpips._models.mf.matrix import Floats, PairMatrix, collect
from mpips.keys import Keys
from mpips.training import draws

if TYPE_CHECKING:
    import mpips

_SAMPLE_PAIRS = 200_000
_HELD_OUT_SHARE = 0.2
_FEWEST_JUDGES, _MOST_JUDGES = 50, 4000  # users with held-out pairs
_SWEEPS = 4
_DEPTH = 50  # NDCG is less noisy further down the list
_LEAST_GAIN = 0.003  # as a share of the score

_ALPHA, _ALPHA_FACTOR = 16, 2.5
# The penalty is a multiple of what would just suppress a factor that fits only noise.
_STRENGTH, _STRENGTH_FACTOR = 0.3, 1.4
_COUNT_POWERS = (0.2, 1.0)
_MOST_STEPS = 6
_USER_SALT, _HELD_OUT_SALT, _JUDGE_SALT = 2, 3, 4


class _Point(NamedTuple):
    """Settings, in steps from where the search starts."""

    strength: int = 0
    alpha: int = 0
    counts: int = 0


class Given(NamedTuple):
    """What the user has fixed."""

    alpha: float | None
    l2: float | None
    count_power: float | None

    def objective(self, census: Census, point: _Point) -> Objective:
        alpha = self.alpha or _ALPHA * _ALPHA_FACTOR**point.alpha
        l2 = alpha * census.noise * _STRENGTH * _STRENGTH_FACTOR**point.strength
        l2 = float(f"{l2:.3g}") if self.l2 is None else self.l2
        power = _COUNT_POWERS[point.counts] if self.count_power is None else self.count_power
        return Objective(census, alpha, l2, power)

    def neighbours(self, point: _Point, has_counts: bool) -> list[list[_Point]]:
        """Return, for each setting that is free, the points one step away."""
        steps = (-1, 1)
        ways = [
            [point._replace(strength=point.strength + s) for s in steps if self.l2 is None],
            [point._replace(alpha=point.alpha + s) for s in steps if self.alpha is None],
            [point._replace(counts=1 - point.counts)] * (has_counts and self.count_power is None),
        ]
        return [way for way in ways if way]


def choose(
    ps: mpips.Worker, by_user: PairMatrix, census: Census, rank: int, given: Given
) -> Objective:
    """Return the objective that ranks held-out pairs best. Collective."""
    point = _Point()
    if given.neighbours(point, census.has_counts):
        trials = _Trials(_sample(ps, by_user, census), rank, ps.seed)
        if len(trials.truth.keys) >= _FEWEST_JUDGES:
            with threadpool_limits(1):  # on matrices this small, threads only wait for each other
                point = _climb(ps, trials, given, census)
    return given.objective(census, point)


def _sample(ps: mpips.Worker, by_user: PairMatrix, census: Census) -> PairMatrix:
    drawn = by_user.keys[draws(by_user.keys, _USER_SALT) < _SAMPLE_PAIRS / census.pairs]
    shares = ps.comm.allgather(by_user.rows(drawn).listed())
    users, items, counts = map(np.concatenate, zip(*shares, strict=True))
    order = np.lexsort((items, users))
    return collect([(users[order], items[order], counts[order])])


def _climb(ps: mpips.Worker, trials: _Trials, given: Given, census: Census) -> _Point:
    scores: dict[_Point, float] = {}

    def try_all(points: list[_Point]) -> None:
        new = [point for point in points if point not in scores]
        found = np.zeros(len(new))
        for place in range(ps.rank, len(new), ps.size):
            objective = given.objective(trials.census, new[place])
            if given.l2:
                objective = objective._replace(l2=given.l2 * trials.census.noise / census.noise)
            found[place] = trials.score(objective)
        scores.update(zip(new, ps.allreduce(found), strict=True))

    best = _Point()
    for _ in range(_MOST_STEPS):
        start = best
        for setting in range(len(given.neighbours(best, census.has_counts))):
            way = given.neighbours(best, census.has_counts)[setting]
            try_all([best, *way])
            rival = max(way, key=scores.__getitem__)
            best = rival if scores[rival] > scores[best] * (1 + _LEAST_GAIN) else best
        if best == start:
            break
    return best


class _Trials:
    """Trains on most of a sample and scores the rest, without the servers."""

    def __init__(self, sample: PairMatrix, rank: int, seed: int) -> None:
        users, items, counts = sample.listed()
        held = draws(mix(users) + items, _HELD_OUT_SALT) < _HELD_OUT_SHARE
        kept = users[~held], items[~held], counts[~held]
        self._sides = collect([kept]), collect([(kept[1], kept[0], kept[2])])
        truth = collect([(users[held], items[held], counts[held])])
        judges = np.intersect1d(truth.keys, self._sides[0].keys)
        self.truth = truth.rows(judges[draws(judges, _JUDGE_SALT) * len(judges) < _MOST_JUDGES])
        self.census = census_of(_Alone(), self._sides)
        random, spread = np.random.default_rng(seed), INITIAL_LENGTH / math.sqrt(rank)
        self._starts = [
            spread * random.standard_normal((len(side.keys), rank), np.float32)
            for side in self._sides
        ]

    def score(self, objective: Objective) -> float:
        users, items = (
            _LocalTable(side.keys, rows.copy())
            for side, rows in zip(self._sides, self._starts, strict=True)
        )
        sweeps = Sweeps(_Alone(), (users, items), self._sides, objective)
        for number in range(_SWEEPS):
            list(sweeps.sweep(is_first=number == 0))
        queries = users.pull(self.truth.keys)
        return judge(queries, items, self._sides[0], self.truth, _DEPTH)[1].mean()


class _LocalTable:
    """Stands in for a table whose ``keys`` are in order."""

    def __init__(self, keys: Keys, rows: Floats) -> None:
        self._keys, self._rows, self.dim = keys, rows, rows.shape[1]

    def pull(self, keys: Keys) -> Floats:
        return self._rows[self._keys.searchsorted(keys)]

    def put(self, keys: Keys, rows: Floats) -> None:
        self._rows[self._keys.searchsorted(keys)] = rows

    def scan(self, part: None) -> Iterator[tuple[Keys, Floats]]:
        yield self._keys, self._rows


class _Alone:
    """Stands in for the only worker of a job."""

    def barrier(self) -> None:
        """There is no one to wait for."""

    def allreduce(self, value: Any, op: str = "sum") -> Any:
        return value
