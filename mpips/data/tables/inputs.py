"""What may be given as data: paths, or a table or a matrix in memory."""

import hashlib
import os
import sys
from collections.abc import Iterable, Mapping, Set, Sized
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from mpips.data.files.file import File, TextOptions
from mpips.data.files.finding import Files
from mpips.data.tables import arrow
from mpips.data.tables.arrow import array_of, pa
from mpips.errors import InputError

MATRIX_LABEL, MATRIX_FEATURES = "y", "X"
# Where input is shared out by bytes, a typed row stands for so many. Checkpoints depend on it.
ROW_BYTES = 16
_LISTS = list | tuple | Set | np.ndarray
_LARGEST_EXACT = 2**24  # float32 holds every whole number up to this


@dataclass(eq=False, repr=False)
class MemoryTable:
    """An Arrow ``table``. One made of a matrix has its rows in one column, and is that wide."""

    table: Any
    name: str
    matrix_width: int | None = None
    label: str | None = None  # the column that holds the y of (X, y)
    weight: str | None = None  # and that of its rows' weights
    exact_rows: Any = None  # of a matrix, if float32 has rounded large values

    def exactly(self) -> "MemoryTable":
        """Return it with each such value followed by an entry with the remainder."""
        if self.exact_rows is None:
            return self
        return replace(self, table=self.table.set_column(0, MATRIX_FEATURES, self.exact_rows))

    def __len__(self) -> int:
        return self.table.num_rows

    def __bool__(self) -> bool:
        return True

    def __str__(self) -> str:
        return self.name

    def find(self, ps: Any = None) -> list[File]:
        """Return what stands for it among files."""
        return [File(self.name, len(self) * ROW_BYTES, "memory")]

    @property
    def is_matrix(self) -> bool:
        return self.matrix_width is not None

    @property
    def nbytes(self) -> int:
        return self.table.nbytes

    @cached_property
    def digest(self) -> str:
        """A checksum of the names and the cells, however they lie in memory."""
        digest = hashlib.sha256(repr(self.table.column_names).encode())
        for column in self.table.columns:
            for start in range(0, len(column), 1 << 16):
                for values in _contents(column.slice(start, 1 << 16)):
                    digest.update(np.ascontiguousarray(values).data)
        return digest.hexdigest()[:32]


Input: TypeAlias = Files | MemoryTable


def as_input(
    data: Any, separator: str | None = None, header: bool | None = None, encoding: str | None = None
) -> Input:
    """Return ``data`` as files, whose text these options describe, or as a table in memory."""
    options = TextOptions.checked(separator, header, encoding)
    if isinstance(data, Files):
        given = {name: value for name, value in options._asdict().items() if value is not None}
        return data._with_options(data.options._replace(**given)) if given else data
    if isinstance(data, MemoryTable):
        return data
    if isinstance(data, tuple | list) and len(data) == 2 and (found := _in_memory(data[0])):
        return _labelled(found, np.asarray(data[1]))
    if found := _in_memory(data):
        return found
    paths = tuple(data) if isinstance(data, Iterable) and not isinstance(data, str) else (data,)
    for path in paths:
        if not isinstance(path, str | os.PathLike):
            raise InputError(
                f"the data is or holds a {type(path).__name__}; give paths, a pandas, Polars or "
                "Arrow table, or (X, y) with X a NumPy or SciPy matrix"
            )
    return Files(paths, **options._asdict())


def _in_memory(data: Any) -> MemoryTable | None:
    if isinstance(data, Mapping) or (hasattr(data, "shape") and hasattr(data, "columns")):
        return _from_frame(data)
    return _from_matrix(data) if getattr(data, "ndim", None) == 2 else None


def _labelled(found: MemoryTable, labels: Any) -> MemoryTable:
    if labels.shape not in ((len(found),), (len(found), 1)):
        raise InputError(f"X has {len(found)} rows and y has the shape {labels.shape}")
    if MATRIX_LABEL in found.table.column_names:
        raise InputError("X has a column named y; give one table, and name its label with label=")
    table = found.table.append_column(MATRIX_LABEL, _arrow_column(labels.ravel()))
    return replace(found, table=table, name="(X, y)", label=MATRIX_LABEL)


def _from_frame(frame: Any) -> MemoryTable:
    if isinstance(frame, Mapping):
        are_lists = all(
            isinstance(it, Sized) and not isinstance(it, str | bytes | Mapping | Set)
            for it in frame.values()
        )
        if not are_lists or len(set(map(len, frame.values()))) != 1:
            raise InputError(
                "a dict of data must give each column a list, all of one length "
                '(in pandas, to_dict("list"))'
            )
        columns = list(map(_arrow_column, frame.values()))
        return MemoryTable(pa.table(columns, names=list(map(str, frame))), "the dict")
    pandas, polars = map(sys.modules.get, ("pandas", "polars"))
    if polars and isinstance(frame, polars.DataFrame):
        # Arrow has no 128-bit integers, which is how Polars reads unsigned 64-bit ids from text.
        frame = frame.cast({n: str for n, it in frame.schema.items() if str(it).endswith("Int128")})
    if not (pandas and isinstance(frame, pandas.DataFrame)):
        # Polars gives views unless it is asked in its own way, and early pyarrow cannot cast them.
        return MemoryTable(pa.table(getattr(frame, "to_arrow", lambda: frame)()), "the table")
    if any(frame.index.names) and not set(frame.index.names) & set(frame.columns):
        frame = frame.reset_index()
    columns = [_arrow_column(column) for _, column in frame.items()]
    return MemoryTable(pa.table(columns, names=list(map(str, frame.columns))), "the data frame")


def _arrow_column(values: Any) -> Any:
    with suppress(pa.ArrowException, OverflowError):
        array = pa.array(values, from_pandas=True)
        if not (pa.types.is_list(array.type) and set in map(type, values)):
            return array
    # Numbers and words in one column are read as the text that a file would hold.
    objects = np.fromiter(values, object, len(values))
    is_list = any(isinstance(cell, _LISTS) for cell in objects)
    return pa.array(np.frompyfunc(_as_list if is_list else _as_text, 1, 1)(objects))


def _as_text(cell: Any) -> str:
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return "" if cell is None else str(cell)


def _as_list(cell: Any) -> list[str]:
    items = list(map(_as_text, cell if isinstance(cell, _LISTS) else [cell]))
    return sorted(items) if isinstance(cell, Set) else items  # a set's order varies by process


def _from_matrix(matrix: Any) -> MemoryTable:
    try:
        if hasattr(matrix, "tocsr"):
            rows = matrix.tocsr()
            offsets, indices, given = rows.indptr, rows.indices, rows.data
        else:
            dense = np.ma.filled(np.ma.asarray(matrix, np.float32), np.nan).view(np.ndarray)
            stored = dense != 0
            offsets, given = np.append(0, np.cumsum(stored.sum(axis=1))), dense[stored]
            places = np.arange(dense.shape[1], dtype=np.int32)
            indices = np.broadcast_to(places, dense.shape)[stored]
        values = given.astype(np.float32, casting="same_kind", copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"X must hold numbers ({error}); give words in a data frame") from None
    table = pa.table([_sparse_rows(offsets, indices, values)], names=[MATRIX_FEATURES])
    found = MemoryTable(table, "X", matrix.shape[1])
    large = np.flatnonzero((values >= _LARGEST_EXACT) | (values <= -_LARGEST_EXACT))
    if len(large := large[np.isfinite(values[large])]):
        given = given if hasattr(matrix, "tocsr") else np.asarray(matrix)[stored]
        found.exact_rows = _sparse_rows(
            offsets + large.searchsorted(offsets),
            np.insert(indices, large + 1, indices[large]),
            np.insert(values, large + 1, given[large].astype(np.float64) - values[large]),
        )
    return found


def _sparse_rows(offsets: Any, indices: Any, values: Any) -> Any:
    entries = pa.StructArray.from_arrays([array_of(indices), array_of(values)], ["index", "value"])
    return pa.LargeListArray.from_arrays(array_of(offsets.astype(np.int64)), entries)


def _contents(column: Any) -> list[Any]:
    """Return NumPy arrays that differ if the cells of ``column`` do. Checkpoints depend on them."""
    array = arrow.without_views(arrow.whole(column))
    array = getattr(array, "storage", array)
    array = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
    nulls = arrow.nulls_of(array)
    if pa.types.is_struct(array.type):
        return [nulls, *(values for field in array.flatten() for values in _contents(field))]
    if hasattr(array, "value_lengths"):
        return [*_contents(array.value_lengths()), *_contents(array.flatten())]
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return [nulls, arrow.values_of(array)[~nulls]]
    if pa.types.is_boolean(array.type):
        truths = np.where(nulls, 2, arrow.bits_of(array))
        return [nulls, arrow.cells_from(["False", "True", ""]).hash()[truths]]
    try:
        text = array if arrow.is_text(array.type) else array.cast(pa.string())
        return [nulls, arrow.text_cells(text).hash()]
    except pa.ArrowException:
        return [nulls]  # nothing can be learned from such a column
