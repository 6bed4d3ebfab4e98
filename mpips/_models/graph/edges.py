"""Edges as arrays of keys, and the files in which a run keeps those that it knows to be true."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from zlib_ng import zlib_ng

from mpips.data import Batch
from mpips.errors import CheckpointError
from mpips.training import RunFiles, Source, Stored

Triples = NDArray[np.uint64]
"""A row for each edge: the keys of its head, its relation and its tail."""

FOLDER = "edges"
NO_EDGES = np.empty((0, 3), np.uint64)
READ_ROWS = 1 << 16
_PLAIN_RELATION = 0  # the key of the one relation of a plain graph


def triples_of(batch: Batch) -> Triples:
    return _with_relations(batch.keys.reshape(len(batch), -1))


def read_triples(source: Source, part: tuple[int, int] | None = None) -> Iterator[Triples]:
    return map(triples_of, source.read(READ_ROWS, part))


def _with_relations(keys: NDArray[np.uint64]) -> Triples:
    return keys if keys.shape[1] == 3 else np.insert(keys, 1, _PLAIN_RELATION, axis=1)


@dataclass
class EdgeFile:
    """Little-endian keys in a run's ``FOLDER``, ``width`` to an edge.

    Ranking needs them long after training, when the input may have moved or have been in memory.
    """

    name: str
    width: int
    edges: int = 0
    checksum: int = 0

    @contextmanager
    def writing(self, run: Path) -> Iterator[Callable[[Triples], None]]:
        """Give a function that adds edges. The file takes its name only when it is whole."""

        def add(edges: Triples) -> None:
            keys = np.ascontiguousarray(edges if self.width == 3 else edges[:, ::2], "<u8").ravel()
            self.edges += len(edges)
            self.checksum = zlib_ng.crc32(keys.data, self.checksum)
            file.write(keys.data)

        with RunFiles(run).write(f"{FOLDER}/{self.name}") as file:
            yield add

    def read(self, run: Path) -> Iterator[Triples]:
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


def write_file(run: Path, stem: str, width: int, blocks: Iterable[Triples]) -> EdgeFile:
    file = EdgeFile(f"{stem}.mpips", width)
    with file.writing(run) as add:
        for edges in blocks:
            add(edges)
    return file


def read_files(run: Path, files: list[EdgeFile], ps: Any) -> Iterator[Triples]:
    """Yield the edges of ``files``; given ``ps``, those of this worker's share of them."""
    for file in files[ps.rank :: ps.size] if ps else files:
        yield from file.read(run)


def files_in(stored: Stored) -> dict[str, list[EdgeFile]]:
    lists = stored.state["true_edges"].items()
    return {role: [EdgeFile(*fields) for fields in files] for role, files in lists}
