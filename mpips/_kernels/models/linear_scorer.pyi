from typing import Any

import numpy as np
from numpy.typing import NDArray

class LinearScorer:
    """Holds a copy of the saved tables ``weights`` and ``factors``. A missing key has zeros."""

    @property
    def capsule(self) -> object:
        """See scoring.pxd. It is valid as long as this object."""
    def __init__(self, bias: NDArray[np.float64], weights: Any, factors: Any = ...) -> None: ...
