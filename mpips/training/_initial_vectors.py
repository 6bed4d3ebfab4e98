"""``--init-vectors``: starts the rows of the training data's names from a file."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import mpips
from mpips.data import Batch, Files, hash_strings, read
from mpips.data.files.file import refuse_pipes
from mpips.data.files.together import share_out
from mpips.errors import InputError
from mpips.keys import Keys

log = logging.getLogger("mpips")


def start_from_vectors(
    ps: mpips.Worker,
    path: Any,
    tables: Sequence[mpips.Table],
    keys_of: Callable[[Any], Keys],
    first_column: int = 0,
    skip_bad_lines: bool = False,
) -> None:
    """Overwrite the stored rows whose names the file has, and add none. Collective.

    Vectors that name no table are for the first. They fill a row, or all from ``first_column`` on.
    """
    from mpips.data.formats.vectors import NamedVectors, VectorLines, with_blanks

    refuse_pipes((file := Files([path])).find(ps))
    format = NamedVectors().prepare(file, ps, skip_bad_lines)

    def copy(part: int) -> tuple[int, int, int]:
        batches = read(file, format=format, part=(part, ps.size), skip_bad_lines=skip_bad_lines)
        found = used = 0
        for batch in batches:
            for table, own in _by_table(batch, tables):
                keys = keys_of(names := own.kept["name"])
                if isinstance(format, VectorLines):
                    keys = np.where(table.contains(keys), keys, keys_of(with_blanks(names)))
                rows = _checked(own, table, first_column, path)
                found, used = found + len(own), used + _overwrite(table, keys, rows)
        return found, used, batches.skipped_lines

    ps.barrier()
    found, used, skipped = np.sum(share_out(ps, copy, range(ps.size)), axis=0)
    if isinstance(format, VectorLines) and format.count not in (None, found + skipped):
        raise InputError(
            f"{path} has {found + skipped:,} vectors, but its first line says {format.count:,}; "
            "copy the file again, or mend that line"
        )
    if not used:
        raise InputError(
            f"none of the {found:,} names in {path} is in the training data's {tables[0].name}; "
            "check that both spell them alike"
        )
    ps.barrier()
    if ps.rank == 0:
        stored = sum(map(len, tables))
        log.info("%d of %d rows start from the %d vectors in %s", used, stored, found, path)
        if skipped:
            log.warning("skipped %d bad lines of %s", skipped, path)


def _by_table(batch: Batch, tables: Sequence[mpips.Table]) -> Iterator[tuple[mpips.Table, Batch]]:
    if "table" not in batch.kept.column_names:
        yield tables[0], batch
        return
    owners = hash_strings(batch.kept["table"])
    for table, key in zip(tables, hash_strings([table.name for table in tables]), strict=True):
        if len(rows := np.flatnonzero(owners == key)):
            yield table, batch.take(rows)


def _checked(batch: Batch, table: mpips.Table, first_column: int, path: Any) -> NDArray[Any]:
    """Return the vectors without the columns that only wider tables of their file fill."""
    assert batch.numbers is not None
    width = 1 + int(np.flatnonzero(~np.isnan(batch.numbers).all(axis=0)).max(initial=0))
    if width not in (wanted := table.dim - first_column, table.dim):
        raise InputError(
            f"the vectors in {path} have {width} numbers, and the {table.name} here {wanted}; "
            "make them agree, with --dim for a graph or --rank for mf"
        )
    rows = batch.numbers[:, :width]
    if len(wrong := np.flatnonzero(~(np.abs(rows) <= np.finfo(np.float32).max).all(axis=1))):
        name = batch.kept["name"][int(wrong[0])].as_py()
        raise InputError(f"{path}: the vector of {name!r} has a missing or infinite number")
    return rows


def _overwrite(table: mpips.Table, keys: Keys, vectors: NDArray[Any]) -> int:
    stored = table.contains(keys)
    rows = table.pull(keys[stored])
    rows[:, -vectors.shape[1] :] = vectors[stored]
    table.put(keys[stored], rows)
    return len(rows)


def store_rows(table: mpips.Table, keys: Keys) -> None:
    """Store the initial rows of those ``keys`` that have none."""
    new = np.unique(keys[~table.contains(keys)])
    table.put(new, table.pull(new))
