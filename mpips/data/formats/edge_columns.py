"""Which columns of an edge list are the head, the relation and the tail."""

import re
from collections.abc import Sequence

import numpy as np

from mpips.data.columns.ids import read_ids
from mpips.data.columns.values import measure_in
from mpips.data.tables.names import folded, is_row_index
from mpips.data.tables.records import Part, Places
from mpips.errors import InputError

# For each role, the words that name its column, the surest first. They may end in "node" or "id".
_WORDS = {
    "head": "head subject source src from start lhs node1 entity1 id1 nodea",
    "relation": "relation predicate relationship rel relationtype edgetype type property label",
    "tail": "tail object target dst dest destination to end rhs node2 entity2 id2 nodeb",
}
_INITIALS = (["h", "r", "t"], ["s", "p", "o"], ["s", "r", "o"])
_MEASURES = re.compile(r"(edge)?(weight|count|score|rating|distance)s?|time(stamp)?|date(time)?")
_FEWEST_NODES = 5  # that can tell a column of nodes from one of relations


def names_columns(cells: list[str]) -> bool:
    """Say whether a row is a header. "type" and the like may be relations themselves."""
    has_ends = {"head", "tail"} <= _named_roles(cells).keys()
    return has_ends or not {"relation", "predicate"}.isdisjoint(map(folded, cells))


def edge_columns(part: Part, width: int | None) -> Places:
    """Return the places of the head, of any relation and of the tail. ``width`` may be known."""
    named, names = _named_roles(part.names), part.names
    free = [
        i for i, name in enumerate(names) if not (is_row_index(name) or name in part.partitions)
    ]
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
        raise InputError(
            f"{part}: there are {len(free)} columns; add a header that names the head, the tail "
            "and any relation"
        )
    if len(free) == 3 and named.get("relation") in free:
        head, tail = (place for place in free if place != named["relation"])
        return {"head": head, "relation": named["relation"], "tail": tail}
    return dict(zip(_WORDS if len(free) == 3 else ["head", "tail"], free, strict=True))


def refuse_measures(part: Part, places: Places) -> None:
    """Raise if unnamed columns look like two nodes and a weight or a time, not like a triple."""
    if len(places) < 3 or {"relation", "tail"} & _named_roles(part.names).keys():
        return
    sample = part.head()
    if len(sample) > _FEWEST_NODES:  # the first row may be a header of unknown words
        sample = sample.take(np.arange(1, len(sample)))
    columns = sample.columns
    heads, seconds, thirds = (columns[place] for place in places.values())
    head_kind, third_kind = (measure_in(it, part.thousands) for it in (heads, thirds))
    if third_kind == "text":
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
