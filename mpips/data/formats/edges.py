"""Edge lists: a row's keys are its head, its relation if it has one, and its tail."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.readers.cells import TRIM
from mpips._kernels.readers.pair_fields import lenient_keys
from mpips._kernels.transport.slicing import mix
from mpips.data.columns import legacy
from mpips.data.columns.batch import Batch
from mpips.data.columns.ids import Ids, Spelling, read_ids
from mpips.data.columns.values import as_column
from mpips.data.formats.edge_columns import edge_columns, names_columns, refuse_measures
from mpips.data.formats.id_rows import MISSING, KnownIds, batch_of, id_faults, usable
from mpips.data.tables.dialect import Hints
from mpips.data.tables.format import Encoder, TableFormat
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
    known: KnownIds | None = None
    """The ids of a model, if they are to be found with other leading zeros too."""

    name, labelled, cut_at_lines = "edges", False, True
    hints = Hints(is_header=names_columns)

    def encoder(self, table: Table, name_keys: Any) -> Encoder:
        return _Encoder(self, table)

    def identities(self, batch: Batch) -> NDArray[np.uint64]:
        heads, tails = batch.offsets[:-1], batch.offsets[1:] - 1
        pairs = mix(batch.keys[heads]) + mix(batch.keys[tails])
        is_plain = len(batch.keys) == 2 * len(batch)
        return pairs if is_plain or self.by_pair else mix(pairs) + batch.keys[heads + 1]

    def keys_of(self, names: Any, side: int = 0) -> NDArray[np.uint64]:
        """Return the keys of a list or an Arrow array of entities (``side`` 0) or of relations."""
        return self._keys(self.ids_of(names), side)

    def ids_of(self, column: Any) -> Ids:
        """Return the ids of such a column, spelled as this ``version`` spells them."""
        if self.version > 1:
            return read_ids(column)
        return Ids(legacy.cells_of(as_column(column)), Spelling(TRIM), rewrite=str)

    def _keys(self, ids: Ids, side: int) -> NDArray[np.uint64]:
        if not self.known:
            return ids.keys
        cells = ids.cells
        numbers = lenient_keys(cells.starts, cells.ends, cells.text)
        return self.known._respelled(side, ids.keys, numbers, numbers_as_keys=False)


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
        format = self._format
        roles = [role for role in ("head", "relation", "tail") if role in records.columns]
        ids = {role: format.ids_of(records.columns[role]) for role in roles}
        faults = [it for it in id_faults(ids) if format.version > 1 or it.words == MISSING]
        if (rest := usable(records, faults)) is not records:
            return self.encode(rest)
        keys = np.column_stack([format._keys(ids[role], role == "relation") for role in roles])
        labels = np.ones(len(records), np.float32)
        return batch_of(labels, keys.ravel(), len(roles), ids if format.keeps_names else {})
