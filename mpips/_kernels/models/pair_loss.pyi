import numpy as np
from numpy.typing import NDArray

def gradients(
    queries: NDArray[np.float32],
    items: NDArray[np.float32],
    asked: NDArray[np.int32],
    positives: NDArray[np.int32],
    negatives: NDArray[np.int32],
    ratio: float,
) -> tuple[float, NDArray[np.float32], NDArray[np.float32]]: ...
