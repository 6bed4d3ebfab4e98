from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

_Arrays: TypeAlias = tuple[
    NDArray[np.float32], NDArray[np.int64], NDArray[np.uint64], NDArray[np.float32]
]
_Parsed: TypeAlias = tuple[_Arrays, int, str | None, int]

FAULTS: tuple[str | None, ...]

def parse_libsvm(text: bytes, skip_bad_lines: bool, exact: bool = False) -> _Parsed: ...
def parse_criteo(text: bytes, separator: int, skip_bad_lines: bool) -> _Parsed: ...
