"""What an export needs besides a model's tables, for its predictions to be reproduced."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mpips._answers.model import Model
from mpips._checkpoint.export import SmallTable
from mpips.data import Columns, hash_strings
from mpips.keys import Keys

Legend = tuple[SmallTable, Callable[[Keys], Any]]


def legends_of(model: Model) -> dict[str, Legend]:
    """Return the tables ``scales`` and ``classes`` if they apply, with their keys' names."""
    if model._kind is None:
        return {}
    columns, classes = model._record.columns, model.classes or ()
    legends: dict[str, Any] = {}
    if scales := columns and Columns.from_json(columns).scales:
        legends["scales"] = list(scales), hash_strings(list(scales)), list(scales.values())
    if len(classes) > 2:
        labels = [[i if isinstance(label, str) else label] for i, label in enumerate(classes)]
        legends["classes"] = list(map(str, classes)), np.arange(len(classes), dtype="u8"), labels
    return {name: _legend(name, *parts) for name, parts in legends.items() if name not in model}


def _legend(table: str, names: list[str], keys: Keys, rows: list[Any]) -> Legend:
    def names_of(chosen: Keys) -> Any:
        import pyarrow as pa

        order = keys.argsort()
        return pa.array(names).take(order[keys[order].searchsorted(chosen)])

    return SmallTable(table, keys, np.array(rows, np.float64)), names_of
