"""A saved model's strongest weights, by name: what ``mpips inspect --top`` lists."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from mpips._checkpoint import SavedModel, SavedTable
from mpips.training._leaders import Ranking, rankings

if TYPE_CHECKING:
    from mpips._answers.model import Model


def strongest(saved: Model, count: int) -> Iterator[Ranking]:
    """Rank the keys of any model, in the way that suits the application that made it."""
    if own := saved._asked("strongest"):
        return own(count)
    match saved._kind and saved._kind.name:
        case "linear" | "fm":
            return _of_weights(saved, saved._trained.classes, count)
    return _of_tables(saved, count)


def _of_tables(saved: SavedModel, count: int) -> Iterator[Ranking]:
    """Rank the values of each table of dimension 1, and the rows of the others by length."""
    for name, table in saved.items():
        if not isinstance(table, SavedTable):
            continue
        if table.dim == 1:
            yield from rankings(saved, table.scan(), [f"largest values in {name}"], count)
        else:
            lengths = (
                (keys, np.linalg.norm(rows.astype(np.float64), axis=1, keepdims=True))
                for keys, rows in table.scan()
            )
            yield from rankings(saved, lengths, [f"longest rows in {name}"], count)


def _of_weights(saved: SavedModel, classes: list[Any] | None, count: int) -> Iterator[Ranking]:
    """Rank a linear model's weights; with one for each class, those that speak for the class."""
    weights = saved["weights"]
    if classes and weights.dim > 1:
        positive = ((keys, rows.clip(0)) for keys, rows in weights.scan())
        return rankings(saved, positive, [f"class {label}" for label in classes], count)
    sign = f" (a positive one speaks for {classes[1]})" if classes else ""
    return rankings(saved, weights.scan(), [f"strongest weights{sign}"], count)
