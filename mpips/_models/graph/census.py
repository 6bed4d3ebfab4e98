"""The pass before training: it gives each entity a row, a name and a degree, and finds inverses."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from typing import Any

import numpy as np

import mpips
from mpips._models.graph.edges import FOLDER, NO_EDGES, READ_ROWS, EdgeFile, Triples, triples_of
from mpips.keys import Keys
from mpips.training import Run, RunFiles, Source, draws, mix

_SAMPLED_EDGES = 50_000
_MOST_REVERSES = 64  # of one edge that are looked at, which bounds the work
_NEARLY_ALL = 0.8


def take_census(
    run: Run, data: Source, degrees: mpips.Table
) -> Generator[tuple[int, float], None, list[EdgeFile]]:
    """Fill the tables, yielding where the job may stop, and return the edges' files. Collective."""
    ps, files, ids_of = run.ps, RunFiles(run.folder), data.format.ids_of
    entities, *relations = run.tables.values()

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
                store([entities], ends, np.flatnonzero(~degrees.contains(ends)), names[role])
                degrees.push(ends, np.ones(len(ends), np.float32))
            if relations:
                firsts = np.unique(edges[:, 1], return_index=True)[1]
                store(relations, edges[:, 1], firsts, names["relation"] if own.width == 3 else None)
            yield 0, 0.0
    ps.barrier()
    return ps.comm.allgather(own)


def create_rows(table: mpips.Table, keys: Keys) -> None:
    """Store the initial rows of those ``keys`` that have none, and renew the age of the others."""
    for start in range(0, len(keys), 4096):
        some = keys[start : start + 4096]
        table.push(some, np.zeros((len(some), table.dim), np.float32))


def share_with_inverse(ps: mpips.Worker, own: Iterable[Triples], total: int) -> float:
    """Return the share of all workers' edges whose relation has an inverse. Collective."""
    chance = _SAMPLED_EDGES / total
    # An edge and its reverse have the same draw.
    some = [edges[draws(edges[:, 0] + edges[:, 2], 1) < chance] for edges in own]
    sample = np.unique(np.concatenate(ps.comm.allgather(np.concatenate([NO_EDGES, *some]))), axis=0)
    heads, tails = np.ascontiguousarray(sample[:, 0]), np.ascontiguousarray(sample[:, 2])
    _, relations, sizes = np.unique(sample[:, 1], return_inverse=True, return_counts=True)
    forward, backward = mix(heads) + tails, mix(tails) + heads
    order = np.argsort(forward, kind="stable")
    first, end = (forward[order].searchsorted(backward, side) for side in ("left", "right"))
    counts = np.minimum(end - first, _MOST_REVERSES)
    reverses = order[np.repeat(first + counts - counts.cumsum(), counts) + np.arange(counts.sum())]
    ours, theirs = relations.repeat(counts), relations[reverses]
    couples, times = np.unique((ours * len(sizes) + theirs)[ours != theirs], return_counts=True)
    found = couples // max(len(sizes), 1)
    inverted = np.unique(found[times >= _NEARLY_ALL * sizes[found]])
    return float(sizes[inverted].sum() / max(len(sample), 1))
