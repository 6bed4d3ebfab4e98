"""The schema that 0.2.0 fitted to a sample, to the last digit; see ``refitting``."""

import re
from collections.abc import Callable
from decimal import ROUND_FLOOR, Decimal
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.readers.bins import ABOVE_ZERO
from mpips._kernels.readers.cells import AMBIGUOUS, GOOD, INVALID, TRUTH_WORD
from mpips.data.columns import legacy
from mpips.data.columns.bins import Levels
from mpips.data.columns.encoded import bins_of
from mpips.data.columns.hashing import hash_strings
from mpips.data.columns.ids import Ids
from mpips.data.columns.kinds import entries_of, is_mostly_values
from mpips.data.columns.options import Options
from mpips.data.columns.sample import SampledColumn
from mpips.data.columns.schema import Feature, Schema, schema_from
from mpips.data.columns.unicode import plain
from mpips.data.columns.values import Read, is_mostly_read

_CODE_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|code|zip|zipcode|postcode|sku)|(user|item|movie|product|customer)(id)?)"
    r"|.*[a-z](Id|ID|Code)"
)


class OldFitting:
    """What 0.2.0 made of the sampled ``columns`` from which the ``new`` schema was fitted."""

    def __init__(self, options: Options, new: Schema, columns: dict[str, SampledColumn]) -> None:
        self.options, self.new, self._columns = options, new, columns
        for column in columns.values():
            column.forget()

    @cached_property
    def old(self) -> Schema:
        return _fit_as_before(self.options, self.new, self._columns)

    def has_made(self, holds: Callable[[NDArray[np.uint64]], NDArray[np.bool_]]) -> bool:
        """Say whether a checkpoint holds the old keys, and no new one, of most changed columns.

        Another table may well share one column, such as a flag.
        """
        held = [holds(old).mean() > 0.5 and not holds(new).any() for old, new in self._changes]
        return 2 * sum(held) > len(held)

    @cached_property
    def _changes(self) -> list[tuple[NDArray[np.uint64], NDArray[np.uint64]]]:
        """For each column whose keys have changed, the old ones, and those that are only new."""
        is_later = self.options.numeric or self.options.same_ids or self.options.raw_numbers
        if is_later or any(feature.kind in ("list", "matrix") for feature in self.new.features):
            return []
        pairs = zip(self.old.features, self.new.features, strict=True)
        keys = (map(self._keys_of, pair) for pair in pairs if pair[0].kind != "text")
        return [(old, np.setdiff1d(new, old)) for old, new in keys if np.setxor1d(old, new).size]

    def _keys_of(self, feature: Feature) -> NDArray[np.uint64]:
        """Return the keys of a column's bins and scale, and the own key of each sampled row."""
        names = {name for part in bins_of(feature).values() for held in part for name in held}
        keys = hash_strings([*names, *[feature.name] * bool(feature.scale)])
        if not feature.spelling:
            return keys
        cells = self._columns[feature.name].cells()
        cells = legacy.spelled(feature, cells) if feature.version == 1 else cells
        return np.append(keys, Ids(cells, feature.spelling, feature.prefix, rewrite=plain).keys)


def _fit_as_before(options: Options, new: Schema, columns: dict[str, SampledColumn]) -> Schema:
    classes, is_regression = None, False
    if options.label:
        values, states = _numbers(columns[options.label])
        if not is_mostly_read(states, 0.8):
            classes = sorted({re.sub(r"^(-?\d+)\.00?$", r"\1", it) for it in new.classes or ()})
        is_regression = classes is None and len(np.unique(values[states == GOOD])) > 2
    features, lines, entries = [], [], len(new.crosses)
    for it in new.features:
        kind = it.kind if it.kind in ("text", "matrix") else "category"
        found = {"name": it.name, "kind": kind, "width": it.width, "used": it.used}
        if kind == "category" and it.name not in options.categorical:
            found |= _binned(it.name, columns[it.name], is_regression)
        features.append(found)
        kind_of = "categorical, 0 values" if it.blank else found["kind"]
        lines.append(f"column {it.name!r}: {kind_of}, as in mpips 0.2.0")
        entries += new.entries if kind == "matrix" else 1
        entries += entries_of(it, columns[it.name]) - 1 if kind == "text" else 0
    fit = {"features": features, "crosses": new.crosses, "classes": classes, "rows": new.rows}
    fit |= {"entries": entries, "is_sorted": new.is_sorted, "lines": lines, "warnings": []}
    return schema_from(legacy.upgraded(fit, list(new.unused)))


def _numbers(column: SampledColumn) -> Read:
    reads = [legacy.values_as("number", it.column, it.thousands) for it in column.pieces]
    values, states = map(np.concatenate, zip(*reads, strict=True))
    return values, np.where(column.shapes() == TRUTH_WORD, np.uint8(INVALID), states)


def _binned(name: str, column: SampledColumn, is_regression: bool) -> dict[str, Any]:
    kind, order, (values, states) = "number", "?", _numbers(column)
    if not is_mostly_read(states, 0.9):
        kind, order, (values, states) = "date", column.date_order(), column.read("time")
        values = np.floor(values)
    values = values[np.isfinite(values)]
    is_code = kind == "number" and _CODE_NAME.fullmatch(name) and AMBIGUOUS not in states
    is_read = is_mostly_read(states, 0.9) and is_mostly_values(column, states)
    if not is_read or (is_code and (values == np.rint(values)).all()):
        return {}
    scale = _scale(values) if is_regression else ()
    return {"kind": kind, "levels": _levels(values), "scale": scale, "date_order": order}


def _scale(values: NDArray[np.float64]) -> tuple[float, ...]:
    if not len(values):
        return 0.0, 1.0, 0.0, 0.0
    low, high = np.quantile(values, [0.001, 0.999], method="nearest").clip(-1e100, 1e100)
    low, high = low - (high - low), high + (high - low)
    clipped = values.clip(low, high)
    return float(clipped.mean()), float(clipped.std()) or 1.0, float(low), float(high)


def _levels(sample: NDArray[np.float64]) -> Levels:
    values, counts = np.unique(sample, return_counts=True)
    if len(values) < 2:
        return ((),)
    weights = counts.astype(np.float64)
    for _ in range(20):
        weights = np.minimum(counts, weights.sum() / min(64, len(values)))
    shares = (np.cumsum(weights) - weights / 2) / weights.sum()
    finest, apart = min(max(len(sample) // 4, 4), 64), counts >= len(sample) / 4
    levels = []
    cuts: Any = False
    for bins in sorted({min(bins, finest) for bins in (4, 16, 64)}):
        apart |= ((counts > weights) | (len(values) <= bins)) & (bins == finest)
        cuts = cuts | apart[:-1] | apart[1:] | (np.diff(np.floor(shares * bins)) != 0)
        levels.append(tuple(map(_edge, values[:-1][cuts].tolist(), values[1:][cuts].tolist())))
    return tuple(dict.fromkeys(levels[::-1]))


def _edge(below: float, above: float) -> float:
    if below <= 0 <= above:
        return min(ABOVE_ZERO, above) if below == 0 else 0.0
    exact = Decimal(repr(above))
    first = max(exact.adjusted(), Decimal(repr(below)).adjusted())
    units = (Decimal(1).scaleb(first - digits) for digits in range(17))
    edges = (float(exact.quantize(unit, ROUND_FLOOR)) for unit in units)
    return next((edge for edge in edges if below < edge <= above), above)
