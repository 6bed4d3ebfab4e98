"""Saying how each column is read, and warning of those that are unlikely to be meant."""

from collections.abc import Iterator, Sequence

import numpy as np

from mpips._kernels.readers.bins import Ranking
from mpips._kernels.readers.cells import NO_VALUE, Cells
from mpips.data.columns.ids import Spelling
from mpips.data.columns.kinds import has_rounded_numbers
from mpips.data.columns.labels import Classes, Labels
from mpips.data.columns.sample import SampledColumn
from mpips.data.columns.schema import BINNED, Feature

_FEWEST_ROWS_TO_JUDGE = 20
_SPACES_IN_A_TEXT = 2
_MISSING_WORDS = {"na", "n/a", "nan", "null", "?"}
_ROW_ID = "looks like an id of the row: no value recurs, so its keys teach nothing"


def describe_label(classes: Sequence[str] | None) -> str:
    if classes is None:
        return "the label, a number"
    return f"the label, {len(classes)} classes ({Classes(classes[:6])})"


def doubt_classes(classes: Sequence[str]) -> Iterator[str]:
    spellings: dict[str, str] = {}
    for name in classes:
        if name.casefold() in _MISSING_WORDS:
            yield f"the label {name!r} counts as a class, not as a missing label"
        if (other := spellings.setdefault(name.casefold(), name)) != name and len(name) > 1:
            yield f"the labels {other!r} and {name!r} count as two classes"


def describe(feature: Feature, column: SampledColumn) -> str:
    shared = f", the same ids as {feature.key_name!r}" * (feature.prefix != f"{feature.name}=")
    if feature.kind == "list":
        return f"a list of ids{shared}"
    if feature.kind == "text":
        return "text, as words and word pairs"
    empty = 1 - _filled(feature, column) / len(column)
    gaps = f", {empty:.1%} empty" if empty else ""
    if feature.kind == "category":
        values = column.ids(feature.spelling)[1]
        return f"categorical, {values:,} values in {len(column):,} sampled rows{gaps}{shared}"
    bins = ", ".join(str(len(edges) + 1) for edges in reversed(feature.levels))
    gives = [f"in {bins} bins"] * feature.has_edges + [f"by its {it}" for it in feature.cycles]
    gives += ["with a key for each value"] * bool(feature.spelling)
    if feature.key_values != (1, 1):
        gives.append("mainly as " + ("ids" if feature.key_values[0] == 1 else "amounts"))
    gives += ["standardised"] * bool(feature.scale)
    kind = "Unix time" if feature.span and feature.kind == "number" else feature.kind
    return ", ".join([kind, *(gives or ["in one bin"])]) + gaps


def doubt(
    feature: Feature, column: SampledColumn, labels: Labels | None, is_declared: bool
) -> Iterator[str]:
    """Yield warnings about a column. ``labels`` are those of its rows."""
    name, is_binned = feature.name, feature.kind in BINNED
    if is_binned:
        ranking = column.ranked(feature.kind)
        may_be_ids = not (feature.spelling or is_declared) and ranking.are_whole
        if may_be_ids and has_rounded_numbers(column):
            yield (
                "has long whole numbers that may have lost digits, so it counts as amounts; if "
                "they are ids, keep them as text or as integers"
            )
    elif feature.kind == "category":
        ranking, count, names = column.ids(feature.spelling)
        if alike := _spelled_two_ways(names):
            yield f"has both {alike}, which count as two values; if they are one, spell them alike"
    else:
        return
    if (filled := _filled(feature, column)) < _FEWEST_ROWS_TO_JUDGE:
        return
    if labels and labels.follow_from(ranking):
        yield (
            f"looks like a copy of the label {labels.name!r}; unless new data will have it too, "
            f"leave it out with --ignore {name}"
        )
    elif is_binned:
        if feature.spelling and not feature.span and _counts_rows(ranking):
            yield _ROW_ID
    elif not is_declared:
        is_varied = 2 * count > len(column)
        if is_varied and _spaces_in(column) >= _SPACES_IN_A_TEXT * len(column):
            yield (
                "looks like text, but each cell is read as one value; to learn from its words, "
                f"give --text {name}"
            )
        elif column.is_whole and count == filled:
            yield _ROW_ID


def _filled(feature: Feature, column: SampledColumn) -> int:
    if feature.kind in BINNED:
        return len(column) - int(np.count_nonzero(column.read(feature.kind)[1]))
    has_gaps = NO_VALUE in column.distinct_shapes()
    return int(np.count_nonzero(column.shapes() != NO_VALUE)) if has_gaps else len(column)


def _spaces_in(column: SampledColumn) -> int:
    return column.cells().joined(b"", Spelling().rules()).text.tobytes().count(b" ")


def _counts_rows(ranking: Ranking) -> bool:
    """Say whether numbers are all different, and nearly all next to another."""
    steps = len(ranking.order) - 1
    are_different = len(ranking.distinct) > steps
    return are_different and int(np.count_nonzero(np.diff(ranking.distinct) == 1)) >= 0.9 * steps


def _spelled_two_ways(values: Cells) -> str | None:
    """Name two values that differ only in letter case or a final full stop."""
    text = values.text.tobytes().decode(errors="replace")
    if text == text.casefold() and "." not in text:
        return None
    seen: dict[str, str] = {}
    for value in values.to_pylist():
        if (other := seen.setdefault(value.casefold().removesuffix("."), value)) != value:
            return f"{other!r} and {value!r}"
    return None
