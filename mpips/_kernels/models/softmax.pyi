import numpy as np
from numpy.typing import NDArray

def softmax_loss(
    margins: NDArray[np.float64], targets: NDArray[np.intp]
) -> tuple[NDArray[np.float64], NDArray[np.float32]]: ...
