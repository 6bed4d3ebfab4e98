from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# The states of a cell that is read as a number or a time.
GOOD: int
EMPTY: int
INVALID: int
AMBIGUOUS: int

# Folds, which add up. With none a cell stays as it is, and with any it loses its outer blanks.
TRIM: int
POINT_ZERO: int  # 7.0 is 7, and 1e+05 is 100000
MISSING: int  # NA, null, None and the like are empty
TRUTH: int  # true is 1, and false is 0
AMOUNT: int  # a number in any notation is its whole part
VERSION_1: int  # alone: the spelling of the first schemas
OWN_KEY: int  # a whole number with no sign or padding is not hashed

# The marks of a cell's key, which add up.
BLANK: int  # the cell is spelled as an empty one
LOST: int  # it is a number that has been rounded
HASHED: int  # it is neither, nor its own key
WIDE: int  # it is not ASCII
UNREAD: int  # it should be a number or a time, and is INVALID or AMBIGUOUS

# A cell's shape has the digits before its point in one byte, those after it in the next, and these.
NUMERAL: int
PADDED: int  # as 007
TRAILING_ZERO: int  # as 3.10, but not 3.0
ROUNDED: int  # as 1.23457E+15
NO_VALUE: int
TRUTH_WORD: int

# Folds; the digits and the decimals to which numerals are padded, or 0 digits to leave their zeros
# as they are; and the mark between thousands.
_Spelling: TypeAlias = tuple[int, int, int, str] | None
_Read: TypeAlias = tuple[NDArray[np.float64], NDArray[np.uint8]]

class Cells:
    @property
    def starts(self) -> NDArray[np.int32]: ...
    @property
    def ends(self) -> NDArray[np.int32]: ...
    @property
    def text(self) -> NDArray[np.uint8]: ...
    def __init__(
        self, starts: NDArray[np.int32], ends: NDArray[np.int32], text: NDArray[np.uint8]
    ) -> None: ...
    def __len__(self) -> int: ...
    def take(self, indices: Any) -> Cells: ...
    def to_pylist(self) -> list[str]: ...
    def hash(self, prefix: bytes = ..., spelling: _Spelling = ...) -> NDArray[np.uint64]:
        """Return ``hash_strings`` of each cell after ``prefix``."""
    def keys(
        self, prefix: bytes, spelling: _Spelling
    ) -> tuple[NDArray[np.uint64], NDArray[np.uint8], int]:
        """Return ``hash``, the marks of each cell, and all of those together."""
    def joined(
        self, prefix: bytes = ..., spelling: _Spelling = ..., before: Cells | None = ...
    ) -> Cells:
        """Return new cells, end to end: any cell of ``before``, then ``prefix``, then this one."""
    def shapes(self, thousands: str = ...) -> NDArray[np.uint32]: ...
    def distinct_shapes(self, thousands: str = ...) -> set[int]: ...
    def split(self, separator: bytes) -> tuple[NDArray[np.int64], Cells]:
        """Return where each cell's items begin, and the items that are not empty.

        A cell in square brackets is a list as Python, NumPy or JSON write it.
        """
    def numbers(self, thousands: str) -> _Read:
        """Return each cell's number, or NaN, and its state; see ``cell_number``."""
    def read(self, kind: str, notation: str) -> _Read:
        """As ``numbers``, or in seconds for a "time" (see ``cell_date``) or a "duration"."""

class Writer: ...

def concatenate(columns: list[Cells]) -> Cells: ...
def integer_cells(values: NDArray[np.int64] | NDArray[np.uint64]) -> Cells: ...
def duration_cells(seconds: NDArray[np.float64]) -> Cells:
    """Return cells such as 08:30:00, which are empty for NaN."""
