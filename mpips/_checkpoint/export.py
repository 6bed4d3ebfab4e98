"""Writes a saved model as one file for other tools, streamed and without optimizer state."""

import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from numpy.lib.format import dtype_to_descr, write_array_header_1_0
from numpy.typing import NDArray

from mpips._checkpoint.files import create_file
from mpips._checkpoint.model import SavedArray, SavedModel, SavedTable
from mpips._checkpoint.names import SavedNames
from mpips._checkpoint.shards import array_path, table_path
from mpips._checkpoint.snapshot import CHUNK_BYTES
from mpips._checkpoint.strings import Strings
from mpips._files import output_file
from mpips._units import format_bytes
from mpips.data.tables.arrow import array_of, empty_table, scalar_of
from mpips.data.tables.writing import write_csv
from mpips.errors import InputError
from mpips.keys import Keys


@dataclass(frozen=True)
class SmallTable:
    """Rows in memory, which are written as a saved table's are."""

    name: str
    keys: Keys
    values: NDArray[Any]

    @property
    def dim(self) -> int:
        return self.values.shape[1]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    def __len__(self) -> int:
        return len(self.keys)

    def scan(self) -> Iterator[tuple[Keys, NDArray[Any]]]:
        yield self.keys, self.values


Table = SavedTable | SmallTable
Member = Table | SavedArray
Dataset = tuple[str, np.dtype[Any], tuple[int, ...], Iterable[NDArray[Any]]]

# Names in HDF5 and npz files are padded to the longest. Past both limits, that is refused.
_MOST_PADDED_WIDTH = 256
_MOST_PADDED_BYTES = 1 << 30


@dataclass(frozen=True)
class Names:
    """The saved names; but for some tables, a function that gives Arrow text for their keys."""

    saved: SavedNames
    by_table: Mapping[str, Callable[[Keys], Any]]

    def look_up(self, table: Table, keys: Keys) -> tuple[Strings, NDArray[np.bool_]]:
        if table.name in self.by_table:
            return Strings.of(self.by_table[table.name](keys)), np.ones(len(keys), bool)
        return self.saved.look_up(keys)


def export(
    model: SavedModel, chosen: Iterable[str | Member], path: Path, names: Names | None = None
) -> None:
    """Write some tables and arrays in the format that the suffix names, or else leave no trace."""
    write = _WRITERS.get(path.suffix.lower())
    if write is None:
        raise InputError(
            f"{path} names no export format; end it in {', '.join(_WRITERS)}, .vec, .onnx"
        )
    with output_file(path, model._input_files()) as partial:
        write([model[each] if isinstance(each, str) else each for each in chosen], names, partial)


def _datasets(members: Sequence[Member], names: Names | None, text: str) -> Iterator[Dataset]:
    """``text`` is NumPy's letter for the type of the names: S for bytes, or U."""
    for member in members:
        name, dtype = member.name, member.dtype
        if isinstance(member, SavedArray):
            yield array_path(name, "values"), dtype, member.shape, member._chunks()
            continue
        keys, values = (k for k, _ in member.scan()), (v for _, v in member.scan())
        yield table_path(name, "keys"), np.dtype(np.uint64), (len(member),), keys
        yield table_path(name, "values"), dtype, (len(member), member.dim), values
        if names:
            padded = np.dtype(f"{text}{_widest_name(member, names)}")
            chunks = _padded_names(member, names, padded)
            yield table_path(name, "names"), padded, (len(member),), chunks


def _widest_name(table: Table, names: Names) -> int:
    # Packed anew, since the escapes of bytes that are not UTF-8 are longer than they.
    chunks = (Strings.of(names.look_up(table, keys)[0].to_list()) for keys, _ in table.scan())
    width = max((int(np.diff(chunk.offsets).max()) for chunk in chunks), default=1)
    if width > _MOST_PADDED_WIDTH and width * len(table) > _MOST_PADDED_BYTES:
        raise InputError(
            f"a name in table {table.name!r} has {width:,} bytes, and this format pads all names "
            f"to that, {format_bytes(width * len(table))} in all; export to .parquet or .csv"
        )
    return max(width, 1)


def _padded_names(table: Table, names: Names, dtype: np.dtype[Any]) -> Iterator[NDArray[Any]]:
    size = max(1, CHUNK_BYTES // dtype.itemsize)
    for keys, _ in table.scan():
        for start in range(0, len(keys), size):
            chunk = np.array(names.look_up(table, keys[start : start + size])[0].to_list(), np.str_)
            yield (np.char.encode(chunk) if dtype.kind == "S" else chunk).astype(dtype)


def _write_hdf5(members: Sequence[Member], names: Names | None, path: Path) -> None:
    datasets = list(_datasets(members, names, "S"))
    with create_file(path, {name: (dtype, shape) for name, dtype, shape, _ in datasets}) as writer:
        for name, _, _, chunks in datasets:
            for chunk in chunks:
                writer.append(name, chunk)


def _write_npz(members: Sequence[Member], names: Names | None, path: Path) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for name, dtype, shape, chunks in _datasets(members, names, "U"):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                header = {"descr": dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
                write_array_header_1_0(file, header)
                file.writelines(chunk.data for chunk in chunks)


def _write_tsv(members: Sequence[Member], names: Names | None, path: Path) -> None:
    with path.open("wb") as file:
        write_csv(empty_table(_schema(members, names)), file, header=True, delimiter="\t")
        for member in members:
            # Escaped, a table's name needs no quotes and cannot be taken for a formula.
            label = quote(member.name, safe="/ ").replace("-", "%2D", member.name.startswith("-"))
            for table in _tables(member, names, label, _dim(member)):
                write_csv(table, file, header=False, delimiter="\t")


def _write_csv(members: Sequence[Member], names: Names | None, path: Path) -> None:
    with path.open("wb") as file:
        write_csv(empty_table(_schema(members, names)), file, header=True)
        for member in members:
            for table in _tables(member, names, member.name, max(map(_dim, members))):
                write_csv(table, file, header=False)


def _write_parquet(members: Sequence[Member], names: Names | None, path: Path) -> None:
    from pyarrow import parquet

    schema = _schema(members, names)
    with path.open("wb") as file, parquet.ParquetWriter(file, schema) as writer:
        for member in members:
            for table in _tables(member, names, member.name, max(map(_dim, members))):
                try:
                    writer.write_table(table.cast(schema))
                except ValueError as error:
                    raise InputError(
                        f"{member.name!r} does not fit the one type that all values in a Parquet "
                        f"file have ({error}); export it alone, with --table"
                    ) from None


def _dim(member: Member) -> int:
    return member.dim if isinstance(member, Table) else 1


def _columns(names: Names | None, width: int) -> list[str]:
    return ["table", "key", *(["name"] if names else []), *(f"value{i}" for i in range(width))]


def _schema(members: Sequence[Member], names: Names | None) -> Any:
    """Return the columns of a file that has a row for each key of each member."""
    import pyarrow as pa

    columns = _columns(names, max(map(_dim, members), default=1))
    dtypes = [member.dtype for member in members] or [np.dtype(np.float32)]
    types = {"table": pa.string(), "key": pa.uint64(), "name": pa.string()}
    value = pa.from_numpy_dtype(np.result_type(*dtypes))
    return pa.schema([(column, types.get(column, value)) for column in columns])


def _tables(member: Member, names: Names | None, label: str, width: int) -> Iterator[Any]:
    """Yield a member's rows as Arrow tables, filled up with nulls to ``width`` values."""
    import pyarrow as pa

    for keys, values in _rows(member):
        nulls = pa.nulls(len(keys))
        columns = [pa.repeat(scalar_of(label, pa.string()), len(keys)), array_of(keys)]
        if names and isinstance(member, Table):
            strings, named = names.look_up(member, keys)
            columns.append(strings.to_arrow(named))
        elif names:
            columns.append(nulls)
        columns += [*map(array_of, values.T), *[nulls] * (width - values.shape[1])]
        yield pa.table(columns, names=_columns(names, width))


def _rows(member: Member) -> Iterator[tuple[NDArray[np.uint64], NDArray[Any]]]:
    """Yield keys and rows; an array's keys are its flat indices."""
    if isinstance(member, Table):
        yield from member.scan()
        return
    start = 0
    for chunk in member._chunks():
        yield np.arange(start, start + len(chunk), dtype=np.uint64), chunk[:, None]
        start += len(chunk)


_WRITERS = {
    ".h5": _write_hdf5,
    ".hdf5": _write_hdf5,
    ".npz": _write_npz,
    ".parquet": _write_parquet,
    ".csv": _write_csv,
    ".tsv": _write_tsv,
}
