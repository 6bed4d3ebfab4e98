"""Merges files of names in bounded memory: a worker's scratch files, or a checkpoint's share."""

import math
import os
import shutil
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from mpips._checkpoint import names
from mpips._checkpoint.names import Names, NamesFile, NamesRecord, NamesWriter
from mpips._checkpoint.snapshot import Snapshot
from mpips._files import writing
from mpips._kernels.transport.slicing import mix
from mpips.keys import ALL_KEYS, KeyRange, Keys


def merge(
    files: Sequence[NamesFile],
    wanted: KeyRange = ALL_KEYS,
    sift: Callable[[int, Names], Names] = lambda index, names: names,
) -> Iterator[Names]:
    """Yield the names whose mixed keys are ``wanted``, in order. A later file's name wins.

    ``sift`` returns those to keep of some names in the file at an index.
    """
    # Mixed keys are spread evenly, so equal pieces of the range hold about equally many bytes.
    size = sum(f.record["size"] * f.range.intersection(wanted).size / f.range.size for f in files)
    pieces = math.ceil(size / names.FILE_BYTES)
    for index in range(pieces):
        piece = wanted.even_divide(pieces, index)
        overlapping = [i for i, f in enumerate(files) if not f.range.intersection(piece).empty]
        yield Names.merged([sift(i, files[i].read(piece)) for i in overlapping])


def write_names(
    staged: Snapshot, sources: Sequence[NamesFile], server: int, expired: int
) -> list[NamesRecord]:
    """Write one server's share of the names into a checkpoint whose shards are written.

    Names of keys that have no row are kept too, since they may get one, unless they come from the
    first ``expired`` sources.
    """
    share = ALL_KEYS.even_divide(len(staged.manifest.shards), server)
    # Reading every key would take as long as an incremental save has saved.
    stored = (
        np.empty(0, np.uint64) if staged.manifest.earlier_shards else _stored_keys(staged, share)
    )

    def is_stored(mixed: Keys) -> NDArray[np.bool_]:
        if not len(stored):
            return np.zeros(len(mixed), bool)
        return stored.take(stored.searchsorted(mixed), mode="clip") == mixed

    def sift(index: int, read: Names) -> Names:
        return read.take(np.flatnonzero(is_stored(read.mixed))) if index < expired else read

    writer = NamesWriter(staged.path, f"names-{server:05d}", is_stored)
    for piece in merge(sources, share, sift):
        writer.add(piece)
    writer.flush()
    return [file.record for file in writer.files]


def copy_names(staged: Snapshot, sources: Sequence[NamesFile], server: int) -> list[NamesRecord]:
    """Copy one server's share of the last checkpoint's names.

    A link would cost less, but then damage to one checkpoint would spoil the other too.
    """
    share = ALL_KEYS.even_divide(len(staged.manifest.shards), server)
    records: list[NamesRecord] = []
    for folder, record in (it for it in sources if share.begin <= it.range.begin < share.end):
        path = staged.path / f"names-{server:05d}-{len(records):05d}.h5"
        with writing(path), open(shutil.copyfile(folder / record["file"], path), "r+b") as copy:
            os.fsync(copy.fileno())
        records.append({**record, "file": path.name})
    return records


def _stored_keys(staged: Snapshot, share: KeyRange) -> Keys:
    """Return, in order, the mixed keys in ``share`` that have a row in any table."""
    found = [np.empty(0, np.uint64)]
    for spec in staged.manifest.tables.values():
        # A table with a key range is divided by its plain keys, so any shard may hold some.
        for keys in staged.keys(spec, share if spec.key_range is None else spec.axis):
            mixed = np.sort(mix(keys))
            found.append(mixed[share.find(mixed)].copy())
    stored = np.concatenate(found)
    stored.sort()
    return stored
