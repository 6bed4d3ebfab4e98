from typing import final

import numpy as np
from numpy.typing import NDArray

def permutation(n: int, seed: int) -> NDArray[np.int64]: ...

@final
class PackedRows:
    @property
    def nbytes(self) -> int: ...
    def __len__(self) -> int: ...
    def append(
        self,
        labels: NDArray[np.float32],
        offsets: NDArray[np.int64],
        keys: NDArray[np.uint64],
        values: NDArray[np.float32],
    ) -> None: ...
    def take(
        self, order: NDArray[np.int64]
    ) -> tuple[NDArray[np.float32], NDArray[np.int64], NDArray[np.uint64], NDArray[np.float32]]: ...
