"""The schemas of version 1, which 0.2.0 saved, and how they spell a value.

Their models must get the very same keys for ever. Only this module and ``legacy_fitting`` know
those rules.
"""

import hashlib
import json
import unicodedata
from operator import attrgetter
from typing import Any

import numpy as np

from mpips._kernels.readers.cells import VERSION_1, Cells
from mpips.data.columns import values
from mpips.data.columns.options import Options
from mpips.data.columns.schema import Feature, Schema
from mpips.data.columns.unicode import plain, rewritten
from mpips.data.tables.arrow import text_cells

_KINDS = {"date": "time"}
_DIGEST_LENGTH = 12  # later ones are longer


def upgraded(fit: dict[str, Any], ignored: list[str]) -> str:
    """Return what version 1 saved as its "fit", as today's ``Schema`` is saved."""
    blank = {line.rpartition(": categorical, 0 values")[0] for line in fit["lines"]}
    features = []
    for old in fit["features"]:
        feature = {**old, "kind": _KINDS.get(old["kind"], old["kind"]), "version": 1}
        if old["kind"] in ("category", "text"):
            # How many unknown values to expect was not saved.
            feature |= {"spelling": {"folds": 0}, "unknown": 0.5}
        features.append({**feature, "blank": f"column {old['name']!r}" in blank})
    return json.dumps({**fit, "features": features, "unused": ignored})


def digest(options: Options, schema: Schema) -> str | None:
    """Return the checksum by which a stopped run knows a schema, if that is of version 1."""
    if any(feature.version != 1 for feature in schema.features):
        return None
    kinds = {new: old for old, new in _KINDS.items()}
    rest = attrgetter("levels", "scale", "date_order", "width", "used")
    features = [(it.name, kinds.get(it.kind, it.kind), *rest(it)) for it in schema.features]
    decisions = options.label, options.weight, schema.classes, schema.crosses, features
    return hashlib.sha256(json.dumps(decisions).encode()).hexdigest()[:_DIGEST_LENGTH]


def is_digest(checksum: str) -> bool:
    return len(checksum) == _DIGEST_LENGTH


def cells_of(column: Any) -> Cells:
    """Return a column as text: times as Arrow writes their unit, and UUIDs as bytes."""
    stored = values.stored_kind(column)
    if stored in ("time", "duration", "text") and not isinstance(column, Cells):
        column = getattr(column, "storage", column)
        column = column.dictionary_decode() if hasattr(column, "dictionary") else column
        return text_cells(column if stored == "text" else column.cast("string"))
    return values.cells_of(column)


def spelled(feature: Feature, column: Any) -> Cells:
    """Return the cells of a category or of text, which need no further spelling."""
    cells = cells_of(column)
    if feature.kind == "category":
        cells = rewritten(cells, lambda text: plain(unicodedata.normalize("NFKC", text)))
    return cells.joined(b"", (VERSION_1, 0, 0, ""))


def values_as(kind: str, column: Any, notation: str) -> values.Read:
    """A duration is a number of its own unit, and a time is read to the second."""
    if values.stored_kind(column) == "duration":
        column = cells_of(column)
    numbers, states = values.values_as(kind, column, notation)
    return np.floor(numbers) if kind == "time" else numbers, states
