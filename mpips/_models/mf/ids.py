"""Users and items by name. A whole number is its own key, and other text is hashed."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from mpips._answers.vectors import Vectors
from mpips.data._formats import UNRATED
from mpips.data._rating_ids import keys_of_ids, spelled
from mpips.keys import Keys

if TYPE_CHECKING:
    from mpips._checkpoint import SavedModel
    from mpips.training._source import Source

SIDES = ("users", "items")
_SAMPLED_ROWS = 4096


def id_widths(data: Source) -> list[int]:
    """Return the length of the shortest user and of the shortest item in the first rows."""
    named: list[Keys] = []
    batch = next(data.read(_SAMPLED_ROWS, name_keys=lambda _, keys: named.append(keys)), None)
    if batch is None:
        return [0, 0]
    if not named:  # plain numbers, which need not wait for Arrow to load
        return [len(str(batch.keys[column::2].min())) for column in (0, 1)]

    from pyarrow import compute

    batch = next(replace(data, format=UNRATED).read(_SAMPLED_ROWS))
    columns = (spelled(column, np.arange(len(batch))) for column in batch.kept.columns)
    return [compute.min(compute.binary_length(column)).as_py() for column in columns]


class Ids(Vectors):
    """``width`` is that of ``id_widths``, and the factors start at ``first_column``."""

    def __init__(self, saved: SavedModel, side: str, width: int, first_column: int) -> None:
        super().__init__(saved, side, first_column)
        self._other, self._width = saved[SIDES[1 - SIDES.index(side)]], width

    def keys_of(self, names: Any) -> Keys:
        return keys_of_ids(names)

    def names_of(self, keys: Keys) -> Any:
        from pyarrow import compute

        names = super().names_of(keys)
        if self._saved._names.empty:
            return names
        # User 7 and item 007 have one key, and so one name. There, each side has its usual width.
        shared = compute.and_(
            compute.match_substring_regex(names, r"^0\d+$"),
            self.as_arrow(self._other.contains(keys)),
        )
        if not shared.true_count:
            return names
        return compute.if_else(
            shared, compute.utf8_lpad(self.numerals(keys), self._width, "0"), names
        )
