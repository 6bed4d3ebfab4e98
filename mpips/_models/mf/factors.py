"""What the models of ratings and of implicit feedback have in common."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, islice
from pkgutil import resolve_name
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._models.mf.matrix import Floats, PairMatrix
from mpips.data import Batch, KnownIds
from mpips.keys import Keys
from mpips.training import Candidates, Embeddings, Metrics, Predicted, Run, Source, Stored, Vectors

SIDES = ("users", "items")
BLOCK_ROWS = 16384
_WATCHED_BLOCKS = 4
_SURPRISE = 0.25  # the share of the ids that should be known, and whose absence is warned of


class Factors(Embeddings):
    """An item's score for a user rises with the dot product of their factors."""

    id_tables, vector_tables = SIDES, SIDES[::-1]
    saved_fields = ("exact_ids", "by_identity")

    trained_rows: float
    id_widths = (0, 0)
    """Those of a user and an item, in a model without ``exact_ids``."""

    def ids_in(self, batch: Batch) -> list[Keys]:
        return [batch.keys[::2], batch.keys[1::2]]

    def take_state(self, state: dict[str, Any]) -> None:
        """Take what the model needs from a ``state_dict()``, its ``trained_rows`` too."""
        raise NotImplementedError

    # Training

    def keys_by_table(self) -> Iterator[tuple[Any, dict[str, Any]]]:
        for batch, tables in super().keys_by_table():
            yield batch, {name: self.ids_in(batch)[name.startswith("item")] for name in tables}

    def open_inputs(self, run: Run, old: Stored | None) -> None:
        if old and old.name == "mf":
            self.id_widths = old.state["id_widths"]
            run.data.format = replace(run.data.format, exact_ids=old.state["exact_ids"])
        if run.ps.continued and run.ps.rank == 0:
            known = run.data.read_as(replace(run.data.format, known=KnownIds(self.tables, SIDES)))
            self._warn_of_unknown([known.head()], run.data)
        super().open_inputs(run, old)
        run.valid.format = run.data.format if run.valid.subset else self.format
        run.test.format = self.format
        for source in filter(None, (run.test, run.valid)):
            next(source.read_as(run.data.format).read(), None)  # so a wrong file costs no epoch
        line, self._unused_columns = self.format.report(run.data.paths)
        self.log.info("%s", line)

    def start_ids_from_vectors(self, source: Source) -> None:
        """Store the initial rows of the ids in ``source``, for --init-vectors. Collective."""
        ps = self.run.ps
        ps.barrier()
        for batch in source.read(BLOCK_ROWS, (ps.rank, ps.size)):
            for side, keys in zip(SIDES, self.ids_in(batch), strict=True):
                new = np.unique(keys[~self.tables[side].contains(keys)])
                self.tables[side].put(new, self.tables[side].pull(new))
        self.start_from_vectors(self.vector_tables)

    def summary(self) -> Metrics:
        sizes = {side: len(self.tables[side]) for side in SIDES}
        return sizes | {"unused_columns": self._unused_columns}

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"id_widths": list(self.id_widths)}

    # Answers

    def open(self, stored: Stored) -> None:
        super().open(stored)
        self.stored, self.id_widths = stored, stored.state["id_widths"]
        self.take_state(stored.state)

    def vectors(self, table: str) -> Vectors:
        return super().vectors(table) if self.format.exact_ids else _SharedNames(self, table)

    def read(self, source: Source, part: tuple[int, int] | None, **how: Any) -> Iterator[Batch]:
        """Yield the rows that a saved model is asked about, and warn if their ids are strange."""
        batches = source.read_as(replace(self.format, **how)).read(BLOCK_ROWS, part)
        if (watched := list(islice(batches, _WATCHED_BLOCKS))) and not (part and part[0]):
            self._warn_of_unknown(watched, source)
        return chain(watched, batches)

    def _warn_of_unknown(self, batches: list[Batch], source: Source) -> None:
        """Warn if far more of the ids are new than were in training."""
        for side, keys in zip(SIDES, self.ids_in(Batch.concatenate(batches)), strict=True):
            share = 1 - self.tables[side].contains(keys).mean()
            expected = min(len(self.tables[side]) / max(self.trained_rows, 1), 1)
            if share >= expected + _SURPRISE * (1 - expected):
                self.log.warning(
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

    def best_items(self, users: Floats, search: Callable[[Floats], Any]) -> tuple[Keys, Floats]:
        """Return what ``search`` finds for some users' rows, with the scores of ``predict``."""
        return search(users)

    def fold_in(self, history: PairMatrix, repeats: Floats) -> Floats:
        """Return the rows that training would give these users. The model must know all items.

        Each pair's value is the sum of so many ``repeats``.
        """
        raise NotImplementedError


class _SharedNames(Vectors):
    """Of a model without ``exact_ids``, where user 7 and item 007 have one key, and so one name."""

    def __init__(self, model: Factors, table: str) -> None:
        keys_of = partial(model.format.keys_of, side=(side := SIDES.index(table)))
        super().__init__(model.tables, table, model.first_factor, keys_of)
        self._other, self._width = model.tables[SIDES[1 - side]], model.id_widths[side]

    def names_of(self, keys: Keys) -> Any:
        """Each side gives such a name its usual width."""
        from pyarrow import compute

        names = super().names_of(keys)
        if not self.has_names:
            return names
        is_padded = compute.match_substring_regex(names, r"^0\d+$")
        is_shared = compute.and_(is_padded, self.as_arrow(self._other.contains(keys)))
        padded = compute.utf8_lpad(self.numerals(keys), self._width, "0")
        return compute.if_else(is_shared, padded, names)
