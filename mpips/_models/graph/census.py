"""The pass before training, which gives every entity a row, a name and a count of its edges."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import numpy as np

import mpips
from mpips._models.graph.edges import FOLDER, READ_ROWS, EdgeFile, triples_of
from mpips.keys import Keys
from mpips.training import Run, RunFiles, Source


def take_census(
    run: Run, data: Source, tables: list[mpips.Table], degrees: mpips.Table
) -> Generator[tuple[int, float], None, list[EdgeFile]]:
    """Fill the tables, yielding where the job may stop, and return the edges' files. Collective."""
    ps, files, ids_of = run.ps, RunFiles(run.folder), data.format.ids_of

    def store(tables: list[mpips.Table], keys: Keys, new: Any, names: Any) -> None:
        """Give rows and names to the keys in the places ``new``."""
        if names is not None:
            # An id that was found under other padding keeps the name that it has.
            named = new[~tables[0].contains(keys[new])] if data.format.known else new
            ps.name_keys(lambda some: ids_of(names).cells_of(named[some]), keys=keys[named])
        for table in tables:
            create_rows(table, np.unique(keys[new]))

    # A census that was stopped starts again, perhaps on fewer workers.
    for name in files.names(FOLDER) if ps.rank == 0 else ():
        if name.startswith(f"{FOLDER}/train-"):
            files.remove(name)
    ps.clear(degrees)
    own = EdgeFile(f"train-{ps.rank:05d}.mpips", data.format.width)
    with own.writing(run.folder) as add:
        for batch in data.read(READ_ROWS, (ps.rank, ps.size)):
            edges, names = triples_of(batch), batch.kept
            add(edges)
            for column, role in (0, "head"), (2, "tail"):
                ends = np.ascontiguousarray(edges[:, column])
                store(tables[:1], ends, np.flatnonzero(~degrees.contains(ends)), names[role])
                degrees.push(ends, np.ones(len(ends), np.float32))
            if tables[1:]:
                firsts = np.unique(edges[:, 1], return_index=True)[1]
                relations = names["relation"] if own.width == 3 else None
                store(tables[1:], edges[:, 1], firsts, relations)
            yield 0, 0.0
    ps.barrier()
    return ps.comm.allgather(own)


def create_rows(table: mpips.Table, keys: Keys) -> None:
    """Store the initial rows of those ``keys`` that have none, and renew the age of the others."""
    for start in range(0, len(keys), 4096):
        some = keys[start : start + 4096]
        table.push(some, np.zeros((len(some), table.dim), np.float32))
