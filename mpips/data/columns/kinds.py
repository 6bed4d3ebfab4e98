"""Deciding from a column's values what it holds. Its name plays no part."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.readers.bins import Ranking, compare_neighbours, find_scale
from mpips._kernels.readers.cells import INVALID, MISSING, NO_VALUE, ROUNDED, TRIM
from mpips.data.columns import times
from mpips.data.columns.bags import terms_of
from mpips.data.columns.bins import RESOLUTIONS, find_day_levels, find_levels
from mpips.data.columns.ids import Spelling
from mpips.data.columns.labels import Labels
from mpips.data.columns.sample import SampledColumn
from mpips.data.columns.schema import BINNED, Feature
from mpips.data.columns.spelling import spelling_of_ids, spelling_of_numbers
from mpips.data.columns.values import is_mostly_read, numbers_of
from mpips.errors import InputError

# A few words among numbers are faults in a column of numbers, and do not make it one of words.
_NUMBER_SHARE = 0.9
_TEXT_SPELLING = Spelling(TRIM | MISSING)
_TEXTS_JUDGED = 4096
_FEWEST_VALUES_COMPARED = 16
_DAMPED = 0.25
_ROWS_IN_A_BIN = 64


class Task(NamedTuple):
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
        if is_mostly_read(states := column.read(kind)[1], _NUMBER_SHARE):
            return kind if is_mostly_values(column, states) else None
    return None


def is_mostly_values(column: SampledColumn, states: NDArray[np.uint8]) -> bool:
    """Codes such as 1a2b3c may be all digits in a value that fills most rows."""
    if INVALID not in states.tobytes():
        return True
    _, firsts = np.unique(column.cells().hash(), return_index=True)
    return is_mostly_read(states[firsts], _NUMBER_SHARE)


def binned_feature(
    feature: Feature, column: SampledColumn, task: Task, labels: Labels | None, amounts_only: bool
) -> Feature:
    """Complete a feature that has its name, its kind, and the span of any earlier data."""
    kind, ranking = feature.kind, column.ranked(feature.kind)
    distinct, counts = ranking.distinct, ranking.counts
    may_be_more = kind == "number" and not amounts_only
    found: dict[str, Any] = {"date_order": column.date_order()} if kind == "time" else {"span": ()}
    if len(distinct) and (kind == "time" or (may_be_more and times.may_be_unix_times(distinct))):
        distinct = times.unix_seconds(distinct) if kind == "number" else distinct
        ends = [float(distinct.min()), float(distinct.max()), *feature.span]
        span = min(ends), max(ends)
        found |= {"span": span, "cycles": times.cycles_of(distinct, span)}
        levels = find_day_levels(distinct.repeat(counts), task.bins)
    else:
        levels = find_levels(distinct, counts, task.bins)
    needs_value = task.is_regression or task.bins < RESOLUTIONS[-1]
    if needs_value and len(distinct) > 2 and levels[0]:
        found["scale"] = find_scale(distinct, counts)
    if may_be_more and _may_be_ids(column, ranking):
        found["spelling"] = spelling_of_numbers(column)
        found["unknown"] = _unknown_share(ranking)
        if len(levels[0]) + 1 >= len(distinct):
            levels = levels[1:]  # the finest bins would only repeat the own keys
        if labels and levels:
            found |= _emphasis(ranking, labels.targets)
    return feature._replace(levels=levels, **found)


def _emphasis(ranking: Ranking, labels: NDArray[np.float64]) -> dict[str, Any]:
    """Damp the bins of whole numbers that behave as ids, and the own keys of amounts.

    Rows with the same id have like labels, and those with the next id do not. Amounts show no such
    difference. A damped key is still learned, from more rows, so a mistake here costs little.
    """
    order = ranking.order[np.isfinite(labels)[ranking.order]]
    values, centred = ranking.values, labels[order]
    centred -= centred.sum() / max(len(order), 1)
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
        ranking, count, names = column.ids(spelling)
        feature = feature._replace(
            spelling=spelling,
            date_order=column.date_order() if spelling.clock == "time" else "?",
            blank=column.distinct_shapes() <= {NO_VALUE},
            constant=names.to_pylist()[0] if count == 1 and feature.kind == "category" else "",
            unknown=_unknown_share(ranking),
        )
        completed.append(feature)
    return completed


def text_feature(name: str, column: SampledColumn) -> Feature:
    keys = terms_of(column.cells().take(slice(_TEXTS_JUDGED)), "", None)[1]
    return Feature(name, "text", _TEXT_SPELLING, unknown=_unknown_share(Ranking(keys)))


def entries_of(feature: Feature, column: SampledColumn) -> int:
    """Return about how many codes' room a cell takes."""
    if feature.kind not in ("text", "list"):
        return len(feature.cycles) + bool(feature.spelling) + bool(feature.levels)
    if feature.kind == "list":
        return 1 + 3 * len(column.items(feature.separator)) // (2 * column.rows)
    # A word and its pair take three codes' room, for about six bytes of text.
    size = int((column.cells().ends - column.cells().starts).sum()) // column.rows
    return 1 + (1 << size.bit_length() >> 1)


def has_rounded_numbers(column: SampledColumn) -> bool:
    shapes = column.all_shapes or column.written_shapes()
    return any(it.has_rounded_floats for it in column.pieces) or ROUNDED in shapes


def _unknown_share(ranking: Ranking) -> float:
    """The share of values that occur once estimates that of new ones (Good and Turing)."""
    return round(ranking.singles / max(len(ranking.order), 1), 3)


def _may_be_ids(column: SampledColumn, ranking: Ranking) -> bool:
    """Long ids that a float has rounded count, so that they are refused and not silently binned."""
    if not ranking.are_whole:
        return False
    return not has_rounded_numbers(column) or bool(np.median(np.abs(ranking.distinct)) >= 2**53)


def _has_fractions(column: SampledColumn) -> bool:
    stored = (it.column for it in column.pieces if it.is_list and it.stored == "number")
    return any((numbers_of(items, "")[0] % 1 > 0).any() for items in stored)
