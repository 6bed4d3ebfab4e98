"""The nearest neighbours of vectors, by their cosine."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mpips.data import read_names
from mpips.keys import Keys
from mpips.training import Best, Candidates, KeyLists, Vectors, as_names

SCHEMA = pa.schema(
    {"name": pa.large_string(), "neighbour": pa.large_string(), "score": pa.float32()}
)
_BLOCK_LINES, _BLOCK_NUMBERS = 1 << 20, 1 << 23


def neighbours(
    vectors: Vectors,
    given: Any,
    top: int,
    comm: Any = None,
    on_all: Callable[[Callable[[], Any]], Any] = lambda work: work(),
) -> Iterator[Any]:
    """Yield tables for the ``given`` names, for those in the file at a path, or with None for all.

    With ``comm`` it is collective: each rank searches a share of the rows, and the first yields.
    ``on_all`` then calls a function, and raises on every rank if that fails on one.
    """
    keys, names = on_all(partial(_queries, vectors, given))
    top = max(1, min(top, len(vectors.table) - 1))
    directions = partial(_directions, vectors)
    candidates = Candidates(vectors.table, directions, (comm.rank, comm.size) if comm else None)

    def search(some: Keys) -> Best:
        itself = KeyLists(np.arange(len(some) + 1), some)
        return candidates.top(directions(vectors.table.pull(some)), top, itself)

    step = max(1, min(_BLOCK_LINES // top, _BLOCK_NUMBERS // vectors.table.dim))
    for start in range(0, len(keys), step):
        best = on_all(partial(search, some := keys[start : start + step]))
        if comm and (best := comm.reduce(best, Best.joined)) is None:
            continue
        filled = np.isfinite(best.scores)
        asked = vectors.names_of(some) if names is None else names[start : start + step]
        columns = [
            asked.take(vectors.as_arrow(np.nonzero(filled)[0])),
            vectors.repeated_names_of(best.keys[filled]).dictionary_decode(),
            vectors.as_arrow(best.scores[filled].clip(-1, 1)),
        ]
        yield pa.Table.from_arrays(columns, schema=SCHEMA)


def _queries(vectors: Vectors, given: Any) -> tuple[Keys, Any]:
    """Return the keys to find neighbours for, and their names unless the model has those."""
    if given is None:
        return vectors.all_keys(), None
    if isinstance(given, os.PathLike):
        given = read_names(given, "item", lambda some: vectors.is_stored(vectors.keys_of(some)))
    return vectors.find(names := as_names(given)), names


def _directions(vectors: Vectors, rows: NDArray[Any]) -> NDArray[np.float32]:
    rows = vectors.of(rows).astype(np.float64)
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return (rows / np.where(lengths > 0, lengths, 1)).astype(np.float32)
