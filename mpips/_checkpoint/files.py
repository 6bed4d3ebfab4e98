"""HDF5 files of plain contiguous datasets, every byte of which is under a checksum.

h5py only lays a file out, in memory; the bytes then move by ordinary system calls. So HDF5 never
asks for a file lock, never meets a full disk (from which it does not recover) and never parses a
damaged file, and reads and writes release the GIL.
"""

import errno
import io
import math
import os
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
from numpy.typing import DTypeLike, NDArray
from zlib_ng.zlib_ng import crc32

from mpips._files import writing
from mpips.errors import CheckpointError

# Small enough to stay in the processor's cache between a read and its checksum.
_CHECKSUM_BYTES = 1 << 19
# A save would otherwise fill the page cache, which counts against the job's memory limit.
_BYTES_BETWEEN_DROPS = 1 << 25
HDF5_VERSIONS = ("v110", "v110")


class DamagedError(CheckpointError):
    """A file of a checkpoint is missing, or is not as it was written."""


class DatasetRecord(TypedDict):
    offset: int
    dtype: str
    shape: list[int]
    crc32: int


class FileRecord(TypedDict):
    file: str
    size: int
    crc32: int  # of the bytes outside the datasets
    datasets: dict[str, DatasetRecord]


def group_name(name: str) -> str:
    """Return ``name`` as one component of an HDF5 path."""
    escaped = name.replace("%", "%25").replace("/", "%2F")
    return "%2E" if escaped == "." else escaped


def _bytes_of(array: NDArray[Any]) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def extent(dataset: DatasetRecord) -> tuple[int, int]:
    """Return where the dataset's bytes begin and end."""
    size = math.prod(dataset["shape"]) * np.dtype(dataset["dtype"]).itemsize
    return dataset["offset"], dataset["offset"] + size


def _gaps(record: FileRecord) -> Iterator[tuple[int, int]]:
    """Yield the byte ranges that belong to no dataset."""
    position = 0
    for begin, end in sorted(map(extent, record["datasets"].values())):
        if begin < end:
            yield position, begin
            position = end
    yield position, record["size"]


class _SparseFile(io.RawIOBase):
    """A file in memory that stores only what is written, so holes cost nothing."""

    def __init__(self) -> None:
        self.writes: list[tuple[int, bytes]] = []
        self.size = self._position = 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def truncate(self, size: int | None = None) -> int:
        self.size = self._position if size is None else size
        return self.size

    def write(self, data: Any) -> int:
        self.writes.append((self._position, bytes(data)))
        self.size = max(self.size, self.seek(len(data), os.SEEK_CUR))
        return len(data)

    def readinto(self, buffer: Any) -> int:
        begin, end = self._position, self.seek(len(buffer), os.SEEK_CUR)
        content = bytearray(end - begin)
        for offset, data in self.writes:
            low, high = max(begin, offset), min(end, offset + len(data))
            if low < high:
                content[low - begin : high - begin] = data[low - offset : high - offset]
        memoryview(buffer).cast("B")[:] = content
        return len(content)


@lru_cache(8)
def _laid_out(
    layout: tuple[tuple[str, str, tuple[int, ...]], ...],
) -> tuple[_SparseFile, dict[str, DatasetRecord]]:
    """Return an HDF5 file without its data, and where that goes.

    It is remembered, since it is most of a small file's cost, and the next save often has the same.
    """
    import h5py

    datasets, skeleton = {}, _SparseFile()
    with h5py.File(skeleton, "w", libver=HDF5_VERSIONS) as hdf5:
        for name, dtype, shape in layout:
            settings = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            settings.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            dataset = hdf5.create_dataset(name, shape, dtype, dcpl=settings, fill_time="never")
            offset = dataset.id.get_offset() if dataset.size else 0
            sizes = list(dataset.shape)
            datasets[name] = DatasetRecord(offset=offset, dtype=dtype, shape=sizes, crc32=0)
    return skeleton, datasets


class FileWriter:
    """Fills datasets whose shapes are known beforehand, each from its start to its end."""

    def __init__(self, file: io.FileIO, layout: Mapping[str, tuple[DTypeLike, Sequence[int]]]):
        self._file = file
        self._cached_bytes = 0
        shapes = ((name, np.dtype(kind).str, (*shape,)) for name, (kind, shape) in layout.items())
        skeleton, empty = _laid_out(tuple(shapes))
        datasets = {name: dataset.copy() for name, dataset in empty.items()}
        for offset, data in skeleton.writes:
            self._write(offset, memoryview(data))
        file.truncate(skeleton.size)
        name = os.path.basename(str(file.name))
        self.record = FileRecord(file=name, size=skeleton.size, crc32=0, datasets=datasets)
        self._positions = {name: dataset["offset"] for name, dataset in datasets.items()}

    def append(self, name: str, array: NDArray[Any]) -> None:
        """Add the elements of ``array``, in C order, to a dataset."""
        dataset = self.record["datasets"][name]
        data = _bytes_of(np.ascontiguousarray(array, dataset["dtype"]))
        dataset["crc32"] = crc32(data, dataset["crc32"])
        self._write(self._positions[name], data)
        self._positions[name] += len(data)

    def finish(self) -> None:
        """Complete ``record`` and make the file durable."""
        for name, dataset in self.record["datasets"].items():
            if self._positions[name] != extent(dataset)[1]:
                raise RuntimeError(f"{name} did not get the {dataset['shape']} elements announced")
        for begin, end in _gaps(self.record):
            gap = os.pread(self._file.fileno(), end - begin, begin)
            self.record["crc32"] = crc32(gap, self.record["crc32"])
        os.fsync(self._file.fileno())

    def _write(self, offset: int, data: memoryview) -> None:
        while data:
            written = os.pwrite(self._file.fileno(), data, offset)
            offset, data = offset + written, data[written:]
            self._cached_bytes += written
        if self._cached_bytes >= _BYTES_BETWEEN_DROPS:
            # Linux starts to write the new pages out, and frees those that are out already.
            os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            self._cached_bytes = 0


@contextmanager
def create_file(
    path: Path, layout: Mapping[str, tuple[DTypeLike, Sequence[int]]]
) -> Iterator[FileWriter]:
    """Yield a writer for a new file with datasets ``{name: (dtype, shape)}``, and sync it."""
    with io.FileIO(path, "w+") as file:
        writer = FileWriter(file, layout)
        yield writer
        writer.finish()


def write_file(path: Path, datasets: Mapping[str, NDArray[Any]]) -> FileRecord:
    """Write and sync a file of whole arrays, and return its entry for the manifest."""
    layout = {name: (data.dtype, data.shape) for name, data in datasets.items()}
    with writing(path), create_file(path, layout) as writer:
        for name, data in datasets.items():
            writer.append(name, data)
    return writer.record


class FileReader:
    """An open file of a checkpoint. It stays readable after the checkpoint is deleted."""

    def __init__(self, folder: Path, record: FileRecord) -> None:
        self.path = folder / record["file"]
        self._record = record
        self._verified: set[str] = set()
        with self._reading():
            self._file = io.FileIO(self.path)
            weakref.finalize(self, self._file.close)
            size = os.fstat(self._file.fileno()).st_size
        if size != record["size"]:
            raise DamagedError(f"{self.path} has {size} bytes, but {record['size']} were written")

    def verify(self, *names: str) -> None:
        """Check these datasets, or with no names every byte, unless that has been done."""
        if not names:
            self._check(list(_gaps(self._record)), self._record["crc32"], "its HDF5 structure")
        for name in names or self._record["datasets"]:
            if name not in self._verified:
                dataset = self._record["datasets"][name]
                self._check([extent(dataset)], dataset["crc32"], name)
                self._verified.add(name)

    def read(self, name: str) -> NDArray[Any]:
        """Return a whole dataset."""
        dataset = self._record["datasets"][name]
        return self.read_into(name, 0, np.empty(dataset["shape"], dataset["dtype"]))

    def read_into(self, name: str, first: int, out: NDArray[Any]) -> NDArray[Any]:
        """Fill and return the contiguous ``out``, from element ``first`` of a flattened dataset."""
        dataset = self._record["datasets"][name]
        self._fill(_bytes_of(out), dataset["offset"] + first * out.itemsize)
        if np.dtype(dataset["dtype"]).isnative != out.dtype.isnative:
            out.byteswap(inplace=True)
        return out

    def map(self, name: str) -> NDArray[Any]:
        """Return a dataset as a read-only array, paged in on demand."""
        dataset = self._record["datasets"][name]
        shape = tuple(dataset["shape"])
        if 0 in shape:
            return np.empty(shape, dataset["dtype"])
        return np.asarray(np.memmap(self._file, dataset["dtype"], "r", dataset["offset"], shape))

    def _check(self, extents: list[tuple[int, int]], expected: int, what: str) -> None:
        buffer = _bytes_of(np.empty(_CHECKSUM_BYTES, np.uint8))
        checksum = 0
        for begin, end in extents:
            for offset in range(begin, end, len(buffer)):
                piece = buffer[: end - offset]
                self._fill(piece, offset)
                checksum = crc32(piece, checksum)
        if checksum != expected:
            raise DamagedError(f"{self.path} is damaged: wrong checksum in {what}")

    def _fill(self, buffer: memoryview, offset: int) -> None:
        with self._reading():
            while buffer:
                count = os.preadv(self._file.fileno(), [buffer], offset)
                if not count:
                    raise DamagedError(f"{self.path} is cut short at byte {offset}")
                offset, buffer = offset + count, buffer[count:]

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise unreadable(self.path, error) from error


def unreadable(path: Path, error: OSError) -> CheckpointError:
    """Return the error for a failed read. Lack of permission, say, is no sign of damage."""
    if isinstance(error, FileNotFoundError):
        return DamagedError(f"{path} is missing")
    kind = DamagedError if error.errno == errno.EIO else CheckpointError
    return kind(f"cannot read {path}: {error.strerror}")
