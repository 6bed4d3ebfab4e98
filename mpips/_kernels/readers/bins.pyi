from typing import Any

import numpy as np
from numpy.typing import NDArray

ABOVE_ZERO: float

class Ranking:
    """The distinct ones among float64 numbers, as far as they are finite, or among uint64 keys."""

    @property
    def values(self) -> NDArray[Any]: ...
    @property
    def order(self) -> NDArray[np.int64]:
        """The rows of the finite values, in the rising order of those."""
    @property
    def distinct(self) -> NDArray[Any]: ...
    @property
    def counts(self) -> NDArray[np.int64]: ...
    @property
    def firsts(self) -> NDArray[np.int64]:
        """The first row of each of the ``distinct`` values."""
    @property
    def singles(self) -> int:
        """The count of values that occur once."""
    @property
    def are_whole(self) -> bool: ...
    def __init__(self, values: NDArray[np.float64] | NDArray[np.uint64]) -> None: ...
    def count_steps(self, labels: NDArray[np.int64]) -> tuple[int, int, int, int]:
        """Walk through all rows in the order of their values, and count four kinds of step.

        They are those that repeat the value; those that do so but change the label; and those in
        which the label rises, and falls.
        """

def find_edges(
    values: NDArray[np.float64], counts: NDArray[np.int64], resolutions: NDArray[np.int64]
) -> tuple[NDArray[np.float64], NDArray[np.uint8]]: ...
def find_scale(values: NDArray[np.float64], counts: NDArray[np.int64]) -> tuple[float, ...]: ...
def compare_neighbours(
    values: NDArray[np.float64], labels: NDArray[np.float64]
) -> list[tuple[float, float, float]]: ...
