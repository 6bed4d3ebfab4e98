"""``mpips.load``: a saved model as read-only tables and arrays, without MPI."""

from __future__ import annotations

import math
import os
import resource
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mpips._checkpoint.files import DamagedError, FileReader
from mpips._checkpoint.in_memory import Datasets, HeldFile, datasets_of
from mpips._checkpoint.layers import Layer, layers_of, stored_rows
from mpips._checkpoint.listing import locate
from mpips._checkpoint.manifest import Manifest, require_readable
from mpips._checkpoint.names import SavedNames
from mpips._checkpoint.shards import ShardRecord, array_path, table_path
from mpips._checkpoint.snapshot import CHUNK_BYTES, Snapshot
from mpips._checkpoint.states import States
from mpips._checks import share, whole
from mpips._kernels.store.row_index import RowIndex
from mpips._store.arguments import checked_out, default_row, delivered, require_inside
from mpips._store.array_spec import ArraySpec
from mpips._store.table_spec import TableSpec
from mpips.data.columns.refitting import follow_checkpoint
from mpips.errors import CheckpointError
from mpips.keys import Keys, as_keys

Shards = list[tuple[ShardRecord, FileReader]]
M = TypeVar("M")


class SavedTable:
    """A read-only table. Each shard is verified when it is first read."""

    def __init__(self, spec: TableSpec, manifest: Manifest, readers: dict[str, FileReader]) -> None:
        self.name = spec.name
        self.dim = spec.dim
        self.dtype = np.dtype(spec.dtype)
        self._spec, self._manifest, self._readers = spec, manifest, readers
        self._stored_type = spec.record["values"].base
        self._keys = table_path(spec.name, "keys")
        self._values = table_path(spec.name, "values")
        self._sizes = {
            server: stored_rows(shard, spec.name)
            for server, shard in enumerate(manifest.shards)
            if spec.name in shard["tables"]
        }

    def __len__(self) -> int:
        return sum(self._sizes.values())

    def __deepcopy__(self, memo: dict[int, Any]) -> SavedTable:
        return self  # it never changes

    def __repr__(self) -> str:
        return f"<saved table {self.name!r}: {len(self)} keys, dim {self.dim}, {self.dtype}>"

    def pull(
        self, keys: ArrayLike, out: NDArray[Any] | None = None, *, default: ArrayLike | None = None
    ) -> NDArray[Any]:
        """Return the rows of ``keys``; a missing key gives ``default``, or its initial value.

        The first call indexes the keys in memory. The values stay on disk.
        """
        spec, wanted = self._spec, as_keys(keys)
        flat = wanted.reshape(-1)
        require_inside(spec, flat)
        values = checked_out(spec, out, (*wanted.shape, self.dim))
        fill = None if default is None else default_row(spec, default)
        rows, missing = values.reshape(len(flat), self.dim), np.empty(len(flat), np.bool_)
        stored = np.zeros(rows.shape, self._stored_type) if spec.storage else rows
        self._index.gather(flat, stored.view(np.uint8), missing.view(np.uint8))
        if spec.storage:
            rows[:] = stored
        if missing.any():
            rows[missing] = spec.initial_rows(flat[missing]) if fill is None else fill
        return delivered(values, out)

    def contains(self, keys: ArrayLike) -> NDArray[np.bool_]:
        """Return which keys have a stored row, in the shape of ``keys``."""
        wanted = as_keys(keys)
        flat = wanted.reshape(-1)
        require_inside(self._spec, flat)
        return self._index.contains(flat).reshape(wanted.shape)

    def sample(
        self, count: int, seed: int | np.random.Generator | None = None
    ) -> NDArray[np.uint64]:
        """Draw ``count`` stored keys, each equally likely, with replacement."""
        keys = np.empty(
            whole(f"{self._spec}: the count of keys to draw", count, least=0), np.uint64
        )
        if count and not len(self):
            raise ValueError(f"{self._spec} has no keys to draw")
        places = np.random.default_rng(seed).integers(len(self), size=count)
        for layer in self._layers:
            layer.reader.verify(self._keys)
            stored = layer.reader.map(self._keys)
            if (current := layer.current(stored)) is not None:
                stored = stored[current]
            here = (places >= 0) & (places < len(stored))
            keys[here] = stored[places[here]]
            places -= len(stored)
        return keys

    def scan(
        self, part: tuple[int, int] | None = None
    ) -> Iterator[tuple[NDArray[np.uint64], NDArray[Any]]]:
        """Yield ``(keys, values)`` batches of the table, or of share ``i`` of ``n``."""
        (index, parts), total = share(part), sum(layer.rows for layer in self._layers)
        begin, end = total * index // parts, total * (index + 1) // parts
        size = max(1, CHUNK_BYTES // (8 + self.dim * self.dtype.itemsize))
        for layer in self._layers:
            reader, rows, _ = layer
            for start in range(max(begin, 0), min(end, rows), size):
                reader.verify(self._keys, self._values)
                keys = np.empty(min(size, min(end, rows) - start), np.uint64)
                values = np.empty((len(keys), self.dim), self._stored_type)
                reader.read_into(self._keys, start, keys)
                reader.read_into(self._values, start * self.dim, values)
                if (current := layer.current(keys)) is not None:
                    keys, values = keys[current], values[current]
                if len(keys):
                    yield keys, values.astype(self.dtype, copy=False)
            begin, end = begin - rows, end - rows

    @cached_property
    def _layers(self) -> list[Layer]:
        def reader_of(shard: ShardRecord) -> FileReader:
            return self._readers[shard["file"]]

        servers = (layers_of(self._manifest, self.name, s, reader_of) for s in self._sizes)
        return [layer for layer in chain(*servers) if layer.rows]

    @cached_property
    def _index(self) -> RowIndex:
        index = RowIndex(len(self), self.dim * self._stored_type.itemsize)
        for layer in self._layers:
            layer.reader.verify(self._keys, self._values)
            keys = np.asarray(layer.reader.map(self._keys), np.uint64)
            values = np.asarray(layer.reader.map(self._values), self._stored_type)
            current = layer.current(keys)
            chosen = None if current is None else current.view(np.uint8)
            index.add(keys, values.view(np.uint8), chosen)
        return index


class SavedArray:
    """A read-only dense array: ``pull()`` or ``numpy.asarray`` reads it."""

    def __init__(self, spec: ArraySpec, shards: Shards) -> None:
        self.name = spec.name
        self.shape = tuple(spec.shape)
        self.dtype = np.dtype(spec.dtype)
        self._spec, self._values = spec, array_path(spec.name, "values")
        self._slices = sorted(
            (
                (held["begin"], held["end"], reader)
                for shard, reader in shards
                if (held := shard["arrays"].get(spec.name))
            ),
            key=lambda held: held[:2],
        )

    def __repr__(self) -> str:
        return f"<saved array {self.name!r}: shape {self.shape}, {self.dtype}>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.pull(), dtype)

    def __getitem__(self, index: Any) -> Any:
        return self._whole[index]

    def pull(self, out: NDArray[Any] | None = None) -> NDArray[Any]:
        """Return the whole array."""
        values = checked_out(self._spec, out, self.shape)
        flat = values.reshape(math.prod(self.shape))
        for begin, end, reader in self._slices:
            reader.verify(self._values)
            reader.read_into(self._values, 0, flat[begin:end])
        return delivered(values, out)

    def _chunks(self) -> Iterator[NDArray[Any]]:
        """Yield the flattened array piece by piece."""
        size = CHUNK_BYTES // self.dtype.itemsize
        for begin, end, reader in self._slices:
            reader.verify(self._values)
            for start in range(0, end - begin, size):
                chunk = np.empty(min(size, end - begin - start), self.dtype)
                yield reader.read_into(self._values, start, chunk)

    @cached_property
    def _whole(self) -> NDArray[Any]:
        whole = self.pull()
        whole.flags.writeable = False
        return whole


class SavedModel(Mapping[str, Any]):
    """The tables and arrays of one checkpoint, by name.

    ``step`` is its clock, ``path`` its folder and ``states[i]`` worker i's ``ps.state``. All of it
    stays readable even if a running job drops the checkpoint.
    """

    def __init__(self, snapshot: Snapshot, held: Mapping[str, Datasets] | None = None) -> None:
        """``held`` are the contents of its files, if they are not to be read from the folder."""
        manifest = snapshot.manifest
        self.path = snapshot.path
        self.step = manifest.clock
        self._manifest = manifest
        files = list(chain(manifest.shards, *manifest.earlier_shards))
        # Each mapped dataset holds a descriptor of its own.
        mapped = len(files) * (1 + len(manifest.tables)) + 5 * len(manifest.names)
        _allow_open_files(mapped + len(manifest.states))
        self._readers = readers = {
            record["file"]: FileReader(self.path, record)
            if held is None
            else HeldFile(self.path, record, held[record["file"]])
            for record in manifest.files
        }
        self.states = States(snapshot.path, manifest.states, readers)
        shards = [(shard, readers[shard["file"]]) for shard in manifest.shards]
        tables = {name: SavedTable(s, manifest, readers) for name, s in manifest.tables.items()}
        unmarked = {self.path: partial(_holds, list(tables.values()), self.states)}
        follow_checkpoint(manifest.column_checksums, unmarked if manifest.hides_old_columns else {})
        has_row = partial(_has_row, list(tables.values())) if manifest.earlier_shards else None
        self._names = SavedNames(readers, manifest.names, has_row)
        self._members = {
            **tables,
            **{name: SavedArray(spec, shards) for name, spec in manifest.arrays.items()},
        }

    def names(self, keys: ArrayLike) -> list[Any]:
        """Return the strings that ``ps.name_keys`` gave ``keys``, as a list of the same shape.

        A key without a name, or without a row in any table, gives ``None``.
        """
        wanted = as_keys(keys)
        strings, named = self._names.look_up(wanted.reshape(-1))
        names = np.array(strings.to_list(), object)
        names[~named] = None
        return names.reshape(wanted.shape).tolist()

    def __getstate__(self) -> dict[str, Any]:
        """Return the checkpoint as it is stored, so that later releases can open a pickle too."""
        return {
            "path": str(self.path),
            "format_version": self._manifest.format_version,
            "manifest": self._manifest.to_json(),
            "files": {name: datasets_of(file) for name, file in self._readers.items()},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        path, version = Path(state["path"]), state["format_version"]
        require_readable(path, version)
        manifest = Manifest.from_json(state["manifest"], version)
        SavedModel.__init__(self, Snapshot(path, manifest), state["files"])

    def _verify(self, part: tuple[int, int] | None = None) -> None:
        """Raise ``CheckpointError`` unless every byte of this share of the files is as written."""
        Snapshot(self.path, self._manifest).verify(*share(part))

    def _input_files(self) -> list[str]:
        """Return the files that the run has read, as far as its checkpoint tells."""
        datasets = self._manifest.datasets.values()
        return [file[0] for dataset in datasets for file in dataset["input"]["files"]]

    def __getitem__(self, name: str) -> Any:
        if name not in self._members:
            raise KeyError(f"{self.path} has no table or array {name!r}; it has {list(self)}")
        return self._members[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    def __repr__(self) -> str:
        return f"<saved model {self.path}: {', '.join(self)}>"


def _has_row(tables: list[SavedTable], keys: Keys) -> NDArray[np.bool_]:
    return np.any([table._index.contains(keys) for table in tables], axis=0)


def _holds(tables: list[SavedTable], states: States, keys: Keys) -> NDArray[np.bool_]:
    """Mark the keys that a user's own program has stored. Built-in runs save their ``Columns``."""
    with suppress(CheckpointError):  # it is raised again if the program uses what is damaged
        run = states[0].get("run") if states else None
        if not (isinstance(run, dict) and "application" in run):
            return _has_row(tables, keys)
    return np.zeros(len(keys), np.bool_)


def open_model(
    kind: Callable[[Snapshot], M], dir: str | os.PathLike[str], tag: str | None = None
) -> M:
    """Open the newest checkpoint in ``dir``, or the one with ``tag``, as a ``kind``."""
    path = locate(dir, tag)
    while True:
        try:
            return kind(Snapshot.open(path))
        except DamagedError:
            # A running job may have replaced it just now.
            tried, path = path, locate(dir, tag)
            if path == tried:
                raise


def load(dir: str | os.PathLike[str], tag: str | None = None) -> SavedModel:
    """Open a checkpoint's tables and arrays, whichever program made them."""
    return open_model(SavedModel, dir, tag)


def _allow_open_files(count: int) -> None:
    """Raise the soft limit, often 1024, for a checkpoint of very many servers."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft < 2 * count:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, soft + 2 * count), hard))
