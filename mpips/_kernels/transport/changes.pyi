from typing import Any

import numpy as np
from numpy.typing import NDArray

_Bytes = NDArray[np.uint8]
_Keys = NDArray[np.uint64]
_Rows = NDArray[Any]
_Sources = NDArray[np.uint32] | None

def head_bytes(count: int) -> int: ...
def pack(
    rows: _Rows, sources: _Sources, known: _Rows | None, blank: _Rows, packed: _Bytes
) -> int: ...
def changed_count(packed: _Bytes, count: int) -> int: ...
def unpack(
    packed: _Bytes, known: _Rows | None, blank: _Rows, rows: _Rows, sources: _Sources
) -> int: ...
def pack_keys(
    earlier: _Keys, keys: _Keys, sources: _Sources
) -> tuple[_Keys, NDArray[np.uint32], int, _Bytes]: ...
def kept(packed: _Bytes, earlier: _Rows, new: _Rows | None = None) -> _Rows: ...
