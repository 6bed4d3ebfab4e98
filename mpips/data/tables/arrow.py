"""Arrow's arrays as the buffers that kernels read, and back.

``pyarrow.array`` and ``to_numpy`` import pandas if it is installed, which takes longer than reading
a small table. These functions do not.
"""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.readers.cells import Cells


class _LateModule:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, found := getattr(import_module(self._name), name))
        return found


# Imported at their first use, since text files need neither.
pa: Any = _LateModule("pyarrow")
pc: Any = _LateModule("pyarrow.compute")


def whole(column: Any) -> Any:
    """Return an array or a chunked array as one array."""
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def is_text(kind: Any) -> bool:
    return "string" in str(kind).partition("<")[0] or "binary" in str(kind).partition("<")[0]


def is_number(kind: Any) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def nulls_of(array: Any) -> NDArray[np.bool_]:
    if array.null_count in (0, len(array)):
        return np.full(len(array), array.null_count > 0)
    return ~bits_of(array, 0)


def bits_of(array: Any, buffer: int = 1) -> NDArray[np.bool_]:
    """Return the truth values of an array, or with ``buffer`` 0, which cells are not null."""
    skipped, first = divmod(array.offset, 8)
    packed = np.frombuffer(array.buffers()[buffer] or b"", np.uint8)[skipped:]
    return np.unpackbits(packed, count=first + len(array), bitorder="little")[first:].view(np.bool_)


def values_of(array: Any) -> NDArray[Any]:
    """Return a view of integers or floats. What stands in the place of a null is arbitrary."""
    kind = "f" if pa.types.is_floating(array.type) else "i"
    kind = "u" if pa.types.is_unsigned_integer(array.type) else kind
    values = np.frombuffer(array.buffers()[1] or b"", f"{kind}{array.type.bit_width // 8}")
    return values[array.offset : array.offset + len(array)]


def array_of(values: NDArray[Any]) -> Any:
    """Return an Arrow view of integers or floats, or a copy of truth values."""
    if values.dtype == bool:
        return array_of(values.view(np.uint8)).cast("bool")
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def text_cells(array: Any) -> Cells:
    """Return a view of strings or bytes, in which a null is empty."""
    if pa.types.is_fixed_size_binary(array.type):
        array = pa.concat_arrays([array])  # pyarrow 16 crashes if it casts a slice of these
    if array.type not in (pa.string(), pa.binary()):
        array = array.cast(pa.large_binary())
    _, offset_buffer, text_buffer = array.buffers()
    width = np.int64 if array.type == pa.large_binary() else np.int32
    offsets: NDArray[Any] = np.frombuffer(offset_buffer or bytes(8), width)
    offsets = offsets[array.offset :][: len(array) + 1]
    text = np.frombuffer(text_buffer or b"", np.uint8)[: offsets[-1]]
    if width is np.int64:
        offsets, text = (offsets - offsets[0]).astype(np.int32), text[offsets[0] :]
    starts, ends = offsets[:-1], offsets[1:]
    return Cells(
        starts, np.where(nulls_of(array), starts, ends) if array.null_count else ends, text
    )


def cells_from(strings: Sequence[str]) -> Cells:
    encoded = [string.encode(errors="surrogateescape") for string in strings]
    offsets = np.cumsum([0, *map(len, encoded)]).astype(np.int32)
    return Cells(offsets[:-1], offsets[1:], np.frombuffer(b"".join(encoded), np.uint8))


def strings_of(cells: Cells) -> Any:
    is_packed = np.array_equal(cells.starts, np.append(np.int32(0), cells.ends[:-1]))
    packed = cells if is_packed else cells.joined()
    buffers = [pa.py_buffer(np.append(np.int32(0), packed.ends)), pa.py_buffer(packed.text)]
    return pa.Array.from_buffers(pa.string(), len(cells), [None, *buffers])


def scalar_of(text: str, kind: Any) -> Any:
    """Return ``text`` in one of Arrow's types of strings or bytes."""
    return strings_of(cells_from([text])).cast(kind)[0]


def empty_table(schema: Any) -> Any:
    return pa.Table.from_batches([], schema)


def without_views(array: Any) -> Any:
    """Return an array in a form that all of Arrow's functions take, as those of Polars are not."""
    kind = array.type
    if pa.types.is_run_end_encoded(kind):
        return without_views(pc.run_end_decode(array))
    if "_view" not in str(kind):
        return array
    if pa.types.is_dictionary(kind):
        return pa.DictionaryArray.from_arrays(array.indices, without_views(array.dictionary))
    if hasattr(array, "value_lengths"):
        lengths = np.where(nulls_of(array), 0, values_of(array.value_lengths()))
        offsets = array_of(np.append(0, np.cumsum(lengths, dtype=np.int64)))
        items = without_views(array.flatten())
        return pa.LargeListArray.from_arrays(offsets, items, mask=array.is_null())
    if is_text(kind):
        return array.cast(pa.large_string() if "string" in str(kind) else pa.large_binary())
    return array
