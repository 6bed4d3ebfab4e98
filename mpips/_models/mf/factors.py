"""What the models of ratings and of implicit feedback have in common."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice
from pkgutil import resolve_name
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from mpips._models.mf.ids import SIDES, SideVectors
from mpips._models.mf.matrix import Floats, PairMatrix
from mpips.data import Batch, KnownIds, Pairs
from mpips.errors import InputError
from mpips.keys import Keys
from mpips.training import (
    Candidates,
    Metrics,
    Model,
    Predicted,
    Run,
    Settings,
    Source,
    Stored,
    start_from_vectors,
)

log = logging.getLogger("mpips")

BLOCK_ROWS = 16384
_WATCHED_ROWS = 4 * BLOCK_ROWS
_SURPRISE = 0.25  # the share of the ids that should be known, and whose absence is warned of


class Factors(Model):
    """An item's score for a user rises with the dot product of its row and the user's query."""

    vector_tables = ("items", "users")
    first_factor: ClassVar[int] = 0
    """The column of a row at which its factors start."""
    reads: ClassVar[Pairs]
    """The format of a new run."""

    format: Pairs
    """That of this model, which finds its ids under their other spellings too."""
    trained_rows: float
    id_widths: list[int]
    """Those of a user and an item, in a model without ``exact_ids``."""

    # Training

    @classmethod
    def format_for(cls, settings: Settings, earlier: Stored | None) -> Pairs:
        if earlier is None:
            return cls.reads
        resumes = earlier.folder.resolve() == settings.out.resolve()
        by_identity = earlier.state["by_identity"] or not resumes
        return replace(cls.reads, exact_ids=earlier.state["exact_ids"], by_identity=by_identity)

    def keys_by_table(self) -> Iterator[tuple[Any, dict[str, Any]]]:
        for batch, tables in super().keys_by_table():
            yield batch, {name: batch.keys[name.startswith("item") :: 2] for name in tables}

    def open_inputs(self, run: Run) -> None:
        """Settle how the inputs are read, once the tables are declared. Collective."""
        old = run.earlier or run.initial
        state = old.state if old and old.name == "mf" else {}
        format = replace(run.data.format, exact_ids=state.get("exact_ids", True))
        self.format = replace(format, known=KnownIds(self.tables, SIDES))
        self.id_widths = state.get("id_widths", [0, 0])
        self._respells = state.get("respells", False)
        if old and not run.ps.restored:
            self._respells = self._has_other_padding(run, format)
        if self._respells:
            format = self._as_known_to(run, format)
        run.data.format = run.training.format = format
        run.valid.format = format if run.valid.subset else self.format
        run.test.format = self.format
        for source in filter(None, (run.test, run.valid)):
            next(source.read_as(format).read(), None)  # a wrong file should not cost an epoch

        line, self._unused_columns = format.report(run.data.paths)
        if run.ps.rank == 0:
            log.info("%s", line)

    def _as_known_to(self, run: Run, format: Pairs) -> Pairs:
        tables = run.initial.tables if run.initial else self.tables
        return replace(format, known=KnownIds(tables, SIDES))

    def _has_other_padding(self, run: Run, format: Pairs) -> bool:
        """Say whether new data writes the old model's ids with other leading zeros, and only so."""
        written = first_rows(run.data.read_as(format)).keys
        meant = first_rows(run.data.read_as(self._as_known_to(run, format))).keys
        if run.ps.continued and run.ps.rank == 0:
            self.warn_of_unknown(meant, run.data)
        run.ps.barrier()  # no worker writes while another looks
        return KnownIds.are_meant((written[side::2], meant[side::2]) for side in (0, 1))

    def start_from_vectors(self) -> None:
        """Carry out --init-vectors, on the rows that are stored. Collective."""
        tables = [self.tables[name] for name in self.vector_tables]
        path, keys_of = self.settings.init_vectors, replace(self.format, known=None).keys_of
        start_from_vectors(
            self.run.ps, path, tables, keys_of, self.first_factor, self.settings.skip_bad_lines
        )

    def summary(self) -> Metrics:
        sizes = {side: len(self.tables[side]) for side in SIDES}
        return sizes | {"unused_columns": self._unused_columns}

    def state_dict(self) -> dict[str, Any]:
        return {
            "exact_ids": self.format.exact_ids,
            "by_identity": self.format.by_identity,
            "id_widths": self.id_widths,
            "respells": self._respells,
        }

    # Answers

    def open(self, stored: Stored) -> None:
        self.stored, self.id_widths = stored, stored.state.get("id_widths", [0, 0])
        self.format = replace(self.reads, exact_ids=stored.state["exact_ids"])
        has_names = self.vectors("users").has_names
        self.format = replace(self.format, known=KnownIds(self.tables, SIDES, has_names))
        self.take_state(stored.state)

    def take_state(self, state: dict[str, Any]) -> None:
        """Take what the model needs from a ``state_dict()``, its ``trained_rows`` too."""
        raise NotImplementedError

    def vectors(self, table: str) -> SideVectors:
        return SideVectors(
            self.tables, SIDES.index(table), self.first_factor, self.format, self.id_widths
        )

    def read(self, source: Source, part: tuple[int, int] | None, **how: Any) -> Iterator[Batch]:
        """Yield the rows that a saved model is asked about, and warn if their ids are strange."""
        batches = source.read_as(replace(self.format, **how)).read(BLOCK_ROWS, part)
        watched = list(islice(batches, _WATCHED_ROWS // BLOCK_ROWS))
        if watched and not (part and part[0]):
            self.warn_of_unknown(np.concatenate([batch.keys for batch in watched]), source)
        return chain(watched, batches)

    def warn_of_unknown(self, keys: Keys, source: Source) -> None:
        """Warn if far more of a batch's ids are new than were in training."""
        for column, side in enumerate(SIDES):
            share = 1 - self.tables[side].contains(keys[column::2]).mean()
            expected = min(len(self.tables[side]) / max(self.trained_rows, 1), 1)
            if share >= expected + _SURPRISE * (1 - expected):
                log.warning(
                    "the %s is unknown in %.0f%% of the first rows of %s; check that the ids are "
                    "written as in the training data, and the columns in the same order",
                    *(side[:-1], 100 * share, source),
                )

    def predictions(self, source: Source, part: tuple[int, int] | None) -> Iterator[Predicted]:
        return (Predicted(self.predict(batch)) for batch in self.read(source, part, value=None))

    def rows_of(self, batch: Batch) -> list[Floats]:
        """Return the rows of a batch's users and of its items. An unknown one is all zeros."""
        return [self.tables[side].pull(batch.keys[n::2], default=0) for n, side in enumerate(SIDES)]

    def recommender(self, **request: Any) -> Any:
        return resolve_name("mpips._models.mf.recommend:Recommender")(self, **request)

    def item_counts(self, items: Keys) -> NDArray[Any]:
        """Return how often training met each of these."""
        raise NotImplementedError

    @cached_property
    def candidates(self) -> Candidates:
        """The items, which stay in memory for the next request unless they are too many."""
        return Candidates(self.tables["items"])

    def queries(self, users: Floats) -> Floats:
        """Return the query of each of some users' rows."""
        return users

    def scores(self, users: Floats, products: Floats) -> Floats:
        """Return what ``predict`` gives, from a row of dot products for each user."""
        return products

    def fold_in(self, history: PairMatrix, repeats: Floats) -> Floats:
        """Return the rows that training would give these users. The model must know all items.

        Each pair's value is the sum of so many ``repeats``.
        """
        raise NotImplementedError


def first_rows(source: Source) -> Batch:
    if (first := next(source.read(BLOCK_ROWS), None)) is None:
        raise InputError(f"there is nothing to train on in {source}")
    return first
