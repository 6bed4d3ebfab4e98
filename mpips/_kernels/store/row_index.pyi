from typing import final

import numpy as np
from numpy.typing import NDArray

@final
class RowIndex:
    @property
    def slots(self) -> NDArray[np.uint64]:
        """Those of key_map.pxd, for other kernels. A key's value is the address of its row."""
    def __new__(cls, capacity: int, row_bytes: int) -> RowIndex: ...
    def add(
        self,
        keys: NDArray[np.uint64],
        rows: NDArray[np.uint8],
        chosen: NDArray[np.uint8] | None = None,
    ) -> None: ...
    def contains(self, keys: NDArray[np.uint64]) -> NDArray[np.bool_]: ...
    def gather(
        self, keys: NDArray[np.uint64], out: NDArray[np.uint8], missing: NDArray[np.uint8]
    ) -> None: ...
