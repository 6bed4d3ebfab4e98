"""Takes a server's rows of a table to a checkpoint, and back."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._checkpoint import Snapshot, TablePart
from mpips._checkpoint.shards import Rows, row_fields
from mpips._store.steps import Stamp
from mpips._store.stored_table import StoredTable, batches
from mpips.keys import KeyRange
from mpips.optim import FTRL


def part_to_save(table: StoredTable, held: KeyRange, stamp: Stamp, changes_only: bool) -> TablePart:
    """Return all the rows, or with ``changes_only`` the changes, if they are under half as many."""
    spec, shard = table.spec, table.shard
    if table.ages:
        table.ages.settle(stamp)
    stored = rows = len(shard)
    horizon, gone = 0, None
    if changes_only and (changes := shard.changes()):
        written = shard.count(changes[0])
        if 2 * written <= stored:
            rows, (horizon, gone) = written, changes
    sketch = table.sketch() if spec.admit_after > 1 else None
    return TablePart(spec, held, rows, _chunks(table, horizon), sketch, shard.losses, gone, stored)


def _chunks(table: StoredTable, horizon: int) -> Iterator[Rows]:
    _, *fields = row_fields(table.spec)
    for keys, rows in batches(partial(table.scan, horizon=horizon), with_state=True):
        records = rows.view(table.spec.record)[:, 0]
        yield keys, *(records[field] for field in fields)


def restore(table: StoredTable, held: KeyRange, quota: int, saved: Snapshot) -> None:
    """Load the saved rows in ``held``. Those saved without an age count as written just now."""
    spec = table.spec
    _, *fields = row_fields(saved.manifest.tables[spec.name])
    expected = saved.expected_rows(spec, held)
    table.shard.expect(min(expected, quota) if quota else expected)
    for keys, *columns in saved.rows(spec, held):
        if not (spec.state_dim or spec.storage or spec.aged):
            table.load(keys, columns[0])  # the values are whole records
            continue
        rows = np.empty((len(keys), spec.scanned_width(whole=True)), spec.dtype)
        records = rows.view(spec.record)[:, 0]
        if spec.aged:
            records["stamps"] = table.shard.first_stamp()
        for field, column in zip(fields, columns, strict=True):
            if field != "stamps" or spec.aged:
                records[field] = column
        _keep_ftrl_weights(table, saved, records)
        table.load(keys, rows)
        # The old table may be far larger than the new one has room for.
        if 0 < 2 * quota < len(table.shard):
            table.shard.trim()
    if spec.admit_after > 1:
        for sketch in saved.sketches(spec, held):
            table.merge_sketch(sketch)


def _keep_ftrl_weights(table: StoredTable, saved: Snapshot, records: NDArray[Any]) -> None:
    """FTRL derives a weight from its sum z and the rate, so a new rate alone would rescale it."""
    name, now = table.spec.name, table.spec.optimizer
    before = saved.manifest.tables[name].optimizer
    if not (isinstance(before, FTRL) and isinstance(now, FTRL)):
        return
    old_lr, lr = saved.manifest.learning_rates.get(name) or before.lr, table.ledger.lr
    if (old_lr, before.beta) != (lr, now.beta):
        z, squares = np.hsplit(records["state"], 2)
        root = np.sqrt(squares, dtype=np.float64)
        z -= records["values"] * ((now.beta + root) / lr - (before.beta + root) / old_lr)
