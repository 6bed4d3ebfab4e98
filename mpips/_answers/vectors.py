"""A saved model's vectors: the table that holds them, and their nearest neighbours by cosine."""

import os
from collections.abc import Iterator
from functools import partial
from operator import call
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._checkpoint import SavedTable
from mpips.data import read_names
from mpips.data.tables.arrow import array_of, pa
from mpips.errors import InputError
from mpips.keys import Keys
from mpips.training import Best, Candidates, KeyLists, Vectors, as_names
from mpips.training._ranks import on_all

SCHEMA = pa.schema({"name": "large_string", "neighbour": "large_string", "score": "float32"})
_BLOCK_LINES, _BLOCK_NUMBERS = 1 << 20, 1 << 23


def vectors_in(model: Any, table: str | None) -> Vectors:
    """Return those of a ``table``; by default the model's own choice, or the only wide one."""
    tables = [name for name, member in model.items() if isinstance(member, SavedTable)]
    declared = model._asked("vector_tables") or ()
    usual = declared[:1] or [name for name in tables if model[name].dim > 1] or tables
    table = usual[0] if table is None and len(usual) == 1 else table
    if table is None or table not in tables:
        problem = f"has no table {table!r}" if table else "has no single table of vectors"
        raise InputError(
            f"{model.path.parent} {problem}; choose with --table (table=) "
            f"among those that it has: {', '.join(tables) or 'none'}"
        )
    own = table in declared and model._asked("vectors")
    return own(table) if own else Vectors(model, table)


def neighbours(vectors: Vectors, given: Any, top: int, comm: Any = None) -> Iterator[Any]:
    """Yield tables for the ``given`` names, for those in the file at a path, or with None for all.

    With ``comm`` it is collective: each rank searches a share of the rows, and the first yields.
    """

    def directions(rows: NDArray[Any]) -> NDArray[np.float32]:
        rows = vectors.of(rows).astype(np.float64)
        lengths = np.linalg.norm(rows, axis=1, keepdims=True)
        return (rows / np.where(lengths > 0, lengths, 1)).astype(np.float32)

    def search(some: Keys) -> Best:
        itself = KeyLists(np.arange(len(some) + 1), some)
        return candidates.top(directions(vectors.table.pull(some)), top, itself)

    agreed = on_all if comm else call
    keys, names = agreed(partial(_queries, vectors, given))
    top = max(1, min(top, len(vectors.table) - 1))
    candidates = Candidates(vectors.table, directions, (comm.rank, comm.size) if comm else None)
    step = max(1, min(_BLOCK_LINES // top, _BLOCK_NUMBERS // vectors.table.dim))
    for start in range(0, len(keys), step):
        best = agreed(partial(search, some := keys[start : start + step]))
        if comm and (best := comm.reduce(best, Best.joined)) is None:
            continue
        filled = np.isfinite(best.scores)
        asked = vectors.names_of(some) if names is None else names[start : start + step]
        asked = asked.take(array_of(np.nonzero(filled)[0]))
        found = vectors.repeated_names_of(best.keys[filled]).dictionary_decode()
        scores = array_of(best.scores[filled].clip(-1, 1))
        yield pa.Table.from_arrays([asked, found, scores], schema=SCHEMA)


def _queries(vectors: Vectors, given: Any) -> tuple[Keys, Any]:
    """Return the keys to find neighbours for, and their names unless the model has those."""
    if given is None:
        return vectors.all_keys(), None
    if isinstance(given, os.PathLike):
        given = read_names(given, "item", lambda some: vectors.is_stored(vectors.keys_of(some)))
    return vectors.find(names := as_names(given)), names
