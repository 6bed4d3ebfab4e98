from typing import Any, Protocol, type_check_only

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.readers.cells import Cells
from mpips._kernels.readers.coder import Coder

# The ways of a column, which add up. With none it takes each value as its text.
NUMBERS: int  # it takes a number as it is
ITEMS: int  # it holds lists
WORDS: int  # with ITEMS: the helper splits its text
NO_NUMBERS: int  # even an int goes to the helper

@type_check_only
class _Helper(Protocol):
    """Is asked about all but dicts, the keys in ``places``, ASCII text, ints, bools and lists."""

    def as_dict(self, row: Any) -> dict[Any, Any]: ...
    def place_of(self, key: Any, row: dict[Any, Any]) -> int:
        """Return a column's place among the ways, or -1 to pass over the key."""
    def text_of(self, value: Any, column: int) -> bytes: ...
    def items_of(self, value: Any, column: int) -> Any: ...

def cells_of(
    rows: list[Any], ways: bytes, places: dict[Any, int], helper: _Helper
) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.uint8], Cells]:
    """Return starts and ends, with a line for each column; their text; and the items of lists.

    Numbers are text too. The starts and ends of a column of lists are places among the items.
    """

class DictCoder:
    """Codes the columns of ``coder``, then ``crosses``, and then ``bags``.

    ``layout`` is what ``expand`` takes to know the codes. ``crosses`` are the parts of row_keys.pxd
    and the name that each bin has in them. ``bags`` are a coder of lists and, with no spelling, of
    words; the first one's field; the value of a pair of words; and the length of a text's values.

    Both methods release the GIL once, and return None if a cell is beyond them.
    """

    def __init__(
        self,
        coder: Coder,
        layout: tuple[NDArray[Any], ...],
        crosses: tuple[list[tuple[int, int, bool]], Cells],
        bags: tuple[Coder, int, float, float],
        ways: bytes,
        places: dict[Any, int],
    ) -> None: ...
    def entries(
        self, rows: list[Any], helper: _Helper
    ) -> (
        tuple[NDArray[np.int64], NDArray[np.uint64], NDArray[np.float32], NDArray[np.uint16]] | None
    ):
        """Return the offsets, keys, values and fields of a batch."""
    def margins(self, rows: list[Any], helper: _Helper, scorer: Any) -> NDArray[np.float64] | None:
        """Return what the ``capsule`` of ``scorer`` makes of those; see scoring.pxd."""
