"""Users and items by name, and under the other spellings that their ids pick up on the way."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from mpips._kernels.readers.cells import integer_cells
from mpips.keys import Keys
from mpips.training import Vectors, number_keys

if TYPE_CHECKING:
    from mpips.data import Pairs

SIDES = ("users", "items")
_MOST_DIGITS = 18  # of an id that a 64-bit integer may have held


def respell(
    tables: Mapping[str, Any], has_names: bool, side: int, keys: Keys, numbers: Keys
) -> Keys:
    """Return ``keys``, with each unknown id as the one known id that is the same number.

    pandas reads 007 as 7, in the training data or in the rows to answer. ``numbers`` has the number
    that each id stands for, or else its key. A model has no padded id unless it ``has_names``.
    """
    is_plain = keys == numbers
    rows = np.flatnonzero(~is_plain | (has_names & (numbers < 10**_MOST_DIGITS)))
    if not len(rows):
        return keys
    table, (distinct, places) = tables[SIDES[side]], number_keys(keys[rows])
    values = np.empty_like(distinct)
    values[places] = numbers[rows]
    unknown = np.flatnonzero(~table.contains(distinct))
    digits, may_pad = integer_cells(values[unknown]), values[unknown] == distinct[unknown]
    spellings = np.array([digits.hash(b"0" * zeros) for zeros in range(_MOST_DIGITS)])
    spellings[0] = values[unknown]
    found = table.contains(spellings)
    found[1:] &= may_pad
    is_settled = found.sum(axis=0) == 1
    distinct[unknown[is_settled]] = spellings.T[(found & is_settled).T]
    keys = keys.copy()
    keys[rows] = distinct[places]
    return keys


class Ids(Vectors):
    """One side of a saved model, whose ids ``format`` reads."""

    def __init__(
        self, saved: Any, side: int, first_column: int, format: Pairs, widths: list[int]
    ) -> None:
        super().__init__(saved, SIDES[side], first_column)
        self._side, self._format = side, format
        self._other, self._width = saved[SIDES[1 - side]], widths[side]

    def keys_of(self, names: Any) -> Keys:
        return self._format.keys_of(names, self._side)

    def names_of(self, keys: Keys) -> Any:
        names = super().names_of(keys) if self.has_names else self.numerals(keys)
        if self._format.exact_ids or not self.has_names:
            return names
        from pyarrow import compute

        # User 7 and item 007 had one key, and so one name. Each side then has its usual width.
        is_padded = compute.match_substring_regex(names, r"^0\d+$")
        is_shared = compute.and_(is_padded, self.as_arrow(self._other.contains(keys)))
        padded = compute.utf8_lpad(self.numerals(keys), self._width, "0")
        return compute.if_else(is_shared, padded, names)
