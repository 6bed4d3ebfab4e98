import numpy as np
from numpy.typing import NDArray

class Splitter:
    def __init__(
        self,
        separator: int,
        width: int,
        header: bytes,
        *,
        quoting: bool,
        stray_quotes: bool,
        empty_rows: bool,
        loose: bool,
    ) -> None: ...
    def find_rows(
        self, text: bytes, final: bool, one_line: bool = ...
    ) -> tuple[NDArray[np.int32], int, int, int]: ...
    def cut(
        self, text: bytes, rows: NDArray[np.int32], places: NDArray[np.int64]
    ) -> tuple[NDArray[np.uint8], NDArray[np.int32], NDArray[np.int32], NDArray[np.int32]]: ...
