"""Edge lists: a row's keys are its head, its relation if it has one, and its tail."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.readers.cells import TRIM
from mpips._kernels.transport.slicing import mix
from mpips.data.columns import legacy
from mpips.data.columns.batch import Batch
from mpips.data.columns.ids import ROUNDED, Ids, Spelling, read_ids
from mpips.data.columns.values import as_column, shown
from mpips.data.formats.edge_columns import edge_columns, names_columns, refuse_measures
from mpips.data.tables.dialect import Hints
from mpips.data.tables.format import Encoder, TableFormat
from mpips.data.tables.names import is_row_index
from mpips.data.tables.records import Part, Places, Records
from mpips.data.tables.table import Table
from mpips.errors import InputError

_KINDS = {2: "pairs of a head and a tail", 3: "triples of a head, a relation and a tail"}


@dataclass(frozen=True)
class Edges(TableFormat):
    """With ``keeps_names`` the ids themselves are ``Batch.kept``."""

    width: int | None = None
    """2 for a plain graph, and 3 for one with relations; by default as in the first file."""
    version: int = 2
    """Of the spelling of ids. In 1, which the name ``"edges"`` stands for, 7.0 is not 7."""
    by_identity: bool = True
    """Whether a ``subset`` keeps an edge together with its copies, in both directions."""
    by_pair: bool = False
    """Whether it then keeps all edges between two entities together, whatever their relation."""
    keeps_names: bool = True

    name, labelled, cut_at_lines = "edges", False, True
    hints = Hints(is_header=names_columns)

    def encoder(self, table: Table, name_keys: Any) -> Encoder:
        return _Encoder(self, table)

    def identities(self, batch: Batch) -> NDArray[np.uint64]:
        heads, tails = batch.offsets[:-1], batch.offsets[1:] - 1
        pairs = mix(batch.keys[heads]) + mix(batch.keys[tails])
        is_plain = len(batch.keys) == 2 * len(batch)
        return pairs if is_plain or self.by_pair else mix(pairs) + batch.keys[heads + 1]

    def keys_of(self, names: Any) -> NDArray[np.uint64]:
        return self.ids_of(names).keys

    def unused_columns(self, data: Any) -> list[str]:
        part = Table(data, self.hints).first_part
        used = edge_columns(part, self.width).values()
        return [n for place, n in enumerate(part.names) if not (place in used or is_row_index(n))]

    def ids_of(self, column: Any) -> Ids:
        if self.version > 1:
            return read_ids(column)
        return Ids(legacy.cells_of(as_column(column)), Spelling(TRIM), rewrite=str)


class _Encoder(Encoder):
    def __init__(self, format: Edges, table: Table) -> None:
        self._format, self._table = format, table

    def columns(self, part: Part) -> Places:
        format = self._format
        places = edge_columns(part, format.width)
        width = format.width or len(edge_columns(self._table.first_part, None))
        if len(places) != width:
            raise InputError(
                f"{part} holds {_KINDS[len(places)]}, but the graph is made of {_KINDS[width]}; "
                "give all files the same columns, under a header if they have others"
            )
        if not format.width:
            refuse_measures(part, places)
        return places

    def encode(self, records: Records) -> Batch:
        roles = [role for role in ("head", "relation", "tail") if role in records.columns]
        ids = {role: self._format.ids_of(records.columns[role]) for role in roles}
        if (usable := self._usable(records, ids)) is not records:
            return self.encode(usable)
        keys = np.column_stack([column.keys for column in ids.values()]).ravel()
        offsets, ones = np.arange(0, len(keys) + 1, len(ids)), np.ones(len(keys), np.float32)
        kept = None
        if self._format.keeps_names:
            import pyarrow as pa

            kept = pa.Table.from_arrays([column.names() for column in ids.values()], roles)
        return Batch(ones[: len(records)], offsets, keys, ones, kept=kept)

    def _usable(self, records: Records, ids: dict[str, Ids]) -> Records:
        """Return ``records``, or else leave out the rows that have one kind of fault."""
        missing = {role: column.missing for role, column in ids.items()}
        if (is_empty := np.all(list(missing.values()), axis=0)).any():
            return records.pass_over(is_empty)
        role = next((role for role in ids if missing[role].any()), None)
        if role:
            return records.reject(missing[role], lambda _: f"the {role} is missing")
        role = next((role for role in ids if ids[role].rounded.any()), None)
        if role and self._format.version > 1:
            cells = records.columns[role]
            return records.reject(ids[role].rounded, lambda row: f"{shown(cells, row)} {ROUNDED}")
        return records
