"""Reads a checkpoint back for a job, whatever its number of servers."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from zlib_ng import zlib_ng

from mpips._checkpoint.files import FileReader
from mpips._checkpoint.layers import Layer, layers_of, stored_rows
from mpips._checkpoint.manifest import Manifest, read_manifest
from mpips._checkpoint.names import NamesFile
from mpips._checkpoint.shards import Rows, ShardRecord, array_path, row_fields, table_path
from mpips._store.arguments import stray_key
from mpips._store.table_spec import TableSpec
from mpips.errors import CheckpointError
from mpips.keys import KeyRange, Keys

CHUNK_BYTES = 1 << 21


@dataclass(frozen=True)
class Snapshot:
    """One checkpoint. Reads do not check checksums: between them, the ranks ``verify`` first."""

    path: Path
    manifest: Manifest
    held_in: Path | None = None
    """Where a job has put its files, so that they outlive it."""

    @property
    def folder(self) -> Path:
        """The folder to read from."""
        return self.held_in or self.path

    @classmethod
    def open(cls, path: Path) -> "Snapshot":
        return cls(Path(path), read_manifest(Path(path)))

    def verify(self, part: int = 0, parts: int = 1) -> None:
        """Raise ``DamagedError`` unless every byte of this share of the files is as written."""
        for record in self.manifest.files[part::parts]:
            FileReader(self.folder, record).verify()

    def ranges(self, table: str) -> list[KeyRange]:
        """Return the range that each server held."""
        return [_range(shard, table) for shard in self.manifest.shards if table in shard["tables"]]

    def rows(
        self, spec: TableSpec, wanted: KeyRange, chunk_bytes: int = CHUNK_BYTES
    ) -> Iterator[Rows]:
        """Yield the ``row_fields`` of the saved rows whose position under ``spec`` is wanted.

        A chunk is valid until the next is asked for.
        """
        saved = self.manifest.tables[spec.name]
        size = max(1, chunk_bytes // (8 + saved.record.itemsize))
        buffers = {
            name: np.empty((size, *entry.shape), entry.base)
            for name, entry in row_fields(saved).items()
        }

        def read(layer: Layer, field: str, start: int) -> NDArray[Any]:
            buffer, path = buffers[field], table_path(spec.name, field)
            return layer.reader.read_into(
                path, start * buffer[0].size, buffer[: layer.rows - start]
            )

        for server, shard in self._overlapping(spec, wanted).items():
            held = _range(shard, spec.name)
            all_wanted = spec.key_range == saved.key_range and held.intersection(wanted) == held
            for layer in layers_of(
                self.manifest, spec.name, server, partial(FileReader, self.folder)
            ):
                for start in range(0, layer.rows, size):
                    keys = read(layer, "keys", start)
                    chosen = layer.current(keys)
                    if spec.key_range != saved.key_range:
                        _require_inside(spec, keys if chosen is None else keys[chosen])
                    if not all_wanted:
                        inside = _inside(spec.positions(keys), wanted)
                        chosen = inside if chosen is None else chosen & inside
                    if chosen is not None and not chosen.any():
                        continue
                    chunk = keys, *(read(layer, field, start) for field in list(buffers)[1:])
                    if chosen is None or chosen.all():
                        yield chunk
                    else:
                        yield tuple(data.compress(chosen, 0) for data in chunk)

    def expected_rows(self, spec: TableSpec, wanted: KeyRange) -> int:
        """Return about how many ``rows`` gives, or fewer where the manifest does not tell."""
        if spec.key_range != self.manifest.tables[spec.name].key_range:
            return 0
        total = 0
        for shard in self._overlapping(spec, wanted).values():
            held = _range(shard, spec.name)
            part = held.intersection(wanted)
            # Only mixed keys are sure to be spread evenly over a range.
            if part == held or spec.key_range is None:
                total += stored_rows(shard, spec.name) * part.size // held.size
        return total

    def losses(self, table: str, server: int, servers: int) -> tuple[int, int, int]:
        """Return a server's share of the counts of rows that went by age."""
        records = (shard["tables"][table] for shard in self.manifest.shards[server::servers])
        counts = [record.get("losses", [0, 0, 0]) for record in records]
        evicted, expired, turnover = map(sum, zip([0, 0, 0], *counts, strict=True))
        return evicted, expired, turnover

    def keys(self, spec: TableSpec, wanted: KeyRange) -> Iterator[Keys]:
        """Yield, in chunks, all keys of each whole shard that may hold positions in ``wanted``."""
        size = CHUNK_BYTES // 8
        for shard in self._overlapping(spec, wanted).values():
            reader, total = FileReader(self.folder, shard), shard["tables"][spec.name]["rows"]
            for start in range(0, total, size):
                keys = np.empty(min(size, total - start), np.uint64)
                yield reader.read_into(table_path(spec.name, "keys"), start, keys)

    def name_files(self) -> list[NamesFile]:
        return [NamesFile(self.folder, record) for record in self.manifest.names]

    def sketches(self, spec: TableSpec, wanted: KeyRange) -> Iterator[NDArray[np.uint16]]:
        """Yield the admission sketch of each shard that may have counted keys in ``wanted``."""
        name = table_path(spec.name, "sketch")
        for shard in self._overlapping(spec, wanted).values():
            if name in shard["datasets"]:
                packed = FileReader(self.folder, shard).read(name)
                yield np.frombuffer(zlib_ng.decompress(packed.data), "<u2")

    def read_array(
        self, name: str, begin: int, values: NDArray[Any], state: NDArray[Any] | None = None
    ) -> int:
        """Fill ``values[n]`` and ``state[planes, n]`` from flat index ``begin`` of an array.

        Returns the highest step count among the slices read.
        """
        steps = 0
        for shard in self.manifest.shards:
            if not (held := shard["arrays"].get(name)):
                continue
            low, high = max(begin, held["begin"]), min(begin + len(values), held["end"])
            if low >= high:
                continue
            reader = FileReader(self.folder, shard)
            target, first = slice(low - begin, high - begin), low - held["begin"]
            reader.read_into(array_path(name, "values"), first, values[target])
            for index, plane in enumerate(() if state is None else state):
                start = index * (held["end"] - held["begin"]) + first
                reader.read_into(array_path(name, "state"), start, plane[target])
            steps = max(steps, held["steps"])
        return steps

    def _overlapping(self, spec: TableSpec, wanted: KeyRange) -> dict[int, ShardRecord]:
        # With another key range, old positions say nothing about new ones.
        moved = spec.key_range != self.manifest.tables[spec.name].key_range
        return {
            server: shard
            for server, shard in enumerate(self.manifest.shards)
            if spec.name in shard["tables"]
            and not (wanted if moved else _range(shard, spec.name).intersection(wanted)).empty
        }


def _require_inside(spec: TableSpec, keys: Keys) -> None:
    if (key := stray_key(spec, keys)) is not None:
        raise CheckpointError(
            f"{spec} was saved with key {key}, which is outside its new key range "
            f"{spec.key_range}; widen the range, or use another checkpoint folder"
        )


def _range(shard: ShardRecord, table: str) -> KeyRange:
    return KeyRange(shard["tables"][table]["begin"], shard["tables"][table]["end"])


def _inside(positions: Keys, wanted: KeyRange) -> NDArray[np.bool_]:
    return positions - np.uint64(wanted.begin) <= np.uint64(wanted.size - 1)
