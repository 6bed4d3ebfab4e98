from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from mpips.keys import KeyRange

_Keys = NDArray[np.uint64]
_Sources = NDArray[np.uint32] | None

def mix(keys: _Keys) -> _Keys: ...
def first_outside(keys: _Keys, lowest: int, highest: int) -> int: ...

class Router:
    def __init__(
        self, ranges: Sequence[KeyRange], mixed: bool, via: Sequence[int] | None = None
    ) -> None: ...
    def owners(self, keys: _Keys) -> NDArray[np.int64]: ...
    def cut(self, keys: _Keys, sources: _Sources = None) -> list[tuple[int, _Keys, _Sources]]: ...
