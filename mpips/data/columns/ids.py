"""Spelling a column of ids, so that a value has one key however it is stored."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.readers import cells as kernel
from mpips._kernels.readers.cells import Cells
from mpips.data.columns.hashing import NameKeys
from mpips.data.columns.typed import coded_cells, rounded_floats
from mpips.data.columns.unicode import composed, rewritten
from mpips.data.columns.values import as_column
from mpips.data.tables.arrow import strings_of

ROUNDED = (
    "has lost digits, as a long id does in a spreadsheet or in a column of floats; keep ids as "
    'text or as integers (in pandas, dtype="Int64" allows gaps)'
)


class Spelling(NamedTuple):
    """Which of the ways to write a value count as one. The kernel's stub explains the fields."""

    folds: int = kernel.TRIM | kernel.POINT_ZERO
    digits: int = 0
    decimals: int = 0
    needs_text: bool = False
    """Whether zeros tell the ids apart, so that a stored number may stand for several."""
    clock: str = ""
    """Is "time" or "duration" if the ids are such, so that their notation does not matter."""

    def rules(self, thousands: str = "") -> tuple[int, int, int, str]:
        return self.folds, self.digits, self.decimals, thousands


class Ids:
    """A column's ids. Row ``i`` has ``codes[indices[i]]``, or with no indices ``codes[i]``."""

    def __init__(
        self,
        column: Any,
        spelling: Spelling,
        prefix: str = "",
        thousands: str = "",
        rewrite: Callable[[str], str] = composed,
    ) -> None:
        self._column, self._prefix = column, prefix.encode()
        self._cells, self.indices = coded_cells(column)
        self._rules = spelling.rules(thousands)
        self.codes, self._marks, self._found = self._cells.keys(self._prefix, self._rules)
        if self._found & kernel.WIDE and spelling.folds & kernel.TRIM:
            self._cells = rewritten(self._cells, rewrite)
            self.codes, self._marks, self._found = self._cells.keys(self._prefix, self._rules)

    @cached_property
    def keys(self) -> NDArray[np.uint64]:
        return self._by_row(self.codes)

    @property
    def missing(self) -> NDArray[np.bool_]:
        return self._by_row(self._marks == kernel.BLANK)

    @property
    def rounded(self) -> NDArray[np.bool_]:
        """Marks the ids that cannot be known, since a float has rounded them."""
        return self._by_row(self._marks == kernel.LOST) | rounded_floats(self._column)

    @property
    def cells(self) -> Cells:
        return self.cells_of(slice(None))

    @property
    def written(self) -> Cells:
        """The cells before they are spelled."""
        return self._cells if self.indices is None else self._cells.take(self.indices)

    def cells_of(self, rows: Any) -> Cells:
        """Return the names of the keys of some ``rows``."""
        return self._named(rows if self.indices is None else self.indices[rows])

    def names(self, rows: Any = None) -> Any:
        """Return the names of the keys of some ``rows``, or of all, as Arrow strings."""
        return strings_of(self.cells if rows is None else self.cells_of(rows))

    def name(self, name_keys: NameKeys | None) -> None:
        """Give ``name_keys`` the names of the keys that are hashes."""
        if name_keys and not self._rules[0] & kernel.OWN_KEY:
            name_keys(lambda new: self._named(new), keys=self.codes)
        elif name_keys and self._found & kernel.HASHED:
            hashed = np.flatnonzero(self._marks & kernel.HASHED)
            name_keys(lambda new: self._named(hashed[new]), keys=self.codes[hashed])

    def _named(self, places: Any) -> Cells:
        return self._cells.take(places).joined(self._prefix, self._rules)

    def _by_row(self, values: NDArray[Any]) -> NDArray[Any]:
        return values if self.indices is None else values[self.indices]


def read_ids(column: Any, numbers_as_keys: bool = False) -> Ids:
    """Return the ``keys`` and the ``names()`` of a list or an Arrow array of ids.

    An id is its text without outer blanks: 007 is not 7, but 7.0 is. Its key is the hash of that;
    with ``numbers_as_keys``, a whole number with no sign or padding is its own key. Refuse the rows
    that are ``missing`` or ``rounded``.
    """
    return Ids(as_column(column), Spelling(Spelling().folds | kernel.OWN_KEY * numbers_as_keys))
