"""The small tables that an export adds to a model's own, so that it gives the same predictions."""

import math
from collections.abc import Callable
from itertools import zip_longest
from typing import Any

import numpy as np

from mpips._checkpoint.export import SmallTable
from mpips.data import Columns, hash_strings
from mpips.data.columns.encoded import bins_of
from mpips.data.columns.encoding import middle_bins
from mpips.data.columns.schema import Feature, Schema
from mpips.keys import Keys
from mpips.training import Supervised

Rows = dict[str, Any]
"""The numbers of each row, by its name."""
Named = tuple[SmallTable, Callable[[Keys], Any]]

_KINDS = ("category", "number", "time", "duration", "list", "text")


def added_tables(model: Any, record: Any) -> dict[str, Named]:
    """Return those that apply to a trained ``model``, each with a way to name its keys."""
    tables: dict[str, Rows] = {}
    if isinstance(model, Supervised):
        tables["loss"] = {model.loss.name: [model.loss.outputs]}
    if record.columns and record.format == "table":
        columns = Columns.from_json(record.columns)
        tables |= {"scales": columns.scales, **_of_columns(columns._decided)}
    tables |= getattr(model, "legends", dict)()
    found = {name: _named(name, it, hash_strings(list(it))) for name, it in tables.items() if it}
    if classes := model.classes:
        rows = {str(it): [place if isinstance(it, str) else it] for place, it in enumerate(classes)}
        found["classes"] = _named("classes", rows, np.arange(len(classes), dtype=np.uint64))
    return {name: table for name, table in found.items() if name not in model.tables}


def _of_columns(schema: Schema) -> dict[str, Rows]:
    """A column's place is that of its row in ``columns``."""
    features = schema.features
    places = {feature.name: place for place, feature in enumerate(features)}
    return {
        "columns": {feature.name: _column_row(feature) for feature in features},
        "bins": {
            name: [places[it.name], *row] for it in features for name, row in _bins(it).items()
        },
        "same_ids": {it.name: [places.get(it.key_name, -1)] for it in features if it.key_name},
        "crosses": {":".join(cross): [places[name] for name in cross] for cross in schema.crosses},
    }


def _column_row(feature: Feature) -> list[float]:
    kind = len(_KINDS) if feature.span and feature.kind == "number" else _KINDS.index(feature.kind)
    spelling, (own_value, bin_value) = feature.spelling, feature.key_values
    zeros = [spelling.digits, spelling.decimals] if spelling else [0, 0]
    return [kind, own_value * (feature.used and bool(spelling)), bin_value * feature.used, *zeros]


def _bins(feature: Feature) -> Rows:
    """Return each bin's two edges, and whether crosses use it."""
    if not feature.levels:
        return {}
    edges, crossed = [-math.inf, *feature.edges, math.inf], set(middle_bins(feature)[1])
    rows: Rows = {}
    for place, names in enumerate(bins_of(feature)["bin"][:-1]):
        for name in names:
            rows.setdefault(name, [edges[place], 0, name in crossed])[1] = edges[place + 1]
    return rows


def _named(table: str, rows: Rows, keys: Keys) -> Named:
    names = dict(zip(keys.tolist(), rows, strict=True))
    values = np.array([*zip_longest(*rows.values(), fillvalue=np.nan)], np.float64).T.copy()
    return SmallTable(table, keys, values), lambda some: [names[key] for key in some.tolist()]
