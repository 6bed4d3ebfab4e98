"""A saved model's strongest weights, by name: what ``mpips inspect --top`` lists."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from mpips._checkpoint import SavedModel, SavedTable
from mpips.training._leaders import Ranking, rankings

if TYPE_CHECKING:
    from mpips._answers.model import Model


def strongest(saved: Model, count: int) -> Iterator[Ranking]:
    """Rank the keys of any model, in the way that suits it."""
    if own := saved._asked("strongest"):
        return own(count)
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
