"""Writes a saved model as one file for other tools, streamed and without optimizer state."""

import os
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from numpy.lib.format import dtype_to_descr, write_array_header_1_0
from numpy.typing import NDArray

from mpips._checkpoint.files import create_file, writing
from mpips._checkpoint.model import SavedArray, SavedTable
from mpips._checkpoint.shards import array_path, table_path
from mpips.errors import InputError

Member = SavedTable | SavedArray
Dataset = tuple[str, np.dtype[Any], tuple[int, ...], Iterable[NDArray[Any]]]


def export(members: Sequence[Member], path: Path) -> None:
    """Write ``members`` in the format that the suffix names. A failure leaves no trace."""
    write = _WRITERS.get(path.suffix.lower())
    if write is None:
        raise InputError(f"{path} names no export format; end it in {', '.join(_WRITERS)}")
    partial = path.with_name(f".mpips-export-{os.getpid()}")
    with writing(path):
        try:
            write(members, partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def _datasets(members: Sequence[Member]) -> Iterator[Dataset]:
    for member in members:
        name, dtype = member.name, member.dtype
        if isinstance(member, SavedArray):
            yield array_path(name, "values"), dtype, member.shape, member._chunks()
        else:
            keys, values = (k for k, _ in member.scan()), (v for _, v in member.scan())
            yield table_path(name, "keys"), np.dtype(np.uint64), (len(member),), keys
            yield table_path(name, "values"), dtype, (len(member), member.dim), values


def _write_hdf5(members: Sequence[Member], path: Path) -> None:
    datasets = list(_datasets(members))
    with create_file(path, {name: (dtype, shape) for name, dtype, shape, _ in datasets}) as writer:
        for name, _, _, chunks in datasets:
            for chunk in chunks:
                writer.append(name, chunk)


def _write_npz(members: Sequence[Member], path: Path) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for name, dtype, shape, chunks in _datasets(members):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                header = {"descr": dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
                write_array_header_1_0(file, header)
                file.writelines(chunk.data for chunk in chunks)


def _write_tsv(members: Sequence[Member], path: Path) -> None:
    import pyarrow as pa
    from pyarrow import csv

    options = csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    width = max((m.dim for m in members if isinstance(m, SavedTable)), default=1)
    with path.open("wb") as file:
        file.write("\t".join(["table", "key", *(f"value{i}" for i in range(width))]).encode())
        file.write(b"\n")
        for member in members:
            # Escaped, a name cannot break a line or be taken for a formula.
            name = quote(member.name, safe="/ ").replace("-", "%2D", member.name.startswith("-"))
            for keys, values in _rows(member):
                columns = [pa.repeat(name, len(keys)), keys, *values.T]
                csv.write_csv(pa.table(columns, names=[""] * len(columns)), file, options)


def _rows(member: Member) -> Iterator[tuple[NDArray[np.uint64], NDArray[Any]]]:
    """Yield keys and rows; an array's keys are its flat indices."""
    if isinstance(member, SavedTable):
        yield from member.scan()
        return
    start = 0
    for chunk in member._chunks():
        yield np.arange(start, start + len(chunk), dtype=np.uint64), chunk[:, None]
        start += len(chunk)


_WRITERS = {".h5": _write_hdf5, ".hdf5": _write_hdf5, ".npz": _write_npz, ".tsv": _write_tsv}
