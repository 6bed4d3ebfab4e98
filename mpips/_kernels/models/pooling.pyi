from typing import Any

import numpy as np
from numpy.typing import NDArray

def distinct(keys: NDArray[np.uint64]) -> tuple[NDArray[np.uint64], NDArray[np.int32]]: ...
def sum_bags(
    positions: NDArray[np.int32],
    offsets: NDArray[np.int64],
    weights: NDArray[Any] | None,
    fields: NDArray[np.uint16] | None,
    field_count: int,
    given: NDArray[Any],
    rows: int | None = None,
) -> NDArray[Any]: ...
