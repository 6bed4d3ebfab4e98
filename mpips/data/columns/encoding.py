"""Turning the cells of a table into labels, weights and keys, as a schema says.

Every key is the hash of its name. Saved models depend on those names.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.readers.bins import find_bins
from mpips._kernels.readers.cells import AMBIGUOUS, EMPTY, Cells
from mpips.data.columns import bags, legacy, times, values
from mpips.data.columns.encoded import Codebook, Codes, bins_of, cross_keys
from mpips.data.columns.hashing import NameKeys
from mpips.data.columns.ids import ROUNDED, Ids, Spelling
from mpips.data.columns.labels import UNSURE, Classes
from mpips.data.columns.schema import Feature
from mpips.data.columns.unicode import plain
from mpips.data.columns.values import shown, stored_kind, why_not
from mpips.data.tables.arrow import cells_from
from mpips.data.tables.records import Records

_LARGEST_FLOAT = float(np.finfo(np.float32).max)
_AS_TEXT = "read the column as text (in pandas, dtype=str)"


class Encoding:
    """The work on some records. It notes their bad rows, and the problem of the first."""

    def __init__(
        self,
        records: Records,
        book: Codebook,
        name_keys: NameKeys | None,
        date_order: Callable[[Records, str], str],
    ) -> None:
        self._records, self._book, self._name_keys = records, book, name_keys
        self._date_order = date_order
        self.bad, self.problem = np.zeros(len(records), np.bool_), ""
        self._first_bad = len(records)
        self._numbers: dict[str, NDArray[np.float64]] = {}

    def labels(self, name: str | None, classes: Classes | None) -> NDArray[Any]:
        if name is None:
            return np.zeros(len(self._records), np.float32)
        if classes is None:
            return self._finite_numbers(name, "label")
        column = self._records.columns[name]
        labels, missing = classes.numbers(column)

        def problem(row: int) -> str:
            if missing[row]:
                return f"the label in column {name!r} is missing"
            if labels[row] == UNSURE:
                return f"the label {shown(column, row)} may be one of several classes; {_AS_TEXT}"
            return f"the label {shown(column, row)} is none of those in training ({classes})"

        self._note(labels < 0, problem)
        return labels

    def weights(self, name: str | None) -> NDArray[Any] | None:
        if name is None or (column := self._records.columns.get(name)) is None:
            return None
        weights = self._finite_numbers(name, "weight")
        self._note(weights < 0, lambda row: f"the weight {shown(column, row)} is negative")
        return weights

    def binned(self, feature: Feature) -> list[Codes]:
        """Return a column's codes, in the order of the codebook."""
        numbers, first_bin = self._measures(feature), self._book.first_bin
        codes = [self.category(feature)] if feature.spelling else []
        if (first := first_bin.get((feature.name, "bin"))) is not None:
            codes.append((find_bins(numbers, self._edges(feature), first, feature.scale), None))
        for cycle in feature.cycles:
            first = first_bin[feature.name, cycle]
            codes.append((times.parts_of(cycle, numbers) + np.uint64(first), None))
        return codes

    def category(self, feature: Feature) -> Codes:
        ids = self._ids(feature, self._column(feature))
        ids.name(self._name_keys)
        return ids.codes, ids.indices

    def cross(self, features: list[Feature]) -> list[Codes]:
        """The first key takes whole numbers by their value, and any second one by their bin."""
        codes: list[Codes] = []
        for by_bins in range(cross_keys(features)):
            joined = None
            for feature in features:
                if feature.spelling and not (by_bins and feature.has_edges):
                    cells = self._ids(feature, self._column(feature)).cells
                else:
                    cells = self._middle_bins(feature)
                joined = cells if joined is None else cells.joined(b" & ", before=joined)
            ids = Ids(joined, Spelling(folds=0))
            ids.name(self._name_keys)
            codes.append((ids.codes, None))
        return codes

    def bag(self, feature: Feature) -> bags.Bag:
        column = self._column(feature)
        if feature.kind == "text":
            assert feature.spelling
            texts = values.cells_of(column).joined(b"", (feature.spelling.folds, 0, 0, ""))
            return bags.terms_of(texts, feature.prefix, self._name_keys)
        if feature.kind == "list":
            offsets, items = values.items_of(column, feature.separator)
            ids = self._ids(feature, items, offsets)
            ids.name(self._name_keys)
            return bags.items_as_bag(offsets, ids, feature.prefix, self._name_keys)
        entries = bags.matrix_entries(column)
        self._note(
            bags.rows_with(np.isinf(entries[2]), entries[0]),
            lambda row: "a value is not finite as a 32-bit float; mend it, or make it NaN",
        )
        return entries

    def numbers(self) -> NDArray[np.float64]:
        """Return the values of the columns that have been ``binned``, as a matrix."""
        columns = [self._numbers[feature.name] for feature in self._book.binned]
        return np.column_stack([np.empty((len(self._records), 0)), *columns])

    def _column(self, feature: Feature) -> Any:
        column = self._records.columns.get(feature.name)
        if column is None:
            return values.empty_cells(len(self._records))
        stored = stored_kind(column)
        if feature.kind != "matrix" and (not stored or stored == "list" != feature.kind):
            problem = f"column {feature.name!r} was a {feature.kind}, and is now {column.type}"
            raise self._records.error(0, problem)
        if feature.version == 1 and feature.spelling:
            return legacy.spelled(feature, column)
        return column

    def _ids(self, feature: Feature, column: Any, offsets: Any = None) -> Ids:
        """Spell a column, or the items that ``offsets`` divide among the rows."""
        spelling, name = feature.spelling, feature.name
        assert spelling
        given = column
        if spelling.clock:
            column = values.clock_cells(spelling.clock, column, feature.date_order)
        elif feature.span and stored_kind(column) == "time":
            column = values.empty_cells(len(column))  # of which unit the id was, it cannot say
        ids = Ids(column, spelling, feature.prefix, self._records.part.thousands, plain)

        def refuse(marked: NDArray[np.bool_], why: str) -> None:
            self._note(
                marked if offsets is None else bags.rows_with(marked, offsets),
                lambda row: f"{shown(given, int(marked.argmax()))} in column {name!r} {why}",
            )

        if spelling.folds and ids.any_rounded:
            advice = f"; if they are amounts, train with --numeric {name}"
            refuse(ids.rounded, ROUNDED + advice * (feature.kind == "number"))
        if spelling.needs_text and stored_kind(column) == "number":
            why = "is stored as a number, but in training its zeros told the ids apart"
            refuse(~ids.missing, f"{why}; {_AS_TEXT}")
        return ids

    def _measures(self, feature: Feature) -> NDArray[np.float64]:
        """Return the numbers to put in bins, and keep them as they were given."""
        name, kind, column = feature.name, feature.kind, self._column(feature)
        read = legacy.values_as if feature.version == 1 else values.values_as
        if feature.span and stored_kind(column) == "time":
            kind = "time"
        notation = feature.date_order if kind == "time" else self._records.part.thousands
        numbers, states = read(kind, column, notation)
        if states.max() > EMPTY:
            if kind == "time" and notation == "?" and AMBIGUOUS in states:
                numbers, states = read(kind, column, self._date_order(self._records, name))
            self._note(
                states > EMPTY,
                lambda row: (
                    f"{shown(column, row)} in column {name!r} {why_not(kind, states[row])} (if the "
                    f"column holds names or codes, train with --categorical {name})"
                ),
            )
        self._numbers[name] = numbers
        return times.unix_seconds(numbers) if feature.span and kind == "number" else numbers

    def _edges(self, feature: Feature) -> NDArray[np.float64]:
        """A 32-bit float that stands for an edge must fall on that edge."""
        edges = np.array(feature.levels[0] if feature.levels else (), np.float64)
        column = self._records.columns.get(feature.name)
        if isinstance(column, Cells | None) or column.type != "float32":
            return edges
        with np.errstate(over="ignore"):
            return edges.astype(np.float32).astype(np.float64)

    def _middle_bins(self, feature: Feature) -> Cells:
        """Pairs of the finest bins would each have few rows."""
        numbers = self._measures(feature)
        part = feature.cycles[0] if feature.cycles and not feature.has_edges else "bin"
        names = bins_of(feature, min(1, len(feature.levels) - 1))[part]
        cells = cells_from([*(name[0] for name in names[:-1]), feature.prefix])
        if part == "bin":
            return cells.take(find_bins(numbers, self._edges(feature)))
        return cells.take(times.parts_of(part, numbers))

    def _finite_numbers(self, name: str, role: str) -> NDArray[Any]:
        column = self._records.columns[name]
        numbers, states = values.numbers_of(column, self._records.part.thousands)

        def problem(row: int) -> str:
            cell = "" if states[row] == EMPTY else f" {shown(column, row)}"
            why = (
                why_not("number", states[row]) if states[row] else "is not finite as a 32-bit float"
            )
            return f"the {role}{cell} in column {name!r} {why}"

        self._note(~(np.abs(numbers) <= _LARGEST_FLOAT), problem)
        return numbers

    def _note(self, bad: NDArray[np.bool_], problem: Callable[[int], str]) -> None:
        if bad.any():
            self.bad |= bad
            if (row := int(bad.argmax())) < self._first_bad:
                self._first_bad, self.problem = row, problem(row)
