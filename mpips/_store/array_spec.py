"""The declaration of a dense array."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpips import optim
from mpips._checks import whole
from mpips._kernels.store.rows import RowLayout
from mpips._store.spec import Spec


@dataclass(frozen=True, kw_only=True)
class ArraySpec(Spec):
    """A dense array, stored flat: its values, then ``planes`` equally long blocks of state."""

    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        lengths = self.shape if np.iterable(self.shape) else (self.shape,)
        shape = tuple(whole(f"{self}: each length of shape", length) for length in lengths)
        object.__setattr__(self, "shape", shape)
        super().__post_init__()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def planes(self) -> int:
        """Numbers of optimizer state for each element. Adam's step count is kept once a slice."""
        return self.state_dim - isinstance(self.optimizer, optim.Adam)

    def layout(self, length: int) -> RowLayout:
        """Return a slice of ``length`` elements as the kernels see it: one long row."""
        optimizer = self.optimizer
        if isinstance(optimizer, optim.RowAdagrad):
            optimizer = optim.Adagrad(optimizer.lr, optimizer.eps)
        return self._layout(optimizer, length, self.planes * length + 1)

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"shape": list(self.shape)}
