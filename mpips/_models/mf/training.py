"""Training on ratings. A worker pulls a batch's rows, runs SGD on them and pushes the change."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from mpips import ASP, SSP
from mpips._kernels.models.factorization import Side, descend
from mpips._models.mf.defaults import INITIAL_SIZE, defaults
from mpips._models.mf.factors import BLOCK_ROWS, first_rows
from mpips._models.mf.ids import SIDES
from mpips._models.mf.model import RatingModel
from mpips._models.mf.rating_scale import RatingScale
from mpips.data import Batch
from mpips.errors import InputError
from mpips.initializers import Normal
from mpips.optim import SGD
from mpips.training import CONSTANT, Metrics, Run, Stored, number_keys, store_rows

log = logging.getLogger("mpips")

_DIVERGED_LOSS_RATIO = 1e4
_OLDEST_WARM_START = 2  # epochs of decay; new users and items must still be able to learn


class RatingTraining(RatingModel):
    default_epochs = 20
    own_scale = RatingScale()
    """Of the ratings that this worker has met in the first epoch, while that lasts."""

    def setup(self, run: Run) -> None:
        run.choose(**defaults(run.rows, run.workers, self.settings.rank))
        rank, first = self.settings.rank, first_rows(run.data)
        init = Normal(INITIAL_SIZE * math.sqrt(RatingScale.of(first.labels).spread))
        # The long steps of a node's workers have most rows in common.
        combines = isinstance(self.settings.consistency, ASP | SSP | None) and run.workers > 2
        # Changes are pushed as gradients for a step of 1, since soft-sync needs an optimizer.
        table = partial(run.table, optimizer=SGD(1.0), combine=combines)
        self._factors = [table(side, 1 + rank, init=init) for side in SIDES]
        self._counts = [table(f"{side[:-1]}_counts", filters=(), storage=None) for side in SIDES]
        self._sides = [Side(rank) for _ in SIDES]
        if run.earlier:
            self.take_state(run.earlier.state)
            self.age = self.age if run.ps.restored else min(self.age, _OLDEST_WARM_START)
        if run.earlier and run.ps.restored:
            self.scale = RatingScale(*run.earlier.state["agreed_scale"])
            for state in run.own_states():
                self.own_scale = self.own_scale.joined(RatingScale(*state["own_scale"]))
        self.open_inputs(run)

    def start(self, old: Stored | None) -> None:
        super().start(old)
        if old:
            self.take_state(old.state)
            self.age = min(self.age, _OLDEST_WARM_START)
        if self.settings.init_vectors:
            self.run.ps.barrier()
            for batch in self.run.data.read(BLOCK_ROWS, (self.run.ps.rank, self.run.ps.size)):
                for column, table in enumerate(self._factors):
                    store_rows(table, batch.keys[column::2])
            self.start_from_vectors()

    def reset(self) -> None:
        super().reset()
        self.scale = self.own_scale = RatingScale()
        self.noise, self.age = None, 0

    def steps(self, epoch: int) -> Iterator[tuple[int, float]]:
        # Rows are not fetched a batch early: a step is long, and moves popular rows far.
        batches = self.run.batches(epoch)
        for batch, sides in self.run.fetch_ahead(batches, self._pull, stale=False, prepare=_number):
            if epoch == 0:
                self.own_scale = self.own_scale.joined(RatingScale.of(batch.labels))
            yield len(batch), self._learn(batch, sides, is_counting=epoch == 0) / 2

    def _pull(self, numbered: list[Any]) -> list[Any]:
        sides = zip(numbered, self._factors, self._counts, strict=True)
        return [
            (places, factors.exchange(keys), counts.exchange(keys))
            for (keys, places), factors, counts in sides
        ]

    def _learn(self, batch: Batch, sides: list[Any], is_counting: bool) -> float:
        """Descend on a batch, and return its summed squared error."""
        scale, workers = self.scale.joined(self.own_scale), self.run.ps.size
        rule, changes = self.rule(scale.spread), []
        # In the first epoch, each other worker has counted about as many ratings as this one.
        counted_rows = scale.rows + (workers - 1) * max(self.own_scale.rows - len(batch), 0)
        is_bounded = self.settings.max_rows or self.settings.expire_after
        for side, (row_of_rating, rows, counted) in zip(self._sides, sides, strict=True):
            repeats = np.bincount(row_of_rating).astype(np.float32)
            before, counts = rows.wait(), counted.wait()[:, 0]
            # A row that was dropped counts afresh.
            new = repeats if is_counting else repeats * (counts == 0) if is_bounded else None
            counts = counts if new is None else counts + new
            rates = rule.rates(counts)
            side.load(before, rates, rule.penalties(counts), row_of_rating)
            shares = rule.shares(rates, repeats, counts * (len(batch) / counted_rows), workers)
            changes.append((rows, counted, before, new, shares))
        users, items = self._sides
        largest_error = rule.largest_error(batch.labels, scale.mean)
        squares = descend(users, items, batch.labels, scale.mean, largest_error, not rule.lr)
        is_stable = squares / len(batch) / scale.spread**2 < _DIVERGED_LOSS_RATIO
        with self.run.ps.grouped():
            for side, (rows, counted, change, new, shares) in zip(
                self._sides, changes, strict=True
            ):
                side.subtract_from(change, shares)
                if rule.lr and not (is_stable and np.isfinite(change).all()):
                    raise InputError(
                        f"training diverged: the learning rate {rule.lr:.3g} is too high for "
                        "these ratings; lower it, or leave it out, with a new --out"
                    )
                rows.push(change)
                if new is not None:  # even zeros, so that a count is as young as its row
                    counted.push(-new)
        return squares

    def end_epoch(self, epoch: int, rows: int, loss: float) -> Metrics:
        if epoch == 0:
            met = self.run.ps.comm.allreduce(self.own_scale, RatingScale.joined)
            self.scale = self.scale.joined(met)
        self.own_scale, self.noise = RatingScale(), math.sqrt(2 * loss / rows)
        self.age += 1
        if not self.scale.variance and epoch == self.run.ps.rank == 0:
            log.warning(
                "all ratings in %s are equal, so every prediction is that number. For implicit "
                "feedback, such as purchases, train with --implicit",
                self.run.data,
            )
        return {"loss": loss / rows, "rmse": self.noise, CONSTANT: self.scale.variance / 2 or None}

    def summary(self) -> Metrics:
        scale = self.scale
        ratings = {"mean": scale.mean, "lowest": scale.lowest, "highest": scale.highest}
        shares = self._factors[0].scan(part=(self.run.ps.rank, self.run.ps.size))
        nonzeros = self.run.ps.allreduce(sum(int(np.count_nonzero(rows)) for _, rows in shares))
        return {"nonzeros": nonzeros, **super().summary(), "ratings": ratings}

    def state_dict(self) -> dict[str, Any]:
        scales = {"agreed_scale": list(self.scale), "own_scale": list(self.own_scale)}
        return super().state_dict() | scales | {"noise": self.noise, "age": self.age}


def _number(batch: Batch) -> list[Any]:
    return [number_keys(batch.keys[column::2]) for column in (0, 1)]
