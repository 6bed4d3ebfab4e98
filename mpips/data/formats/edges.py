"""Edge lists: a row's keys are its head, its relation if it has one, and its tail."""

import re
from collections.abc import Sequence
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
from mpips.data.columns.values import as_column, cells_of, measure_in
from mpips.data.formats.id_rows import MISSING, KnownIds, batch_of, id_faults, usable
from mpips.data.tables.dialect import Hints
from mpips.data.tables.format import Encoder, TableFormat
from mpips.data.tables.names import folded, is_row_index
from mpips.data.tables.records import Part, Places, Records
from mpips.data.tables.table import Table
from mpips.errors import InputError

_KINDS = {2: "pairs of a head and a tail", 3: "triples of a head, a relation and a tail"}
# For each role, the words that name its column, the surest first. They may end in "node" or "id".
_WORDS = {
    "head": "head subject source src from start lhs node1 entity1 id1 nodea",
    "relation": "relation predicate relationship rel relationtype edgetype type property label",
    "tail": "tail object target dst dest destination to end rhs node2 entity2 id2 nodeb",
}
_INITIALS = (["h", "r", "t"], ["s", "p", "o"], ["s", "r", "o"])
_MEASURES = re.compile(r"(edge)?(weight|count|score|rating|distance)s?|time(stamp)?|date(time)?")
_FEWEST_NODES = 5  # that can tell a column of nodes from one of relations


def _names_columns(cells: list[str]) -> bool:
    """Say whether a row is a header. "type" and the like may be relations themselves."""
    has_ends = {"head", "tail"} <= _named_roles(cells).keys()
    return has_ends or not {"relation", "predicate"}.isdisjoint(map(folded, cells))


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
    hints = Hints(is_header=_names_columns)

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
        numbers = lenient_keys((cells := ids.cells).starts, cells.ends, cells.text)
        return self.known._respelled(side, ids.keys, numbers, numbers_as_keys=False)


class _Encoder(Encoder):
    def __init__(self, format: Edges, table: Table) -> None:
        self._format, self._table = format, table

    def columns(self, part: Part) -> Places:
        format = self._format
        places = _edge_columns(part, format.width)
        width = format.width or len(_edge_columns(self._table.first_part, None))
        if len(places) != width:
            raise InputError(
                f"{part} holds {_KINDS[len(places)]}, but the graph is made of {_KINDS[width]}; "
                "give all files the same columns, under a header if they have others"
            )
        if not format.width:
            _refuse_measures(part, places)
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


def _edge_columns(part: Part, width: int | None) -> Places:
    """Return the places of the head, of any relation and of the tail. ``width`` may be known."""
    named, names = _named_roles(part.names), part.names
    free = [place for place in range(part.width) if not is_row_index(names[place])]
    if len(free) == 3 and width != 3 and "relation" not in named:
        free = [place for place in free if not _MEASURES.fullmatch(folded(names[place]))]
    if "head" in named and "tail" in named:
        if "relation" not in named and len(free) == 3 and free[1] not in named.values():
            named["relation"] = free[1]
        return {role: named[role] for role in _WORDS if role in named}
    if len(free) < 2:
        raise InputError(
            f"{part}: an edge needs a head and a tail, divided by a tab, comma, semicolon or "
            "space; name any other mark with --separator"
        )
    if len(free) > 3:
        advice = "add a header that names the head, the tail and any relation"
        raise InputError(f"{part}: there are {len(free)} columns; {advice}")
    if len(free) == 3 and named.get("relation") in free:
        head, tail = (place for place in free if place != named["relation"])
        return {"head": head, "relation": named["relation"], "tail": tail}
    return dict(zip(_WORDS if len(free) == 3 else ["head", "tail"], free, strict=True))


def _refuse_measures(part: Part, places: Places) -> None:
    """Raise if unnamed columns look like two nodes and a weight or a time, not like a triple."""
    if len(places) < 3 or {"relation", "tail"} & _named_roles(part.names).keys():
        return
    if len(sample := part.head()) > _FEWEST_NODES:  # the first row may be an unknown header
        sample = sample.take(np.arange(1, len(sample)))
    heads, seconds, thirds = (sample.columns[place] for place in places.values())
    head_kind, third_kind = (measure_in(it, part.thousands) for it in (heads, thirds))
    # NetworkX writes an edge's attributes, such as {} or {'weight': 2}.
    if third_kind == "text" and not all(it[:1] == "{" for it in cells_of(thirds).to_pylist()):
        return
    heads, seconds, thirds = (read_ids(column).keys for column in (heads, seconds, thirds))
    # Relations are fewer than the entities at either end, unless the file is sorted by its heads.
    are_sorted = np.count_nonzero(np.diff(heads)) < len(heads) / 2
    most = min(len(set(thirds)), len(heads) if are_sorted else 0.9 * len(set(heads)))
    are_many = len(set(seconds)) > max(most, _FEWEST_NODES - 1)
    are_heads = head_kind == "text" and np.isin(seconds, heads).any()
    if are_many or are_heads or third_kind not in ("whole", head_kind):
        measure = "times" if third_kind == "time" else "weights"
        raise InputError(
            f"the third column of {part} looks like {measure}, but would be read as the tails. "
            "Name the columns in a header: source, target, weight for a plain graph, whose weights "
            "are not used; or else head, relation, tail"
        )


def _named_roles(names: Sequence[str]) -> dict[str, int]:
    words = [re.sub(r"(node|entity)?(id|name)?$", "", folded(name).strip("#%:")) for name in names]
    if words in _INITIALS:
        return dict(zip(_WORDS, range(3), strict=True))
    found = {
        role: [words.index(word) for word in spellings.split() if word in words]
        for role, spellings in _WORDS.items()
    }
    return {role: places[0] for role, places in found.items() if places}
