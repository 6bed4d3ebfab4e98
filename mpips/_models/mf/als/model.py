"""The model of implicit feedback. A worker keeps the pairs of its own users and its own items."""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

import mpips
from mpips._models.mf.als.defaults import default_rank
from mpips._models.mf.als.held_out import TOP, HeldOut
from mpips._models.mf.als.least_squares import INITIAL_LENGTH, Basis, Sweeps, gram_of
from mpips._models.mf.als.objective import ITEMS, USERS, Census, Objective
from mpips._models.mf.als.search import choose_objective
from mpips._models.mf.factors import SIDES, Factors
from mpips._models.mf.matrix import ROUND_PAIRS, Floats, Listed, PairMatrix, collect, listed
from mpips.data import Pairs
from mpips.errors import InputError
from mpips.initializers import Normal
from mpips.keys import Keys
from mpips.training import Metrics, Predicted, Run, Source, Stored, exact_scores


class Implicit(Factors):
    """A pair's score is the dot product of its two rows."""

    format, criterion, maximizes = Pairs(), f"ndcg_at_{TOP}", True
    unsupported = dict.fromkeys(
        ("lr", "batch_size", "admit_after", "max_rows", "expire_after", "refit"),
        "--implicit solves for all users and then for all items, and takes no steps",
    )
    default_epochs = 6
    validates = False
    resumes_mid_epoch = False

    def take_state(self, state: dict[str, Any]) -> None:
        census, *settings = state["objective"]
        self.objective = Objective(Census(*census), *settings)
        self.trained_rows = self.objective.census.pairs

    # Training

    def setup(self, run: Run) -> None:
        ps = run.ps
        if run.initial and "objective" not in run.initial.state:
            raise InputError(f"--init-from needs a run of --implicit; {run.initial.folder} is none")
        if run.earlier:
            self.take_state(run.earlier.state)
            self._declare_tables(run)  # their ids are looked up as the data is read
        self.open_inputs(run, run.earlier or run.initial)

        self._trained = self._seen = collect(self._training_pairs(run), ps.comm)
        self._held_out: dict[bool, HeldOut] = {}
        if run.valid.subset:
            aside = collect(self._share_of(run.valid), ps.comm)
            self._held_out[False] = HeldOut(aside, [self._trained], run.valid, ps)
            self._seen = collect([self._trained.listed(), aside.listed()])
        swapped = ((items, users, counts) for users, items, counts in _rounds([self._trained]))
        sides = self._trained, collect(swapped, ps.comm)
        census = Census.of(ps, sides)
        if not census.pairs:
            raise InputError(f"there is nothing to train on in {run.data}: no count is above 0")
        if not math.isfinite(census.typical_count):
            raise InputError(f"the counts of a pair in {run.data} add up to over 3e38; scale them")
        counts = f"typically {census.typical_count:g}" if census.has_counts else "all equal"
        self.log.info("%d pairs of %d users and %d items; their counts are %s", *census[:3], counts)

        if not run.earlier:
            rank = default_rank(census, ps.server_memory)
            run.choose(rank=run.initial.tables["users"].dim if run.initial else rank)
            self._declare_tables(run)
        if not run.resumed:
            self.objective = choose_objective(run, self._trained, census, self.settings.rank)
        _, alpha, l2, count_power, balance = self.objective
        run.choose(alpha=alpha, l2=l2, balance=balance)
        run.choose(count_power=count_power if census.has_counts else None)
        self._sweeps = Sweeps(ps, [self.tables[side] for side in SIDES], sides, self.objective)

    def _declare_tables(self, run: Run) -> None:
        rank = self.settings.rank
        for side in SIDES:
            run.table(side, rank, init=Normal(INITIAL_LENGTH / math.sqrt(rank)))

    def _training_pairs(self, run: Run) -> Iterable[Listed]:
        """Least squares has no memory of its own, so a continued run solves for old pairs too."""
        new = self._share_of(run.training, name_keys=run.ps.name_keys)
        if not self.settings.continue_from:
            return new
        earlier = _rounds(map(_seen_pairs, run.own_states()))
        return earlier if run.ps.restored else chain(earlier, new)

    def _share_of(self, source: Source, **options: Any) -> Iterator[Listed]:
        ps = self.run.ps
        return map(listed, source.read(ROUND_PAIRS, (ps.rank, ps.size), **options))

    def start(self, old: Stored | None) -> None:
        super().start(old)
        if self.settings.init_vectors:
            self.start_ids_from_vectors(self.run.training)
            # An epoch begins with the items, and random users would make them forget their start.
            list(self._sweeps.solve(USERS, is_first=True))

    def steps(self, epoch: int) -> Iterator[tuple[int, float]]:
        return self._sweeps.sweep(is_first=epoch == 0)

    def end_epoch(self, epoch: int, rows: int, loss: float) -> Metrics:
        if not math.isfinite(loss):
            raise InputError(
                "training diverged: the loss overflows. Try a new --out without --l2 and --alpha, "
                f"or look for outliers among the counts of {self.run.data}"
            )
        return {"loss": loss / self._sweeps.loss_of_zeros}

    def evaluate(self, source: Source, ps: "mpips.Worker | None" = None) -> Metrics:
        if ps is None:
            pairs = collect(map(listed, self.read(source, None)))
            return HeldOut(pairs, map(_seen_pairs, self.stored.states()), source).score(self.tables)
        is_test = source is self.run.test
        if is_test not in self._held_out:  # read only now that its ids can be looked up
            pairs = collect(self._share_of(source), ps.comm)
            seen = self._seen if is_test else self._trained
            self._held_out[is_test] = HeldOut(pairs, [seen], source, ps)
        if self._held_out[is_test].is_all_trained and not is_test:
            raise InputError(f"all pairs of {source} are training pairs; validate on others")
        return self._held_out[is_test].score(self.tables)

    def summary(self) -> Metrics:
        return super().summary() | {"pairs": self.objective.census.pairs}

    def state_dict(self) -> dict[str, Any]:
        # With the pairs in it, a saved model can leave them out when it is evaluated.
        (*seen, counts), (census, *settings) = self._seen, self.objective
        own = {"objective": [list(census), *settings], "seen": seen, "counts": counts}
        return super().state_dict() | own

    # Answers

    def predictions(self, source: Source, part: tuple[int, int] | None) -> Iterator[Predicted]:
        unknown = 0
        for batch in self.read(source, part, value=None):
            users, items = self.rows_of(batch)
            unknown += int((~users.any(axis=1) | ~items.any(axis=1)).sum())
            yield Predicted(exact_scores(users, items))
        if unknown:
            self.log.warning("%d pairs have an unknown user or item, and score 0", unknown)

    def item_counts(self, items: Keys) -> NDArray[Any]:
        found = self._item_sizes.rows(items)
        return np.bincount(found.row_numbers, found.values, len(items))

    @cached_property
    def _item_sizes(self) -> PairMatrix:
        return collect(
            (keys, np.zeros_like(keys), np.bincount(columns, minlength=len(keys)).astype("f4"))
            for _, _, keys, columns, _ in map(_seen_pairs, self.stored.states())
        )

    def fold_in(self, history: PairMatrix, repeats: Floats) -> Floats:
        weighted = self.objective.weighted(history, self.item_counts(history.column_keys))
        items = self.tables["items"].pull(history.column_keys)
        problems = self.objective.problems(weighted, USERS)
        return self._basis.solved(problems, len(history.keys), items)

    @cached_property
    def _basis(self) -> Basis:
        items, scales = self.tables["items"], self.objective.scales
        blocks = ((rows, scales(self.item_counts(keys), ITEMS)) for keys, rows in items.scan())
        return Basis(gram_of(blocks, items.dim))


def _seen_pairs(state: dict[str, Any]) -> PairMatrix:
    """Return the training pairs of one saved worker's users."""
    return PairMatrix._make([*state["seen"], state["counts"]])


def _rounds(matrices: Iterable[PairMatrix]) -> Iterator[Listed]:
    return (some.listed() for pairs in matrices for some in pairs.in_runs(ROUND_PAIRS))
