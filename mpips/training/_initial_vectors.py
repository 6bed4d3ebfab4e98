"""``--init-vectors``: starts the rows of the training data's names from a file."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import mpips
from mpips.data._files import File, find_files, refuse_pipes
from mpips.data._together import share_out
from mpips.errors import InputError
from mpips.keys import Keys

log = logging.getLogger("mpips")


def start_from_vectors(
    ps: mpips.Worker,
    path: Path,
    tables: Sequence[mpips.Table],
    keys_of: Callable[[Any], Keys],
    first_column: int = 0,
) -> None:
    """Overwrite the stored rows whose names the file has, and add none. Collective.

    Vectors that name no table are for the first. They fill a row, or all from ``first_column`` on.
    """
    from mpips.data._vectors import as_names, promised_count, read_vectors

    refuse_pipes(files := find_files(path))
    by_name: dict[str | None, mpips.Table] = {table.name: table for table in tables}
    by_name[None] = tables[0]

    def copy(task: tuple[File, int]) -> tuple[int, int]:
        read = used = 0
        for name, names, rows in read_vectors(task[0], (task[1], ps.size)):
            if name in by_name and len(rows):
                read += len(rows)
                table, keys = by_name[name], keys_of(names)
                if task[0].kind != "parquet":
                    keys = np.where(table.contains(keys), keys, keys_of(as_names(names)))
                used += _overwrite(table, keys, rows, first_column, path)
        return read, used

    ps.barrier()
    counts = share_out(ps, copy, [(file, share) for share in range(ps.size) for file in files])
    counts_by_file = np.reshape(counts, (ps.size, len(files), 2)).sum(axis=0)
    for file, (read, _) in zip(files, counts_by_file, strict=True):
        if (promised := promised_count(file)) not in (None, read):
            raise InputError(
                f"{file.path} has {read:,} vectors, but its first line says {promised:,}; "
                "copy the file again, or mend that line"
            )
    read, used = counts_by_file.sum(axis=0)
    if not used:
        raise InputError(
            f"none of the {read:,} names in {path} is in the training data's {tables[0].name}; "
            "check that both spell them alike"
        )
    ps.barrier()
    if ps.rank == 0:
        stored = sum(map(len, tables))
        log.info("%d of %d rows start from the %d vectors in %s", used, stored, read, path)


def _overwrite(table: mpips.Table, keys: Keys, vectors: Any, first_column: int, path: Path) -> int:
    width, wanted = vectors.shape[1], table.dim - first_column
    if width not in (wanted, table.dim):
        raise InputError(
            f"the vectors in {path} have {width} numbers, and the {table.name} here {wanted}; "
            "make them agree, with --dim for a graph or --rank for mf"
        )
    stored = table.contains(keys)
    rows = table.pull(keys[stored])
    rows[:, -width:] = vectors[stored]
    table.put(keys[stored], rows)
    return len(rows)


def store_rows(table: mpips.Table, keys: Keys) -> None:
    """Store the initial rows of those ``keys`` that have none."""
    new = np.unique(keys[~table.contains(keys)])
    table.put(new, table.pull(new))
