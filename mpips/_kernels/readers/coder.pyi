from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.readers.cells import Cells

# A cell for each row; or else any cells, which of them each row has, any values that are read
# already, and whether those were 32-bit floats. With no cells, the values give the own keys.
_Column: TypeAlias = (
    Cells | tuple[Cells | None, NDArray[np.int32] | None, NDArray[np.float64] | None, bool]
)

class Coder:
    """How the columns of a row become its codes."""

    @property
    def plan_bytes(self) -> NDArray[np.uint8]:
        """The plans of coding.pxd, for other kernels."""
    @property
    def columns(self) -> int: ...
    @property
    def width(self) -> int:
        """The count of codes."""
    def __init__(self, capacity: int) -> None: ...
    def add(
        self,
        prefix: bytes,
        spelling: tuple[int, int, int, str] | None,
        reading: str = ...,
        order: str = ...,
        is_unix: bool = ...,
        first_bin: int = ...,
        edges: tuple[float, ...] = ...,
        scale: tuple[float, ...] = ...,
        cycles: Sequence[tuple[int, int, int]] = ...,
    ) -> None:
        """Add a column, whose value may be read as a "number", a "time" or a "duration".

        Given a ``spelling``, its first code is the key of the cell after ``prefix``. Given a
        ``first_bin``, the next is that plus how many ``edges`` are at most its value, where NaN
        comes after all. A ``scale`` of mean, deviation and limits puts the standardised value in
        the high half of that code. Each cycle gives one more code; it is a first bin, the seconds
        of a part, and the count of parts.
        """

class Coded:
    """Fills the first codes of each row, and any ``numbers`` with the values that were read."""

    @property
    def keys(self) -> NDArray[np.uint64]:
        """Of the cells of each column in turn, which may leave out repeats."""
    @property
    def marks(self) -> NDArray[np.uint8]:
        """Of each column, all that ``Cells.keys`` would find, and UNREAD."""
    def __init__(
        self,
        coder: Coder,
        columns: list[_Column],
        thousands: str,
        codes: NDArray[np.uint64],
        numbers: NDArray[np.float64] | None = ...,
    ) -> None: ...
    def names(self, places: NDArray[np.int64]) -> Cells:
        """Return the names of some of the ``keys``."""
    def row_names(self, column: int) -> Cells:
        """Return the name of each row's key in a column."""
