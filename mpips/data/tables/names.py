"""Finding a column by its name."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from typing import Any

from mpips.errors import InputError

_NUMBERED = re.compile(r"column[1-9]\d*")


@lru_cache(1 << 17)
def folded(name: str) -> str:
    """Return a name without what differs between its spellings: case, spaces, _ and -."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def numbered_names(width: int) -> list[str]:
    """Return the names of the columns of a file that has no header."""
    return [f"column{number}" for number in range(1, width + 1)]


def is_numbered(name: str) -> bool:
    return bool(_NUMBERED.fullmatch(folded(name)))


def is_row_index(name: str) -> bool:
    """Say whether this is the column of row numbers that pandas and R add unasked."""
    return bool(re.fullmatch(r"|Unnamed: \d+|__index_level_\d+__", name))


def places_of(name: str, names: Sequence[str], taken: Collection[str] = ()) -> list[int]:
    """Return where ``name`` is in ``names``: as it is spelled, or else as one not ``taken``."""
    if name in names:
        return [place for place, other in enumerate(names) if other == name]
    wanted = folded(name)
    return [i for i, other in enumerate(names) if other not in taken and folded(other) == wanted]


def find_column(name: str, names: Sequence[str], where: object, taken: Collection[str] = ()) -> int:
    """Return the place of the column ``name``, or raise an error that suggests the nearest."""
    places = places_of(name, names, taken)
    if len(places) > 1:
        raise InputError(f"{where} has {len(places)} columns named {name!r}; rename all but one")
    if places:
        return places[0]
    import difflib

    spellings = {folded(other): other for other in names if other not in taken}
    if nearest := difflib.get_close_matches(folded(name), spellings, 1, 0.6):
        raise InputError(f"{where} has no column {name!r}; did you mean {spellings[nearest[0]]!r}?")
    shown = ", ".join(repr(other[:30]) for other in names[:20]) + ", ..." * (len(names) > 20)
    raise InputError(
        f"{where} has no column {name!r}; its columns are {shown}. (If it is a text file with no "
        "header, call them column1, column2 and so on. --separator overrules how it is divided)"
    )


def split_names(items: Sequence[str], names: Sequence[str]) -> list[str]:
    """Return ``items`` divided at their commas, but for any that is the name of a column."""
    divided = ([item] if places_of(item, names) else item.split(",") for item in items)
    return list(dict.fromkeys(name.strip() for part in divided for name in part if name.strip()))


def places_in(part: Any, names: Iterable[str], optional: Iterable[str] = ()) -> dict[str, int]:
    """Return where a part has the columns ``names``, and those ``optional`` that it has."""
    wanted = dict.fromkeys(optional, False) | dict.fromkeys(names, True)
    alike: dict[str, list[int]] = {}
    for place, name in enumerate(part.names):
        alike.setdefault(folded(name), []).append(place)
    places = {}
    for name, is_needed in wanted.items():
        near = alike.get(folded(name), [])
        found = places_of(name, [part.names[place] for place in near], wanted)
        if len(found) == 1:
            places[name] = near[found[0]]
        elif found or is_needed:
            find_column(name, part.names, part, wanted)
    return places
