"""Saying how each column is read, and warning of those that are unlikely to be meant."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.readers.cells import NO_VALUE
from mpips.data.columns.ids import Ids
from mpips.data.columns.kinds import has_rounded_numbers
from mpips.data.columns.labels import Classes, Labels
from mpips.data.columns.sample import SampledColumn
from mpips.data.columns.schema import BINNED, Feature
from mpips.data.columns.unicode import plain

_FEWEST_ROWS_TO_JUDGE = 20
_MOST_VALUES_COMPARED = 256
_SPACES_IN_A_TEXT = 2
_MISSING_WORDS = {"na", "n/a", "nan", "null", "?"}


class Report:
    def __init__(self, declared: set[str]) -> None:
        """The user chose the kinds of the ``declared`` columns."""
        self.lines: list[str] = []
        self.warnings: list[str] = []
        self._declared, self._label = declared, ""

    def note(self, name: str, line: str) -> None:
        self.lines.append(f"column {name!r}: {line}")

    def warn(self, name: str, warning: str) -> None:
        self.warnings.append(f"column {name!r} {warning}")

    def describe_label(self, label: str, classes: Sequence[str] | None) -> None:
        self._label = label
        if classes is None:
            self.note(label, "the label, a number")
            return
        self.note(label, f"the label, {len(classes)} classes ({Classes(classes[:6])})")
        spellings: dict[str, str] = {}
        for name in classes:
            if name.casefold() in _MISSING_WORDS:
                self.warnings.append(
                    f"the label {name!r} counts as a class, not as a missing label"
                )
            if (other := spellings.setdefault(name.casefold(), name)) != name and len(name) > 1:
                self.warnings.append(f"the labels {other!r} and {name!r} count as two classes")

    def describe(self, feature: Feature, column: SampledColumn, labels: Labels | None) -> None:
        """``labels`` are those of the column's rows."""
        name = feature.name
        if feature.kind in BINNED:
            self._describe_binned(feature, column, labels)
        elif feature.kind == "category":
            self._describe_category(feature, column, labels)
        elif feature.kind == "list":
            self.note(name, f"a list of ids{_shared(feature)}")
        else:
            self.note(name, "text, as words and word pairs")

    def _describe_binned(
        self, feature: Feature, column: SampledColumn, labels: Labels | None
    ) -> None:
        name, values = feature.name, column.read(feature.kind)[0]
        filled = values[~np.isnan(values)]
        bins = ", ".join(str(len(edges) + 1) for edges in reversed(feature.levels))
        gives = [f"in {bins} bins"] * feature.has_edges + [f"by its {it}" for it in feature.cycles]
        gives += ["with a key for each value"] * bool(feature.spelling)
        if feature.key_values != (1, 1):
            gives.append("mainly as " + ("ids" if feature.key_values[0] == 1 else "amounts"))
        gives += ["standardised"] * bool(feature.scale)
        kind = "Unix time" if feature.span and feature.kind == "number" else feature.kind
        self.note(name, ", ".join([kind, *(gives or ["in one bin"])]) + _gaps(filled, values))
        may_be_ids = not (feature.spelling or name in self._declared)
        if may_be_ids and (filled == np.rint(filled)).all() and has_rounded_numbers(column):
            self.warn(
                name,
                "has long whole numbers that may have lost digits, so it counts as amounts; if "
                "they are ids, keep them as text or as integers",
            )
        if len(filled) < _FEWEST_ROWS_TO_JUDGE:
            return
        if labels and labels.follow_from(values):
            self._warn_of_leak(name)
        elif feature.spelling and not feature.span and _counts_rows(filled):
            self._warn_of_row_id(name)

    def _describe_category(
        self, feature: Feature, column: SampledColumn, labels: Labels | None
    ) -> None:
        assert feature.spelling
        name, ids = feature.name, Ids(column.cells, feature.spelling, rewrite=plain)
        firsts = np.sort(np.unique(ids.keys, return_index=True)[1])
        firsts, filled = firsts[~ids.missing[firsts]], ids.keys[column.shapes != NO_VALUE]
        values = f"{len(firsts):,} values in {len(ids.keys):,} sampled rows"
        self.note(name, f"categorical, {values}{_gaps(filled, ids.keys)}{_shared(feature)}")
        if alike := _spelled_two_ways(ids.cells_of(firsts[:_MOST_VALUES_COMPARED]).to_pylist()):
            self.warn(
                name,
                f"has both {alike[0]!r} and {alike[1]!r}, which count as two values; if they are "
                "one, spell them alike",
            )
        if len(filled) < _FEWEST_ROWS_TO_JUDGE:
            return
        if labels and labels.follow_from(ids.keys):
            self._warn_of_leak(name)
        elif name in self._declared:
            return
        elif 2 * len(firsts) > len(ids.keys) and _has_many_spaces(ids):
            self.warn(
                name,
                "looks like text, but each cell is read as one value; to learn from its words, "
                f"give --text {name}",
            )
        elif column.is_whole and len(firsts) == len(filled):
            self._warn_of_row_id(name)

    def _warn_of_leak(self, name: str) -> None:
        self.warn(
            name,
            f"looks like a copy of the label {self._label!r}; unless new data will have it too, "
            f"leave it out with --ignore {name}",
        )

    def _warn_of_row_id(self, name: str) -> None:
        self.warn(name, "looks like an id of the row: no value recurs, so its keys teach nothing")


def _gaps(filled: NDArray[Any], values: NDArray[Any]) -> str:
    return f", {1 - len(filled) / len(values):.1%} empty" * (len(filled) < len(values))


def _shared(feature: Feature) -> str:
    return f", the same ids as {feature.key_name!r}" * (feature.key_name not in ("", feature.name))


def _counts_rows(values: NDArray[np.float64]) -> bool:
    """Say whether numbers are all different, and nearly all next to another."""
    steps = np.diff(np.sort(values))
    return bool(steps.all() and np.count_nonzero(steps == 1) >= 0.9 * len(steps))


def _has_many_spaces(ids: Ids) -> bool:
    return int((ids.cells.text == ord(" ")).sum()) >= _SPACES_IN_A_TEXT * len(ids.keys)


def _spelled_two_ways(values: list[str]) -> tuple[str, str] | None:
    """Return two values that differ only in letter case or a final full stop."""
    seen: dict[str, str] = {}
    for value in values:
        if (other := seen.setdefault(value.casefold().removesuffix("."), value)) != value:
            return other, value
    return None
