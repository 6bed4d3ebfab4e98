"""The model of ratings. A worker pulls a batch's rows, runs SGD on them and pushes the change."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import mpips
from mpips._kernels.models.alternation import Problems
from mpips._kernels.models.factorization import Side, descend
from mpips._models.mf.als.least_squares import Basis
from mpips._models.mf.defaults import INITIAL_SIZE, RatingScale, StepRule, defaults
from mpips._models.mf.factors import BLOCK_ROWS, SIDES, Factors
from mpips._models.mf.matrix import Floats, PairMatrix
from mpips.data import Batch, Pairs
from mpips.errors import InputError
from mpips.initializers import Normal
from mpips.keys import Keys
from mpips.optim import SGD
from mpips.training import CONSTANT, Metrics, Run, Source, Stored, number_keys

_DIVERGED_LOSS_RATIO = 1e4
_OLDEST_WARM_START = 2  # epochs of decay; new users and items must still be able to learn


class Ratings(Factors):
    """Rating = mean + two biases + the dot product of two rows of factors."""

    format, first_factor = Pairs("rating"), 1
    criterion, default_epochs = "rmse", 20

    scale = own_scale = RatingScale()
    """The latter is of the ratings that this worker has met in a first epoch that is under way."""
    noise: float | None = None
    """The last epoch's training error."""
    age = 0
    """The epochs trained, those of the run that it started from included."""

    def take_state(self, state: dict[str, Any]) -> None:
        self.scale = RatingScale(*state["agreed_scale"]).joined(RatingScale(*state["own_scale"]))
        self.noise, self.age, self.trained_rows = state["noise"], state["age"], self.scale.rows

    def rule(self, spread: float) -> StepRule:
        return StepRule(spread, self.noise, self.age, self.settings.lr, self.settings.l2)

    # Training

    def setup(self, run: Run) -> None:
        run.choose(**defaults(run.rows, run.workers, self.settings.rank))
        rank, first = self.settings.rank, run.data.head(BLOCK_ROWS)
        init = Normal(INITIAL_SIZE * math.sqrt(RatingScale.of(first.labels).spread))
        # Changes are pushed as gradients for a step of 1, since soft-sync needs an optimizer.
        table = partial(run.table, optimizer=SGD(1.0), combine=run.combines)
        self._factors = [table(side, 1 + rank, init=init) for side in SIDES]
        self._counts = [table(f"{side[:-1]}_counts", filters=(), storage=None) for side in SIDES]
        self._sides = [Side(rank) for _ in SIDES]
        if run.earlier:
            self.take_state(run.earlier.state)
            self.age = self.age if run.resumed else min(self.age, _OLDEST_WARM_START)
        if run.resumed:
            self.scale = RatingScale(*run.resumed["agreed_scale"])
            for state in run.own_states():
                self.own_scale = self.own_scale.joined(RatingScale(*state["own_scale"]))
        self.open_inputs(run, run.earlier or run.initial)

    def start(self, old: Stored | None) -> None:
        super().start(old)
        if old:
            self.take_state(old.state)
            self.age = min(self.age, _OLDEST_WARM_START)
        if self.settings.init_vectors:
            self.start_ids_from_vectors(self.run.data)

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
            changes.append((side, rows, counted, before, new, shares))
        users, items = self._sides
        largest_error = rule.largest_error(batch.labels, scale.mean)
        squares = descend(users, items, batch.labels, scale.mean, largest_error, not rule.lr)
        is_stable = squares / len(batch) / scale.spread**2 < _DIVERGED_LOSS_RATIO
        with self.run.ps.grouped():
            for side, rows, counted, change, new, shares in changes:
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
        if not self.scale.variance and epoch == 0:
            self.log.warning(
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

    # Answers

    def legends(self) -> dict[str, dict[str, list[float]]]:
        return {"scale": {"ratings": [self.scale.mean, self.scale.lowest, self.scale.highest]}}

    def predict(self, batch: Batch) -> NDArray[np.float64]:
        (users, items), scale = self.rows_of(batch), self.scale
        products = np.einsum("ij,ij->i", users[:, 1:], items[:, 1:]).astype(np.float64)
        return (scale.mean + products + users[:, 0] + items[:, 0]).clip(scale.lowest, scale.highest)

    def evaluate(self, source: Source, ps: "mpips.Worker | None" = None) -> Metrics:
        held_out, squares = RatingScale(), 0.0
        for batch in source.read(BLOCK_ROWS, (ps.rank, ps.size)) if ps else self.read(source, None):
            held_out = held_out.joined(RatingScale.of(batch.labels))
            squares += np.square(self.predict(batch) - batch.labels).sum()
        if ps:
            squares = ps.allreduce(float(squares))
            held_out = ps.comm.allreduce(held_out, RatingScale.joined)
        if not held_out.rows:
            raise InputError(f"there are no rows to score in {source}")
        return {"rmse": math.sqrt(squares / held_out.rows), CONSTANT: math.sqrt(held_out.variance)}

    def item_counts(self, items: Keys) -> NDArray[Any]:
        return self.tables["item_counts"].pull(items)[:, 0]

    def best_items(self, users: Floats, search: Callable[[Floats], Any]) -> tuple[Keys, Floats]:
        keys, products = search(np.insert(users[:, 1:], 0, 1, axis=1))  # the 1 meets an item's bias
        scale = self.scale
        scores = np.clip(products + users[:, :1] + scale.mean, scale.lowest, scale.highest)
        return keys, np.where(np.isfinite(products), scores, products)

    def fold_in(self, history: PairMatrix, repeats: Floats) -> Floats:
        items, rule = self.tables["items"].pull(history.column_keys), self.rule(self.scale.spread)
        errors = history.values - repeats * (items[history.columns, 0] + self.scale.mean)
        of_items = rule.penalties(self.item_counts(history.column_keys))[2]
        owners = history.row_numbers
        sizes = np.bincount(owners, repeats).astype(np.float32)
        penalties = sizes * rule.penalties(sizes)[1:].sum(axis=0)
        penalties += np.bincount(owners, repeats * of_items[history.columns])
        # In this unit, the factors' penalty suits the bias too.
        items[:, 0] = unit = math.sqrt(rule.spread)
        problems = Problems(history.offsets, history.columns, repeats, errors, penalties, 0 * sizes)
        rows = Basis(np.zeros((items.shape[1],) * 2)).solved(problems, len(sizes), items)
        rows[:, 0] *= unit
        return rows


def _number(batch: Batch) -> list[Any]:
    return [number_keys(batch.keys[column::2]) for column in (0, 1)]
