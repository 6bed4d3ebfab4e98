"""``checkpoint.h5``: what a checkpoint holds, and views that join its shards for plain h5py."""

import dataclasses
import io
import json
import os
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
from zlib_ng.zlib_ng import crc32

from mpips._checkpoint.files import HDF5_VERSIONS, DamagedError, FileRecord, unreadable
from mpips._checkpoint.names import NamesRecord
from mpips._checkpoint.shards import ShardRecord, array_path, table_path
from mpips._files import writing
from mpips._files.ownership import MANIFEST_FILE, MANIFEST_MARK
from mpips._store.array_spec import ArraySpec
from mpips._store.table_spec import TableSpec
from mpips.errors import CheckpointError

FORMAT_VERSION = 2
_HEADER_BYTES = 512  # HDF5's smallest user block


@dataclass(frozen=True)
class Manifest:
    """The description of one checkpoint."""

    clock: int
    seed: int
    tables: dict[str, TableSpec]
    arrays: dict[str, ArraySpec]
    shards: list[ShardRecord]  # by server
    states: list[FileRecord | None]  # by worker
    learning_rates: dict[str, float | None] = field(default_factory=dict)
    datasets: dict[str, Any] = field(default_factory=dict)
    names: list[NamesRecord] = field(default_factory=list)  # where two name a key, the later counts
    earlier_shards: list[list[ShardRecord]] = field(default_factory=list)
    """Those of the checkpoints to which this one holds changes, newest first."""
    earlier_steps: int = 0
    """The clocks of the runs that this one continues."""
    continued_from: str | None = None
    old_keys: bool = True
    """Whether it may hold keys that ``Columns`` gave in 0.2.0, which did not write this."""
    save_seconds: float = 0.0
    tag: str | None = None
    reason: str = "requested"
    created: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    format_version: int = FORMAT_VERSION

    @property
    def column_checksums(self) -> dict[str, int]:
        """That of the ``Columns`` of each dataset that has them, with its count of rows."""
        inputs = (dataset["input"] for dataset in self.datasets.values())
        return {it["columns"]: it["table"]["rows"] for it in inputs if it.get("columns")}

    @property
    def hides_old_columns(self) -> bool:
        """Whether only its keys can tell if they are those of the ``Columns`` of 0.2.0."""
        return self.old_keys and not self.column_checksums

    @property
    def files(self) -> list[FileRecord]:
        earlier = (shard for shards in self.earlier_shards for shard in shards)
        return [*self.shards, *earlier, *filter(None, self.states), *self.names]

    def to_json(self) -> str:
        content = vars(self) | {
            "tables": {name: spec.to_json() for name, spec in self.tables.items()},
            "arrays": {name: spec.to_json() for name, spec in self.arrays.items()},
        }
        del content["format_version"]
        return json.dumps(content, default=np.generic.item)

    @classmethod
    def from_json(cls, text: str | bytes, version: int) -> "Manifest":
        content = json.loads(text) | {"format_version": version}
        content["tables"] = {name: TableSpec.from_json(s) for name, s in content["tables"].items()}
        content["arrays"] = {name: ArraySpec.from_json(s) for name, s in content["arrays"].items()}
        known = {entry.name for entry in dataclasses.fields(cls)}
        return cls(**{key: value for key, value in content.items() if key in known})


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """Write and sync ``checkpoint.h5``."""
    import h5py

    image = io.BytesIO()
    with h5py.File(image, "w", libver=HDF5_VERSIONS, userblock_size=_HEADER_BYTES) as file:
        file.attrs["format_version"] = FORMAT_VERSION
        file.attrs["clock"] = manifest.clock
        file["manifest"] = np.bytes_(manifest.to_json())
        file.create_group("tables")
        file.create_group("arrays")
        # A view of the changes alone would pass for the table.
        for name in () if manifest.earlier_shards else manifest.tables:
            _join(file, manifest.shards, table_path(name, "keys"))
            _join(file, manifest.shards, table_path(name, "values"))
        for name, spec in manifest.arrays.items():
            holders = [shard for shard in manifest.shards if name in shard["arrays"]]
            holders.sort(key=lambda shard: shard["arrays"][name]["begin"])
            joined = _join(file, holders, array_path(name, "values"))
            joined.attrs["shape"] = np.array(spec.shape, np.int64)
    body = image.getvalue()[_HEADER_BYTES:]
    with writing(folder / MANIFEST_FILE), open(folder / MANIFEST_FILE, "wb") as output:
        output.write(_header(body) + body)
        output.flush()
        os.fsync(output.fileno())


def read_manifest(folder: Path) -> Manifest:
    """Return the verified manifest of the checkpoint in ``folder``."""
    import h5py

    path = folder / MANIFEST_FILE
    try:
        image = path.read_bytes()
    except OSError as error:
        raise unreadable(path, error) from error
    whole = image[:_HEADER_BYTES] == _header(image[_HEADER_BYTES:])
    try:
        with h5py.File(io.BytesIO(image)) as file:
            # Read first: a later format may be checksummed differently, yet is not damaged.
            version = int(file.attrs["format_version"])
            text = file["manifest"][()] if whole and version <= FORMAT_VERSION else None
    except (OSError, KeyError, RuntimeError, ValueError, TypeError, OverflowError) as error:
        raise DamagedError(f"{path} is damaged, or was not written by mpips") from error
    require_readable(path, version)
    if text is None:
        raise DamagedError(f"{path} is damaged: wrong checksum")
    return Manifest.from_json(text, version)


def require_readable(path: Path, version: int) -> None:
    if not 1 <= version <= FORMAT_VERSION:
        raise CheckpointError(
            f"{path} has format version {version}, but this mpips reads up to version "
            f"{FORMAT_VERSION}; upgrade mpips"
        )


def _header(body: bytes) -> bytes:
    return (b"%s crc32=%08x\n" % (MANIFEST_MARK, crc32(body))).ljust(_HEADER_BYTES, b"\0")


def _join(file: Any, shards: list[ShardRecord], name: str) -> Any:
    """Create ``name`` as the shards' datasets of that name, end to end."""
    import h5py

    parts = {
        shard["file"]: shard["datasets"][name] for shard in shards if name in shard["datasets"]
    }
    first = next(iter(parts.values()))
    shape = (sum(part["shape"][0] for part in parts.values()), *first["shape"][1:])
    if not shape[0]:
        return file.create_dataset(name, shape, first["dtype"])
    layout = h5py.VirtualLayout(shape, first["dtype"])
    row = 0
    for source, part in parts.items():
        if rows := part["shape"][0]:
            # HDF5 reads a source's name as a format string.
            pattern = name.replace("%", "%%")
            layout[row : row + rows] = h5py.VirtualSource(source, pattern, tuple(part["shape"]))
            row += rows
    # HDF5 has no error for a missing source, and reads this value in its place.
    dtype = np.dtype(first["dtype"])
    missing = np.nan if dtype.kind == "f" else np.iinfo(dtype).min or np.iinfo(dtype).max
    return file.create_virtual_dataset(name, layout, fillvalue=dtype.type(missing))
