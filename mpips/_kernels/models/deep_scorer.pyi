from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.models.linear_scorer import LinearScorer

class DeepScorer:
    """Holds a copy of the saved table ``vectors``. ``slot_of`` has the slot of each field."""

    @property
    def capsule(self) -> object:
        """See scoring.pxd. It is valid as long as this object."""
    def __init__(
        self,
        linear: LinearScorer,
        vectors: Any,
        slot_of: NDArray[np.uint16],
        layers: Sequence[NDArray[Any]],
        blend: tuple[float, float, float],
    ) -> None: ...
