"""Strings packed end to end, as Arrow and the files of names hold them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.readers.cells import Cells
from mpips._kernels.store.names import pack_strings, take_strings, unpack_strings


@dataclass(frozen=True)
class Strings:
    """String ``i`` is ``text[offsets[i] : offsets[i + 1]]``; the offsets start at 0."""

    offsets: NDArray[np.int64]
    text: NDArray[np.uint8]

    @staticmethod
    def of(strings: Any) -> Strings:
        """Pack an Arrow or NumPy array, or any other iterable, of ``str`` or ``bytes``."""
        if isinstance(strings, Strings):
            return strings
        if isinstance(strings, Cells):
            packed = strings.joined()
            return Strings(np.append(np.int64(0), packed.ends), packed.text)
        if type(strings).__module__.startswith("pyarrow"):
            return _from_arrow(strings)
        if isinstance(strings, str | bytes):
            raise TypeError("names come as a list of strings; write [text]")
        is_array = isinstance(strings, np.ndarray)
        return Strings(*pack_strings(strings.ravel().tolist() if is_array else list(strings)))

    @staticmethod
    def join(parts: Sequence[Strings]) -> Strings:
        starts = np.cumsum([0, *(len(part.text) for part in parts)])
        ends = (part.offsets[1:] + start for part, start in zip(parts, starts, strict=False))
        texts = (part.text for part in parts)
        return Strings(
            np.concatenate([starts[:1], *ends]), np.concatenate([np.empty(0, np.uint8), *texts])
        )

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def take(self, indices: NDArray[np.int64]) -> Strings:
        return Strings(*take_strings(self.offsets, self.text, indices))

    def to_list(self) -> list[str]:
        return unpack_strings(self.offsets, self.text)

    def to_arrow(self, present: NDArray[np.bool_]) -> Any:
        """Return an Arrow array of text, with nulls where not ``present``."""
        import pyarrow as pa

        parts = np.packbits(present, bitorder="little"), self.offsets, self.text
        array = pa.Array.from_buffers(pa.large_string(), len(self), list(map(pa.py_buffer, parts)))
        try:
            array.validate(full=True)
        except pa.ArrowInvalid:  # Arrow's text must be UTF-8, so other bytes are escaped
            return Strings.of(self.to_list()).to_arrow(present)
        return array


def _from_arrow(array: Any) -> Strings:
    import pyarrow as pa

    if isinstance(array, pa.ChunkedArray):
        return Strings.join([_from_arrow(chunk) for chunk in array.chunks])
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if not str(array.type).startswith(("string", "binary", "large_string", "large_binary")):
        raise TypeError(f"a name must be str or bytes, not {array.type}")
    if array.null_count:
        raise TypeError("a name must be str or bytes, not null")
    if not len(array):
        return Strings.join([])
    array = array.cast(pa.large_binary())
    _, offset_buffer, text = array.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(array) + 1, 8 * array.offset)
    first, last = offsets[0], offsets[-1]
    return Strings(offsets - first, np.frombuffer(text or b"", np.uint8)[first:last])
