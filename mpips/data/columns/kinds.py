"""Deciding from a column's values what it holds. Its name plays no part."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.readers.bins import compare_neighbours, find_scale
from mpips._kernels.readers.cells import INVALID, MISSING, NO_VALUE, ROUNDED, TRIM
from mpips.data.columns import times
from mpips.data.columns.bags import terms_of
from mpips.data.columns.bins import RESOLUTIONS, find_day_levels, find_levels
from mpips.data.columns.ids import Ids, Spelling
from mpips.data.columns.labels import Labels
from mpips.data.columns.sample import SampledColumn
from mpips.data.columns.schema import BINNED, Feature
from mpips.data.columns.spelling import spelling_of_ids, spelling_of_numbers
from mpips.data.columns.values import is_mostly_read
from mpips.errors import InputError

# A few words among numbers are faults in a column of numbers, and do not make it one of words.
_NUMBER_SHARE = 0.9
_TEXT_SPELLING = Spelling(TRIM | MISSING)
_TEXTS_JUDGED = 4096
_FEWEST_VALUES_COMPARED = 16
_DAMPED = 0.25
_ROWS_IN_A_BIN = 64


@dataclass(frozen=True)
class Task:
    """What the bins depend on, besides the numbers."""

    telling_rows: float  # all rows, but at most twice those outside the commonest class
    columns: int
    is_regression: bool = False

    @property
    def bins(self) -> int:
        """Each bin needs some rows, and all the bins of a table must not far outnumber them."""
        most = self.telling_rows / max(_ROWS_IN_A_BIN, self.columns / 2)
        return min(max(int(most), RESOLUTIONS[0]), RESOLUTIONS[-1])


def binned_kind(column: SampledColumn) -> str | None:
    """Return whether a column holds numbers, times or durations, if it holds any of them."""
    for kind in filter(column.may_be, BINNED):
        states = column.read(kind)[1]
        if is_mostly_read(states, _NUMBER_SHARE):
            # Codes such as 1a2b3c may be all digits in a value that fills most rows.
            if INVALID in states.tobytes():
                states = states[np.unique(column.cells.hash(), return_index=True)[1]]
            return kind if is_mostly_read(states, _NUMBER_SHARE) else None
    return None


def binned_feature(
    feature: Feature, column: SampledColumn, task: Task, labels: Labels | None, amounts_only: bool
) -> Feature:
    """Complete a feature that has its name, its kind, and the span of any earlier data."""
    kind, values = feature.kind, column.read(feature.kind)[0]
    values = values[np.isfinite(values)]
    distinct, counts = np.unique(values, return_counts=True)
    may_be_more = kind == "number" and not amounts_only
    has_own_key = may_be_more and _may_be_ids(column, distinct)
    found: dict[str, Any] = {"date_order": column.date_order} if kind == "time" else {"span": ()}
    if len(values) and (kind == "time" or (may_be_more and times.may_be_unix_times(distinct))):
        if kind == "number":
            values, distinct = times.unix_seconds(values), times.unix_seconds(distinct)
        ends = [float(values.min()), float(values.max()), *feature.span]
        span = min(ends), max(ends)
        found |= {"span": span, "cycles": times.cycles_of(values, span)}
        levels = find_day_levels(values, task.bins)
    else:
        levels = find_levels(distinct, counts, task.bins)
    needs_value = task.is_regression or task.bins < RESOLUTIONS[-1]
    if needs_value and len(distinct) > 2 and levels[0]:
        found["scale"] = find_scale(distinct, counts)
    if has_own_key:
        found["spelling"] = spelling_of_numbers(column)
        found["unknown"] = round(np.count_nonzero(counts == 1) / max(len(values), 1), 3)
        if len(levels[0]) + 1 >= len(distinct):
            levels = levels[1:]  # the finest bins would only repeat the own keys
        if labels and levels:
            found |= _emphasis(column.read(kind)[0], labels.targets)
    return replace(feature, levels=levels, **found)


def _emphasis(values: NDArray[np.float64], labels: NDArray[np.float64]) -> dict[str, Any]:
    """Damp the bins of whole numbers that behave as ids, and the own keys of amounts.

    Rows with the same id have like labels, and those with the next id do not. Amounts show no such
    difference. A damped key is still learned, from more rows, so a mistake here costs little.
    """
    order = np.argsort(values)
    order = order[np.isfinite(values + labels)[order]]
    centred = labels[order] - labels[order].sum() / max(len(order), 1)
    (same, same_error, count), (near, near_error, _) = compare_neighbours(values[order], centred)
    if count < _FEWEST_VALUES_COMPARED:
        return {}
    if near > 3 * near_error and same - near < 2 * same_error:
        return {"key_values": (_DAMPED, 1.0)}
    if near < 3 * near_error < same - same_error and same > 2 * same_error:
        return {"key_values": (1.0, _DAMPED), "scale": ()}
    return {}


def id_features(features: Sequence[Feature], columns: Sequence[SampledColumn]) -> list[Feature]:
    """Complete the features of categories and lists that share their ids."""
    columns = [
        column.items(feature.separator) if feature.kind == "list" else column
        for feature, column in zip(features, columns, strict=True)
    ]
    spelling = spelling_of_ids(columns)
    completed = []
    for feature, column in zip(features, columns, strict=True):
        if feature.kind == "list" and _has_fractions(column):
            raise InputError(
                f"column {feature.name!r} has lists of numbers with decimals, which are no ids; "
                f"give each place a column of its own, or leave it out with --ignore {feature.name}"
            )
        feature = replace(
            feature,
            spelling=spelling,
            date_order=column.date_order if spelling.clock == "time" else "?",
            blank=bool((column.shapes == NO_VALUE).all()),
            unknown=_unknown_share(Ids(column.cells, spelling).keys),
        )
        completed.append(feature)
    return completed


def text_feature(name: str, column: SampledColumn) -> Feature:
    keys = terms_of(column.cells.take(slice(_TEXTS_JUDGED)), "", None)[1]
    return Feature(name, "text", _TEXT_SPELLING, unknown=_unknown_share(keys))


def has_rounded_numbers(column: SampledColumn) -> bool:
    return any(piece.rounded_floats for piece in column.pieces) or ROUNDED in column.shapes


def _may_be_ids(column: SampledColumn, distinct: NDArray[np.float64]) -> bool:
    """Long ids that a float has rounded count, so that they are refused and not silently binned."""
    if np.count_nonzero(distinct != np.rint(distinct)):
        return False
    return not has_rounded_numbers(column) or bool(np.median(np.abs(distinct)) >= 2**53)


def _has_fractions(column: SampledColumn) -> bool:
    stored = (piece.cells for piece in column.pieces if piece.is_list and piece.stored == "number")
    return any((cells.numbers("")[0] % 1 > 0).any() for cells in stored)


def _unknown_share(keys: NDArray[np.uint64]) -> float:
    """The share of keys that occur once estimates that of new ones (Good and Turing)."""
    singles = np.count_nonzero(np.unique(keys, return_counts=True)[1] == 1)
    return round(singles / len(keys), 3) if len(keys) else 0.0
