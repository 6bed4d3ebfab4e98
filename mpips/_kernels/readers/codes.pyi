import numpy as np
from numpy.typing import NDArray

KEY: int
BIN: int
VALUED_BIN: int
UNUSED: int

def first_in_row(rows: NDArray[np.int64], keys: NDArray[np.uint64]) -> NDArray[np.bool_]: ...
def expand(
    codes: NDArray[np.uint64],
    order: NDArray[np.uint32],
    kinds: NDArray[np.uint8],
    code_fields: NDArray[np.uint16],
    code_values: NDArray[np.float32],
    value_keys: NDArray[np.uint64],
    bin_keys: NDArray[np.uint64],
    gaps: NDArray[np.int64],
) -> tuple[NDArray[np.int64], NDArray[np.uint64], NDArray[np.float32], NDArray[np.uint16]]: ...
