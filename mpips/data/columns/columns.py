"""``Columns``: the user's options for a table of features, and the schema that was fitted."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mpips.data.columns import legacy
from mpips.data.columns.drift import DriftWatch
from mpips.data.columns.options import Options, as_named_in, named_columns
from mpips.data.columns.refitting import Fit, digest
from mpips.data.columns.schema import BINNED, VERSION, Schema, schema_from
from mpips.data.tables.dialect import Hints
from mpips.data.tables.names import places_in
from mpips.data.tables.table import Table
from mpips.errors import InputError

if TYPE_CHECKING:
    from mpips.data.columns.fitting import Fitting


@dataclass(frozen=True)
class Columns(Options):
    """The ``format`` of a table with named columns: delimited text, Parquet, or one in memory.

    Every column but the ``label``, the ``weight`` and those to ``ignore`` gives keys, as its values
    suggest. ``categorical`` says that a column holds ids, ``numeric`` amounts, ``text`` words, and
    ``list="tags:;"`` lists of ids. ``cross="a:b"`` adds a key for each pair of values, and
    ``same_ids="a:b"`` gives two columns the same keys. Each takes names, in a list or divided by
    commas. A batch also holds the cells of the columns to ``keep``, and with ``raw_numbers`` the
    values of the ``number_columns``.

    The first data that it reads decides the bins and classes, which then hold for all other data.
    """

    _fit: Fit | None = field(default=None, repr=False, kw_only=True)
    _predicting: bool = field(default=False, repr=False, kw_only=True)

    @property
    def fitted(self) -> bool:
        """Whether the kinds of the columns have been decided."""
        return self._fit is not None

    @property
    def classes(self) -> tuple[str, ...] | None:
        """The labels as written, unless they are plain numbers. A batch's are places in it."""
        return self._decided.classes

    @property
    def rows(self) -> int:
        """The count of rows in the data that it was fitted to."""
        return self._decided.rows

    @property
    def number_columns(self) -> tuple[str, ...]:
        """The columns of ``batch.numbers``. Times and durations are in seconds."""
        return tuple(it.name for it in self._decided.features if it.used and it.kind in BINNED)

    @property
    def scales(self) -> dict[str, tuple[float, ...]]:
        """The mean, deviation and limits of each column whose number is the value of a key.

        That key is the hash of the column's name, and its value is
        ``(clip(number, low, high) - mean) / deviation``, or 0 for an empty cell.
        """
        return {it.name: it.scale for it in self._decided.features if it.used and it.scale}

    @property
    def unused(self) -> tuple[str, ...]:
        """The columns of the training data that give no key, label or weight, or are empty."""
        blank = (it.name for it in self._decided.features if it.blank)
        return (*self._decided.unused, *blank)

    def fit(
        self, data: Any, ps: Any = None, skip_bad_lines: bool = False, labels: str | None = None
    ) -> Columns:
        """Return a copy that has decided, from ``data``, how each column is read.

        Read all other data with that copy, so that equal cells give equal keys. Columns that are
        fitted already stay as they are. ``labels`` may say that those are "classes" or "numbers".
        Given ``ps`` it is collective, and workers share the work.
        """
        if self.fitted:
            return self
        from mpips.data.columns.legacy_fitting import OldFitting

        columns, fitting = self._fitting(data, ps, skip_bad_lines)
        fit = Fit(fitting.schema(labels))
        fit.offer(OldFitting(columns, fit.schema, fitting.spread))
        return replace(columns, _fit=fit)

    def grow(
        self, data: Any, ps: Any = None, skip_bad_lines: bool = False, labels: str | None = None
    ) -> Columns:
        """As ``fit``, for more training data: keys keep their meaning, and new columns are added.

        A column that was empty or constant so far is judged anew.
        """
        columns, fitting = self._fitting(data, ps, skip_bad_lines)
        return replace(columns, _fit=Fit(fitting.schema(labels)))

    def report(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Return lines that say how each column is read, and warnings about some."""
        return self._decided.lines, self._decided.warnings

    def watch(self, known: Callable[[NDArray[np.uint64]], NDArray[np.bool_]]) -> DriftWatch:
        """Return a count of unknown values, given a function that marks the keys of a model."""
        return DriftWatch(self._decided, known)

    def for_prediction(self, keep: Sequence[str] = ()) -> Columns:
        """Return a copy for data that needs no label or weight. Its labels are all 0."""
        return replace(self, keep=keep, _predicting=True)

    def to_json(self) -> dict[str, Any]:
        """Return plain values, which ``ps.state`` can keep and ``from_json`` takes."""
        options = {option.name: getattr(self, option.name) for option in fields(Options)}
        schema = self._fit and self._fit.schema.text
        saved = {"version": VERSION, **options, "fit": schema, "predicting": self._predicting}
        return json.loads(json.dumps(saved))

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Columns:
        options = dict(saved)
        version, fit, predicting = map(options.pop, ("version", "fit", "predicting"))
        if version > VERSION:
            raise InputError("these columns were saved by a later release; upgrade mpips")
        if fit and version == 1:
            fit = legacy.upgraded(fit, options["ignore"])
        return cls(_fit=fit and Fit(schema_from(fit)), _predicting=predicting, **options)

    @property
    def _decided(self) -> Schema:
        if self._fit is None:
            raise ValueError("these Columns are not fitted; use the result of fit(data)")
        return self._fit.schema

    def _fitting(self, data: Any, ps: Any, skip_bad_lines: bool) -> tuple[Columns, Fitting]:
        from mpips.data.columns.fitting import Fitting
        from mpips.data.columns.sample import Sampler

        table = Table(data, self._hints())
        sampler = Sampler(table, ps, skip_bad_lines)
        if not (table.names and sampler.rows):
            raise InputError(f"there is nothing to train on in {table}")
        names = known = table.names
        if self._fit:
            names, known = self._names_so_far(table)
        columns = replace(self, label=self.label or getattr(table.data, "label", None))
        columns = as_named_in(known, table.first_part, columns)
        return columns, Fitting(columns, sampler, names, self._fit.schema if self._fit else None)

    def _names_so_far(self, table: Table) -> tuple[list[str], list[str]]:
        """Return the columns of the schema and of ``table``, and then also any others named."""
        features = self._decided.features
        required = [it.name for it in features if not it.optional] + [self.label or ""]
        places_in(table.first_part, filter(None, required))
        named = [*filter(None, [self.label, self.weight]), *self.ignore]
        places = places_in(table, (), [*named, *(feature.name for feature in features)])
        spelled = {place: name for name, place in places.items()}
        present = [spelled.get(place, name) for place, name in enumerate(table.names)]
        names = list(dict.fromkeys([*present, *(feature.name for feature in features)]))
        return names, list(dict.fromkeys(names + named))

    def _digest(self) -> str:
        return digest(self, self._decided)

    def _hints(self) -> Hints:
        named = named_columns(self)
        if self._fit and (self._predicting or not self.label):
            named = {*",".join(self.keep).split(","), *(it.name for it in self._decided.features)}
        return Hints(frozenset(named), self.label)
