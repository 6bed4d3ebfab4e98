"""Edges as arrays of keys, and the files in which a run keeps those that it knows to be true."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray
from zlib_ng import zlib_ng

from mpips._files.writing import sync_folder, writing
from mpips.errors import CheckpointError, InputError

if TYPE_CHECKING:
    from mpips.data import Batch
    from mpips.training._source import Source

Edges = NDArray[np.uint64]
"""A row for each edge: the keys of its head, its relation and its tail."""

FOLDER = "edges"
NO_EDGES = np.empty((0, 3), np.uint64)
PLAIN_RELATION = 0
"""The key of the one relation of a plain graph."""
READ_ROWS = 1 << 16

_KINDS = {2: "pairs of a head and a tail", 3: "triples of a head, a relation and a tail"}


def edges_of(batch: Batch, width: int, source: Source) -> Edges:
    """Return the edges of a batch of ``source``, which must have ``width`` columns."""
    if (np.diff(batch.offsets) != width).any():
        raise InputError(
            f"{source} holds {_KINDS[5 - width]}, but the graph is made of {_KINDS[width]}; "
            "give all files the same columns"
        )
    return _with_relations(batch.keys.reshape(-1, width))


def read_edges(source: Source, width: int, part: tuple[int, int] | None = None) -> Iterator[Edges]:
    for batch in source.read(READ_ROWS, part):
        yield edges_of(batch, width, source)


def _with_relations(keys: NDArray[np.uint64]) -> Edges:
    return keys if keys.shape[1] == 3 else np.insert(keys, 1, PLAIN_RELATION, axis=1)


class EdgeFile(NamedTuple):
    """Little-endian keys in a run's ``FOLDER``, ``width`` to an edge.

    Ranking needs them long after training, when the input may have moved or have been in memory.
    """

    name: str
    width: int
    edges: int
    checksum: int

    def read(self, run: Path) -> Iterator[Edges]:
        path, checksum, size = run / FOLDER / self.name, 0, 0
        advice = "ranking needs the whole folder of the run, as training left it"
        try:
            with open(path, "rb") as file:
                while len(data := file.read(8 * self.width * READ_ROWS)):
                    checksum, size = zlib_ng.crc32(data, checksum), size + len(data)
                    keys = np.frombuffer(data, "<u8", len(data) // (8 * self.width) * self.width)
                    yield _with_relations(keys.reshape(-1, self.width))
        except OSError as error:
            raise CheckpointError(f"cannot read {path}: {error.strerror}; {advice}") from None
        if (checksum, size) != (self.checksum, 8 * self.width * self.edges):
            raise CheckpointError(f"{path} is damaged; {advice}")


class EdgeWriter:
    """Writes an ``EdgeFile``, which takes its name only when it is whole."""

    def __init__(self, run: Path, name: str, width: int) -> None:
        self._path, self._width = run / FOLDER / name, width
        self._aside = self._path.with_name(f".{name}.partial")
        self._edges = self._checksum = 0
        with writing(self._path):
            self._path.parent.mkdir(exist_ok=True)
            self._aside.write_bytes(b"")

    @staticmethod
    def remove(run: Path, prefix: str) -> None:
        """Delete the files, whole or not, whose names begin with ``prefix``."""
        for path in (run / FOLDER).glob(f"*{prefix}*"):
            with writing(path):
                path.unlink()

    def add(self, edges: Edges) -> None:
        keys = np.ascontiguousarray(edges if self._width == 3 else edges[:, ::2], "<u8")
        self._edges += len(edges)
        self._checksum = zlib_ng.crc32(keys.data, self._checksum)
        with writing(self._path), open(self._aside, "ab") as file:
            file.write(keys.data)

    def finish(self) -> EdgeFile:
        with writing(self._path):
            with open(self._aside, "ab") as file:
                os.fsync(file.fileno())
            self._aside.replace(self._path)
            sync_folder(self._path.parent)
        return EdgeFile(self._path.name, self._width, self._edges, self._checksum)


def read_files(files: Iterable[EdgeFile], run: Path) -> Iterator[Edges]:
    for file in files:
        yield from file.read(run)
