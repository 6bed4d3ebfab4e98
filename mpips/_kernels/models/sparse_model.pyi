from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

_F = TypeVar("_F", np.float32, np.float64)

class SparseRows:
    @property
    def columns(self) -> Any: ...
    @property
    def offsets(self) -> Any: ...
    @property
    def values(self) -> Any: ...
    @property
    def keys(self) -> NDArray[np.uint64]: ...
    def __init__(
        self, offsets: NDArray[np.int64], keys: NDArray[np.uint64], values: NDArray[np.float32]
    ) -> None: ...
    def margins(self, weights: NDArray[_F]) -> NDArray[np.float64]: ...
    def gradient(self, slopes: NDArray[np.float32]) -> NDArray[np.float32]: ...
    def moments(self) -> NDArray[np.float64]: ...
    def add_pairs(self, factors: NDArray[_F], margins: NDArray[np.float64]) -> NDArray[_F]: ...
    def factor_gradient(
        self,
        factors: NDArray[np.float32],
        sums: NDArray[np.float32],
        slopes: NDArray[np.float32],
        decay: float,
    ) -> NDArray[np.float32]: ...
    def dense(self, places: NDArray[np.int64], count: int) -> NDArray[np.float64]: ...
    def with_dense(
        self, places: NDArray[np.int64], keys: NDArray[np.uint64], dense: NDArray[np.float64]
    ) -> SparseRows: ...

def logistic_loss(
    margins: NDArray[np.float64], targets: NDArray[np.float32]
) -> tuple[NDArray[np.float64], NDArray[np.float32]]: ...
def step_scaled_ftrl(
    values: NDArray[np.float32],
    state: NDArray[np.float32],
    pushed: NDArray[np.float32],
    lr: float,
    beta: float,
    l1: float,
    l2: float,
) -> None: ...
