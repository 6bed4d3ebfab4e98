import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float32]

ROW_MULTIPLE: int

class Problems:
    def __init__(
        self,
        offsets: NDArray[np.int64],
        columns: NDArray[np.int32],
        weights: _Floats,
        targets: _Floats,
        penalties: _Floats,
        scales: _Floats,
    ) -> None: ...
    def solve(self, rows: _Floats, others: _Floats, diagonal: _Floats, steps: int) -> float: ...
