"""Biased matrix factorization: rating = mean + two biases + the dot product of two factor rows.

A worker pulls the rows of a batch, runs SGD on its copy, and pushes the change. Batches can
thus be large, and a row that recurs in one travels once.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

import mpips
from mpips._kernels.models.factorization import Side, descend
from mpips._models.mf.factors import SCORED_ROWS
from mpips._models.mf.ids import id_widths
from mpips._models.mf.model import saved_scale, score
from mpips._models.mf.rating_scale import RatingScale
from mpips._models.mf.step_rule import StepRule
from mpips.data._rating_ids import keys_of_ids
from mpips.errors import InputError
from mpips.initializers import Normal
from mpips.optim import SGD
from mpips.training._application import CONSTANT, Application, Metrics
from mpips.training._fetching import may_look_ahead
from mpips.training._initial_vectors import start_from_vectors, store_rows
from mpips.training._numbering import number_keys

if TYPE_CHECKING:
    from mpips._checkpoint import SavedModel
    from mpips.data import Batch
    from mpips.training._job import Job, Source

_INITIAL_SIZE = 0.05  # for ratings with a standard deviation of 1
_STEPS_PER_EPOCH = 8
_SMALLEST_BATCH = 256
_MOST_BATCH_VALUES = 1 << 25  # of one side's rows, if none of them recurs
_BYTES_PER_RATING = {"plain": 16, "compressed": 5}
_DIVERGED_LOSS_RATIO = 1e4
_OLDEST_WARM_START = 2  # epochs of decay; new users and items must still be able to learn


@dataclass(frozen=True)
class MFSettings:
    rank: int
    lr: float | None = None
    l2: float | None = None
    batch_size: int | None = None


class MatrixFactorization(Application):
    name = "mf"
    criterion = "rmse"
    default_epochs = 20
    validates = True
    all_equal = (
        "all ratings in {data} are equal, so every prediction is that number. For implicit "
        "feedback, such as purchases, train with --implicit"
    )

    def __init__(self, ps: mpips.Worker, job: Job, settings: MFSettings) -> None:
        super().__init__(ps, job, settings)
        data = job.data
        first = next(data.read(SCORED_ROWS), None)
        if first is None:
            raise InputError(f"there is nothing to train on in {data}")
        for source in filter(None, (job.test, job.valid)):
            next(source.read(), None)  # a wrong held-out file should not cost an epoch
        self.id_widths = self.inherited.get("id_widths") or id_widths(data)

        options = job.table_options(mpips.ASP())
        # Changes are pushed as gradients for a step of 1, since soft-sync needs an optimizer.
        options["optimizer"] = SGD(1.0)
        init = Normal(_INITIAL_SIZE * math.sqrt(RatingScale.of(first.labels).spread))
        self.factors = [
            ps.table(name, dim=1 + settings.rank, init=init, **options)
            for name in ("users", "items")
        ]
        options |= {"filters": (), "storage": None}  # counts must be exact
        self.counts = [ps.table(name, **options) for name in ("user_counts", "item_counts")]
        self.tables = [*self.factors, *self.counts]
        self._sides = [Side(settings.rank) for _ in self.factors]
        self.batch_size = settings.batch_size or _batch_size(data, ps.size, settings.rank)

        self.agreed_scale = self.own_scale = RatingScale()  # the latter only in the first epoch
        self.noise: float | None = None  # the last epoch's training error
        self.age = 0  # epochs trained, those of the run that it starts from included
        if ps.continued:
            self._take_over(self.inherited)
        if ps.restored:
            state = ps.restored[0]["app"]
            self.agreed_scale = RatingScale(*state["agreed_scale"])
            self.noise, self.age = state["noise"], state["age"]
            for old in range(ps.rank, len(ps.restored), ps.size):
                inherited = RatingScale(*ps.restored[old]["app"]["own_scale"])
                self.own_scale = self.own_scale.joined(inherited)

    def warm_start(self, saved: SavedModel) -> None:
        super().warm_start(saved)
        self._take_over(saved.states[0]["app"])

    def _take_over(self, state: dict[str, Any]) -> None:
        self.agreed_scale = saved_scale(state)
        self.noise, self.age = state["noise"], min(state["age"], _OLDEST_WARM_START)

    def start_from_vectors(self, path: Path) -> None:
        for batch in self.job.data.read(SCORED_ROWS, (self.ps.rank, self.ps.size)):
            for column, table in enumerate(self.factors):
                store_rows(table, batch.keys[column::2])
        start_from_vectors(self.ps, path, self.factors[::-1], keys_of_ids, first_column=1)

    def restart(self) -> None:
        super().restart()
        self.agreed_scale = self.own_scale = RatingScale()
        self.noise, self.age = None, 0

    def steps(self, epoch: int) -> Iterator[tuple[int, float]]:
        looks_ahead, ahead = False, None
        for step, batch in enumerate(self.dataset.epoch(epoch)):
            numbered, ahead = ahead or _number_sides(batch), None
            pulls = self._start_pulls(numbered)
            # Rows are not fetched a batch early: a step is long, and moves popular rows far.
            # The next batch is read and numbered while they travel.
            looks_ahead = may_look_ahead(self) if step == 1 else looks_ahead
            if looks_ahead and (upcoming := self.dataset.peek()) is not None:
                ahead = _number_sides(upcoming)
            if epoch == 0:
                self.own_scale = self.own_scale.joined(RatingScale.of(batch.labels))
            yield len(batch), self._learn(batch, numbered, pulls, counting=epoch == 0) / 2

    def _start_pulls(self, numbered: list[Any]) -> list[Any]:
        sides = zip(self.factors, self.counts, numbered, strict=True)
        with self.ps.grouped():
            return [
                (table.pull_async(keys), counts.pull_async(keys))
                for table, counts, (keys, _) in sides
            ]

    def _learn(self, batch: Batch, numbered: list[Any], pulls: list[Any], counting: bool) -> float:
        """Descend on a batch, and return its summed squared error."""
        scale = self.agreed_scale.joined(self.own_scale)
        rule = StepRule(scale.spread, self.noise, self.age, self.settings.lr, self.settings.l2)
        # In the first epoch, each other worker has counted about as many ratings as this one.
        counted_rows = scale.rows + (self.ps.size - 1) * max(self.own_scale.rows - len(batch), 0)
        changes, is_bounded = [], self.job.is_bounded
        for side, (keys, row_of_rating), (rows, counted) in zip(
            self._sides, numbered, pulls, strict=True
        ):
            repeats = np.bincount(row_of_rating).astype(np.float32)
            before, counts = rows.wait(), counted.wait()[:, 0]
            # A row that was dropped counts afresh.
            new = repeats if counting else repeats * (counts == 0) if is_bounded else None
            counts = counts if new is None else counts + new
            rates = rule.rates(counts)
            side.load(before, rates, rule.penalties(counts), row_of_rating)
            shares = rule.shares(rates, repeats, counts * (len(batch) / counted_rows), self.ps.size)
            changes.append((keys, before, new, shares))
        users, items = self._sides
        largest_error = rule.largest_error(batch.labels, scale.mean)
        squares = descend(users, items, batch.labels, scale.mean, largest_error, not rule.lr)
        with self.ps.grouped():
            for column, (keys, before, new, shares) in enumerate(changes):
                self._sides[column].subtract_from(before, shares)
                if rule.lr:
                    self._check_stable(squares / len(batch) / scale.spread**2, before)
                self.factors[column].push_async(keys, before)
                if new is not None:  # even zeros, so that a count is as young as its row
                    self.counts[column].push_async(keys, -new)
        return squares

    def _check_stable(self, loss_ratio: float, change: NDArray[np.float32]) -> None:
        if not (loss_ratio < _DIVERGED_LOSS_RATIO and np.isfinite(change).all()):
            raise InputError(
                f"training diverged: the learning rate {self.settings.lr:.3g} is too high for "
                "these ratings; lower it, or leave it out, with a new --out"
            )

    def end_epoch(self, epoch: int, rows: int, loss: float) -> Metrics:
        if epoch == 0:
            self.agreed_scale = self.agreed_scale.joined(self.own_scale.of_all_workers(self.ps))
        self.own_scale, self.noise = RatingScale(), math.sqrt(2 * loss / rows)
        self.age += 1
        return {"loss": loss / rows, "rmse": self.noise, CONSTANT: self.agreed_scale.variance / 2}

    def score(self, source: Source) -> Metrics:
        share = source.read(SCORED_ROWS, (self.ps.rank, self.ps.size))
        return score(self.factors, self.agreed_scale, share, source, self.ps)

    def summary(self) -> Metrics:
        scale = self.agreed_scale
        return {
            **super().summary(),
            "users": len(self.factors[0]),
            "items": len(self.factors[1]),
            "ratings": {"mean": scale.mean, "lowest": scale.lowest, "highest": scale.highest},
        }

    def state_dict(self) -> dict[str, Any]:
        return {
            "agreed_scale": list(self.agreed_scale),
            "own_scale": list(self.own_scale),
            "noise": self.noise,
            "age": self.age,
            "id_widths": self.id_widths,
        }


def _batch_size(data: Source, workers: int, rank: int) -> int:
    rows = len(data.paths) if data.in_memory else 0.0
    for file in data.files():
        rows += file.size / _BYTES_PER_RATING["plain" if file.kind == "plain" else "compressed"]
    largest = _MOST_BATCH_VALUES // max(rank, 32)
    return int(np.clip(rows / workers / _STEPS_PER_EPOCH, _SMALLEST_BATCH, largest))


def _number_sides(batch: Batch) -> list[Any]:
    return [number_keys(batch.keys[column::2]) for column in (0, 1)]
