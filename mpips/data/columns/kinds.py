"""Deciding from a column's values what it holds. Its name plays no part."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.readers.cells import EMPTY, INVALID, MISSING, NO_VALUE, ROUNDED, TRIM
from mpips.data.columns import times
from mpips.data.columns.bags import terms_of
from mpips.data.columns.bins import RESOLUTIONS, find_day_levels, find_levels, find_scale
from mpips.data.columns.ids import Ids, Spelling
from mpips.data.columns.sample import SampledColumn
from mpips.data.columns.schema import BINNED, Feature
from mpips.data.columns.spelling import spelling_of_ids, spelling_of_numbers
from mpips.errors import InputError

# A few words among numbers are faults in a column of numbers, and do not make it one of words.
_NUMBER_SHARE = 0.9
_TEXT_SPELLING = Spelling(TRIM | MISSING)
_TEXTS_JUDGED = 4096
_FEWEST_VALUES_COMPARED = 16
_DAMPED = 0.25
_ROWS_IN_A_BIN = 16  # at least, of those that tell most


@dataclass(frozen=True)
class Task:
    """What the bins depend on, besides the numbers."""

    telling_rows: float  # all rows; with two classes, twice those of the rarer
    is_regression: bool

    @property
    def bins(self) -> int:
        return min(max(int(self.telling_rows / _ROWS_IN_A_BIN), RESOLUTIONS[0]), RESOLUTIONS[-1])

    @property
    def needs_values(self) -> bool:
        return self.is_regression or self.bins < RESOLUTIONS[-1]


def is_mostly_read(states: NDArray[np.uint8], share: float = _NUMBER_SHARE) -> bool:
    filled = np.count_nonzero(states != EMPTY)
    return bool(filled and np.count_nonzero(states == INVALID) <= (1 - share) * filled + 1e-9)


def binned_kind(column: SampledColumn) -> str | None:
    """Return whether a column holds numbers, times or durations, if it holds any of them."""
    for kind in filter(column.may_be, BINNED):
        states = column.read(kind)[1]
        if is_mostly_read(states):
            # Codes such as 1a2b3c may be all digits in a value that fills most rows.
            if (states == INVALID).any():
                states = states[np.unique(column.cells.hash(), return_index=True)[1]]
            return kind if is_mostly_read(states) else None
    return None


def binned_feature(
    name: str,
    kind: str,
    column: SampledColumn,
    task: Task,
    amounts_only: bool,
    earlier_span: tuple[float, ...],
) -> Feature:
    values = column.read(kind)[0]
    values = values[np.isfinite(values)]
    distinct, counts = np.unique(values, return_counts=True)
    feature = Feature(name, kind, date_order=column.date_order if kind == "time" else "?")
    is_unix = kind == "number" and not amounts_only and times.may_be_unix_times(distinct)
    if kind == "number" and not amounts_only and _may_be_ids(column, distinct):
        unknown = np.count_nonzero(counts == 1) / len(values) if len(values) else 1
        feature = replace(feature, spelling=spelling_of_numbers(column), unknown=round(unknown, 3))
    if len(values) and (is_unix or kind == "time"):
        if is_unix:
            values, distinct = times.unix_seconds(values), times.unix_seconds(distinct)
        ends = [float(values.min()), float(values.max()), *earlier_span]
        span = min(ends), max(ends)
        feature = replace(feature, span=span, cycles=times.cycles_of(values, span))
        levels = find_day_levels(values, task.bins)
    else:
        levels = find_levels(distinct, counts, task.bins)
    if feature.spelling and len(levels[0]) + 1 >= len(distinct):
        levels = levels[1:]  # the finest bins would only repeat the own keys
    has_scale = task.needs_values and len(distinct) > 2 and (not levels or levels[0])
    return replace(feature, levels=levels, scale=find_scale(distinct, counts) if has_scale else ())


def weighed(feature: Feature, column: SampledColumn, labels: NDArray[np.float64]) -> Feature:
    """Damp the bins of whole numbers that behave as ids, and the own keys of amounts.

    Rows with the same id have like labels, and those with the next id do not. Amounts show no such
    difference. A damped key is still learned, from more rows, so a mistake here costs little.
    """
    values = column.read("number")[0]
    known = np.isfinite(values + labels)
    _, groups, counts = np.unique(values[known], return_inverse=True, return_counts=True)
    if np.count_nonzero(recur := counts > 1) < _FEWEST_VALUES_COMPARED:
        return feature
    centred = labels[known] - labels[known].mean()
    sums, squares = np.bincount(groups, centred), np.bincount(groups, centred**2)
    pairs = (counts * (counts - 1))[recur]
    same, same_error = _mean((sums**2 - squares)[recur] / pairs, counts[recur] - 1)
    means = sums / counts
    near, near_error = _mean(means[1:] * means[:-1], np.minimum(counts[1:], counts[:-1]))
    if near > 3 * near_error and same - near < 2 * same_error:
        return replace(feature, key_values=(_DAMPED, 1.0))
    if near < 3 * near_error < same - same_error and same > 2 * same_error:
        return replace(feature, key_values=(1.0, _DAMPED), scale=())
    return feature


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
    if (distinct != np.rint(distinct)).any():
        return False
    return not has_rounded_numbers(column) or bool(np.median(np.abs(distinct)) >= 2**53)


def _mean(terms: NDArray[np.float64], rows: NDArray[np.int64]) -> tuple[float, float]:
    """Return a mean and its standard error. A term counts by its rows, up to a few."""
    weights = np.minimum(rows, 8) / np.minimum(rows, 8).sum()
    mean = (weights * terms).sum()
    return mean, np.sqrt(np.square(weights * (terms - mean)).sum())


def _has_fractions(column: SampledColumn) -> bool:
    stored = (piece.cells for piece in column.pieces if piece.is_list and piece.stored == "number")
    return any((cells.numbers("")[0] % 1 > 0).any() for cells in stored)


def _unknown_share(keys: NDArray[np.uint64]) -> float:
    """The share of keys that occur once estimates that of new ones (Good and Turing)."""
    singles = np.count_nonzero(np.unique(keys, return_counts=True)[1] == 1)
    return round(singles / len(keys), 3) if len(keys) else 0.0
