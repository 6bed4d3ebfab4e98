"""Turning the cells of a table into labels, weights and keys, as a schema says.

Every key is the hash of its name. Saved models depend on those names. One kernel codes all the
columns. It takes plain text as it is; this module prepares the rest, and says what is wrong.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.readers.cells import AMBIGUOUS, EMPTY, LOST, UNREAD, WIDE, Cells
from mpips._kernels.readers.coder import Coded
from mpips.data.columns import bags, legacy, values
from mpips.data.columns.encoded import Codebook, bins_of, cross_keys
from mpips.data.columns.hashing import NameKeys
from mpips.data.columns.ids import ROUNDED, Ids, Spelling
from mpips.data.columns.labels import UNSURE, Classes
from mpips.data.columns.schema import BINNED, Feature
from mpips.data.columns.typed import coded_cells
from mpips.data.columns.unicode import plain, rewritten
from mpips.data.columns.values import shown, stored_kind, why_not
from mpips.data.tables.arrow import cells_from, pa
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

    def features(
        self, codes: NDArray[np.uint64], marks: NDArray[np.uint8], raw_numbers: bool
    ) -> tuple[list[bags.Bag], NDArray[np.float64] | None]:
        """Fill ``codes``, and return the bags and any raw numbers.

        ``marks`` gathers what the kernel finds in each column, which is then prepared for it.
        """
        book, thousands = self._book, self._records.part.thousands
        numbers = np.empty((len(codes), len(book.coded))) if raw_numbers else None
        while True:
            columns = list(map(self._prepared, book.coded, marks.tolist()))
            coded = Coded(book.coder, columns, thousands, codes, numbers)
            if not (new := coded.marks & (WIDE | LOST | UNREAD) & ~marks).any():
                break
            marks |= new
        if self._name_keys and len(coded.keys):
            self._name_keys(coded.names, keys=coded.keys)
        crosses = [(it, by_bins) for it in book.crosses for by_bins in range(cross_keys(it))]
        for place, (cross, by_bins) in enumerate(crosses, book.coder.width):
            joined = None
            for feature in cross:
                if feature.spelling and not (by_bins and feature.has_edges):
                    cells = coded.row_names(book.places[feature.name])
                else:
                    part, names = middle_bins(feature)
                    code, first = book.bins[feature.name, part]
                    cells = cells_from(names).take(codes[:, code].astype(np.uint32) - first)
                joined = cells if joined is None else cells.joined(b" & ", before=joined)
            ids = Ids(joined, Spelling(folds=0))
            ids.name(self._name_keys)
            codes[:, place] = ids.codes
        return [*map(self._bag, book.bags)], None if numbers is None else numbers[:, book.numbers]

    def _bag(self, feature: Feature) -> bags.Bag:
        column = self._column(feature)
        if feature.kind == "text":
            assert feature.spelling
            texts = values.cells_of(column).joined(b"", feature.spelling.rules())
            return bags.terms_of(texts, feature.prefix, self._name_keys)
        if feature.kind == "list":
            offsets, items = values.items_of(column, feature.separator)
            ids = self._checked_ids(feature, items, offsets)
            ids.name(self._name_keys)
            return bags.items_as_bag(offsets, ids, feature.prefix, self._name_keys)
        entries = bags.matrix_entries(column)
        self._note(
            bags.rows_with(np.isinf(entries[2]), entries[0]),
            lambda row: "a value is not finite as a 32-bit float; mend it, or make it NaN",
        )
        return entries

    def _prepared(self, feature: Feature, marks: int) -> Any:
        """Return a column in the form that ``Coded`` takes."""
        column, spelling = self._column(feature), feature.spelling
        is_plain = not (marks or feature.version == 1 or (spelling and spelling.clock))
        if is_plain and isinstance(column, Cells):
            return column
        stored = stored_kind(column)
        numbers = self._numbers(feature, column) if feature.kind in BINNED else None
        is_float32 = stored == "number" and pa.types.is_float32(column.type)
        if not spelling:
            return None, None, numbers, is_float32
        # Short whole numbers need no text to give their own keys, and the kernel checks those.
        is_short = numbers is not None and not np.fmax.reduce(np.abs(numbers)) >= 2**53
        if marks & LOST or (stored == "number" and (spelling.needs_text or not is_short)):
            self._checked_ids(feature, column)
        if stored == "number" and is_short:
            return None, None, numbers, is_float32
        if stored == "time" and numbers is not None:  # it cannot say what unit its own key had
            column = values.empty_cells(len(column))
        cells, indices = coded_cells(_in_one_notation(feature, column))
        is_wide = marks & WIDE and spelling.folds
        return rewritten(cells, plain) if is_wide else cells, indices, numbers, is_float32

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

    def _checked_ids(self, feature: Feature, column: Any, offsets: Any = None) -> Ids:
        """Spell a column, or the items that ``offsets`` divide among the rows."""
        spelling, name, thousands = feature.spelling, feature.name, self._records.part.thousands
        assert spelling
        ids = Ids(_in_one_notation(feature, column), spelling, feature.prefix, thousands, plain)

        def refuse(marked: NDArray[np.bool_], why: str) -> None:
            self._note(
                marked if offsets is None else bags.rows_with(marked, offsets),
                lambda row: f"{shown(column, int(marked.argmax()))} in column {name!r} {why}",
            )

        advice = f"; if they are amounts, train with --numeric {name}"
        refuse(ids.rounded, ROUNDED + advice * (feature.kind == "number"))
        if spelling.needs_text and stored_kind(column) == "number":
            why = "is stored as a number, but in training its zeros told the ids apart"
            refuse(~ids.missing, f"{why}; {_AS_TEXT}")
        return ids

    def _numbers(self, feature: Feature, column: Any) -> NDArray[np.float64]:
        name, kind = feature.name, feature.kind
        column = values.without_word(column, feature.constant)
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
        return numbers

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


def middle_bins(feature: Feature) -> tuple[str, list[str]]:
    """Return which of a column's codes a cross goes by, and its name for each of those bins.

    Pairs of the finest bins would each have few rows.
    """
    part = feature.cycles[0] if feature.cycles and not feature.has_edges else "bin"
    names = bins_of(feature, min(1, len(feature.levels) - 1))[part]
    return part, [*(name[0] for name in names[:-1]), feature.prefix]


def _in_one_notation(feature: Feature, column: Any) -> Any:
    clock = feature.spelling and feature.spelling.clock
    return values.clock_cells(clock, column, feature.date_order) if clock else column
