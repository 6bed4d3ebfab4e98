"""Writes one server's part of a checkpoint."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NotRequired, TypedDict

import numpy as np
from numpy.typing import DTypeLike, NDArray
from zlib_ng import zlib_ng

from mpips._checkpoint.files import FileRecord, FileWriter, create_file, group_name
from mpips._files import writing
from mpips._kernels.store.aggregate import all_finite
from mpips._store.array_spec import ArraySpec
from mpips._store.table_spec import TableSpec
from mpips.errors import CheckpointError
from mpips.keys import KeyRange

Rows = tuple[NDArray[Any], ...]
"""Keys, values and state, and then the table's other ``row_fields``."""
PackedSketches = dict[str, tuple[int, bytes]]
"""The checksum of each table's admission counts, and those counts compressed."""
_ARRAY_CHUNK = 1 << 20


class TablePart(NamedTuple):
    """A server's rows of a table: ``rows`` in all, in chunks.

    With ``gone`` they are only those written since the last save, and ``stored`` counts all.
    """

    spec: TableSpec
    range: KeyRange
    rows: int
    chunks: Iterable[Rows]
    sketch: NDArray[np.uint16] | None = None
    losses: tuple[int, int, int] = (0, 0, 0)
    gone: NDArray[np.uint64] | None = None
    stored: int = 0


class ArrayPart(NamedTuple):
    """A server's elements ``[begin, end)`` of a flattened array; ``state`` is ``[planes, n]``."""

    spec: ArraySpec
    begin: int
    end: int
    values: NDArray[Any]
    state: NDArray[Any]
    steps: int


class TableRecord(TypedDict):
    begin: int
    end: int
    rows: int
    stored: NotRequired[int]  # only if the rows are changes to an earlier file's
    losses: NotRequired[list[int]]


class ArrayRecord(TypedDict):
    begin: int
    end: int
    steps: int


class ShardRecord(FileRecord):
    tables: dict[str, TableRecord]
    arrays: dict[str, ArrayRecord]


def row_fields(spec: TableSpec) -> dict[str, np.dtype[Any]]:
    """Return the datasets that have an entry for each row, and the type of that entry."""
    names = [
        name
        for name in ("values", "state", "writes", "stamps")
        if name in (spec.record.names or ())
    ]
    return {"keys": np.dtype(np.uint64), **{name: spec.record[name] for name in names}}


def table_path(name: str, field: str) -> str:
    return f"tables/{group_name(name)}/{field}"


def array_path(name: str, field: str) -> str:
    return f"arrays/{group_name(name)}/{field}"


def write_shard(
    staging: Path,
    server: int,
    tables: Sequence[TablePart],
    arrays: Sequence[ArrayPart] = (),
    packed: PackedSketches | None = None,
) -> ShardRecord:
    """Write and sync one shard file, and return its entry for the manifest (plain JSON values).

    A server passes the same ``packed`` to every call, so that unchanged counts are packed once.
    """
    packed = {} if packed is None else packed
    layout: dict[str, tuple[DTypeLike, Sequence[int]]] = {}
    small: dict[str, NDArray[Any]] = {}
    for table in tables:
        spec = table.spec
        for field, entry in row_fields(spec).items():
            layout[table_path(spec.name, field)] = entry.base, [table.rows, *entry.shape]
        if table.gone is not None:
            small[table_path(spec.name, "gone")] = table.gone
        if table.sketch is not None:
            counts = np.ascontiguousarray(table.sketch, "<u2").data
            if packed.get(spec.name, [None])[0] != (checksum := zlib_ng.crc32(counts)):
                runs = zlib_ng.compressobj(1, strategy=zlib_ng.Z_RLE)  # most counts are zero
                packed[spec.name] = checksum, runs.compress(counts) + runs.flush()
            small[table_path(spec.name, "sketch")] = np.frombuffer(packed[spec.name][1], np.uint8)
    layout |= {name: (data.dtype, data.shape) for name, data in small.items()}
    for array in arrays:
        name, size = array.spec.name, array.end - array.begin
        layout[array_path(name, "values")] = array.spec.dtype, [size]
        layout[array_path(name, "state")] = array.spec.dtype, [len(array.state), size]

    path = Path(staging, f"shard-{server:05d}.h5")
    with writing(path), create_file(path, layout) as writer:
        for table in tables:
            _write_rows(writer, table)
        for name, data in small.items():
            writer.append(name, data)
        for array in arrays:
            _write_slice(writer, array)
    return {
        **writer.record,
        "tables": {part.spec.name: _record_of(part) for part in tables},
        "arrays": {
            part.spec.name: ArrayRecord(
                begin=int(part.begin), end=int(part.end), steps=int(part.steps)
            )
            for part in arrays
        },
    }


def _record_of(part: TablePart) -> TableRecord:
    record = TableRecord(begin=part.range.begin, end=part.range.end, rows=int(part.rows))
    if part.gone is not None:
        record["stored"] = part.stored
    if part.spec.aged:
        record["losses"] = list(part.losses)
    return record


def _write_rows(writer: FileWriter, table: TablePart) -> None:
    for chunk in table.chunks:
        keys, values, *_ = chunk = tuple(map(np.ascontiguousarray, chunk))
        # A float16 row that would overflow is refused when it is written.
        if not table.spec.storage and (row := _first_not_finite(values)) is not None:
            raise _diverged(f"table {table.spec.name!r}", f"key {keys[row]}")
        for field, data in zip(row_fields(table.spec), chunk, strict=True):
            writer.append(table_path(table.spec.name, field), data)


def _write_slice(writer: FileWriter, array: ArrayPart) -> None:
    name = array.spec.name
    for start in range(0, len(array.values), _ARRAY_CHUNK):
        values = array.values[start : start + _ARRAY_CHUNK]
        if (index := _first_not_finite(values)) is not None:
            raise _diverged(f"array {name!r}", f"flat index {array.begin + start + index}")
        writer.append(array_path(name, "values"), values)
    for plane in array.state:
        writer.append(array_path(name, "state"), plane)


def _first_not_finite(values: NDArray[Any]) -> int | None:
    if all_finite(np.ascontiguousarray(values)):
        return None
    return int(np.argwhere(~np.isfinite(values))[0, 0])


def _diverged(what: str, where: str) -> CheckpointError:
    return CheckpointError(
        f"{what} holds NaN or infinity at {where}, so it was not saved and earlier checkpoints "
        "are kept; training has diverged: lower the learning rate or scale the input"
    )
