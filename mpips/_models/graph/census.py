"""The pass before training, which gives every entity a row, a name and a count of its edges."""

from __future__ import annotations

import logging
import re
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import numpy as np

import mpips
from mpips._models.graph.edges import READ_ROWS, EdgeFile, EdgeWriter, edges_of, read_edges
from mpips.errors import InputError
from mpips.keys import Keys

if TYPE_CHECKING:
    from pathlib import Path

    from mpips.training._source import Source

log = logging.getLogger("mpips")

_DECIMAL = re.compile(r"[-+]?(\d*[.,]\d+|\d+\.)([eE][-+]?\d+)?")


def first_look(data: Source, tell: bool) -> int:
    """Return how many ids an edge has, and if asked, ``tell`` how the first one was read."""
    first = next(data.read(100), None)
    if first is None:
        raise InputError(f"there is nothing to train on in {data}")
    ids = first[
        : int(np.cumprod(np.diff(first.offsets) == first.offsets[1]).sum())
    ].kept.to_pydict()
    if "relation" in ids and _are_decimals(ids["tail"]) and not _are_decimals(ids["head"]):
        raise InputError(
            f"the third column of {data} looks like weights, but would be read as the tails; "
            "edges have no weights, so drop it, or add the header source, target, weight"
        )
    if tell:
        log.info("the first edge: %s", ", ".join(f"{role} {ids[role][0][:60]!r}" for role in ids))
    return len(ids)


def _are_decimals(ids: list[str]) -> bool:
    fractions = [id for id in ids if not id.lstrip("-").isdigit()]
    return bool(fractions) and all(map(_DECIMAL.fullmatch, fractions))


def take_census(
    ps: mpips.Worker,
    data: Source,
    width: int,
    tables: list[mpips.Table],
    degrees: mpips.Table,
    run: Path,
) -> Generator[tuple[int, float], None, list[EdgeFile]]:
    """Fill the tables, yielding where the job may stop, and return the edges' files. Collective."""
    import pyarrow as pa

    # A census that was stopped starts again.
    if ps.rank == 0:
        EdgeWriter.remove(run, "train-")
    ps.clear(degrees)
    writer = EdgeWriter(run, f"train-{ps.rank:05d}", width)
    for batch in data.read(READ_ROWS, (ps.rank, ps.size)):
        edges, names = edges_of(batch, width, data), batch.kept
        writer.add(edges)
        ends = np.concatenate([edges[:, 0], edges[:, 2]])
        end_names = pa.chunked_array([*names["head"].chunks, *names["tail"].chunks])
        _store(ps, tables[:1], ends, ~degrees.contains(ends), end_names)
        degrees.push(ends, np.ones(len(ends), np.float32))
        if tables[1:]:
            is_first = np.zeros(len(edges), bool)
            is_first[np.unique(edges[:, 1], return_index=True)[1]] = True
            _store(ps, tables[1:], edges[:, 1], is_first, names["relation"] if width == 3 else None)
        yield 0, 0.0
    own = writer.finish()
    ps.barrier()
    return ps.comm.allgather(own)


def _store(ps: mpips.Worker, tables: list[mpips.Table], keys: Keys, new: Any, names: Any) -> None:
    from mpips.data._arrow import array_of

    places = np.flatnonzero(new)
    if names is not None:
        ps.name_keys(lambda some: names.take(array_of(places[some])), keys=keys[places])
    for table in tables:
        create_rows(table, np.unique(keys[places]))


def create_rows(table: mpips.Table, keys: Keys) -> None:
    """Store the initial rows of those ``keys`` that have none: a gradient of 0 moves nothing."""
    for start in range(0, len(keys), 4096):
        some = keys[start : start + 4096]
        table.push(some, np.zeros((len(some), table.dim), np.float32))


def stored_keys(ps: mpips.Worker, table: mpips.Table) -> list[Keys]:
    return [keys for keys, _ in table.scan(part=(ps.rank, ps.size))]


def keep_edges(source: Source, width: int, run: Path) -> EdgeFile:
    """Write held-out edges to a file that is named for what they are."""
    writer = EdgeWriter(run, f"held-out-{source.digest()}", width)
    for edges in read_edges(source, width):
        writer.add(edges)
    return writer.finish()
