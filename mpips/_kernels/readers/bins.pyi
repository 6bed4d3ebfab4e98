import numpy as np
from numpy.typing import NDArray

ABOVE_ZERO: float

def find_edges(
    values: NDArray[np.float64], counts: NDArray[np.int64], resolutions: NDArray[np.int64]
) -> tuple[NDArray[np.float64], NDArray[np.uint8]]: ...
def find_scale(values: NDArray[np.float64], counts: NDArray[np.int64]) -> tuple[float, ...]: ...
def compare_neighbours(
    values: NDArray[np.float64], labels: NDArray[np.float64]
) -> list[tuple[float, float, float]]: ...
