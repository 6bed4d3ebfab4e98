"""Users and items by name."""

from typing import Any

from mpips.data import Pairs
from mpips.keys import Keys
from mpips.training import Vectors

SIDES = ("users", "items")


class SideVectors(Vectors):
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
