from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

def lenient_keys(
    starts: NDArray[np.int32], ends: NDArray[np.int32], text: NDArray[np.uint8]
) -> NDArray[np.uint64]: ...
def read_plain_lines(
    text: bytes, separator: int, width: int, columns: Sequence[int]
) -> tuple[NDArray[np.float32], NDArray[np.uint64]] | None: ...
