"""Finding the user, the item and the rating or count among the columns of a table."""

import re
from collections.abc import Sequence

from mpips._kernels.readers.cells import EMPTY, INVALID
from mpips.data.columns.values import measure_in, numbers_of, shown
from mpips.data.tables.names import is_numbered
from mpips.data.tables.records import Part, Places
from mpips.errors import InputError

# For each role, the names of its column, the surest first. Those of ids may end in "id".
_WORDS = {
    "user": "user customer reviewer member visitor reader person client account uid u",
    "item": "item movie product book film isbn asin song track anime game business recipe joke "
    "article artist title iid i",
    "rating": "rating star score overall rate grade vote value label weight count play playcount "
    "playscount listen listencount click clicked clickcount view viewcount purchase purchasecount "
    "visit visitcount quantity qty frequency freq n r",
}
_SPELLINGS = {
    role: [word + end for word in words.split() for end in ("id", "", "s")[role == "rating" :]]
    for role, words in _WORDS.items()
}
_TIMES = ("time", "timestamp", "date", "datetime", "unixtime")
_EARLIEST_TIME = 1e7  # below dates such as 19991231 and Unix times, and above ratings and counts


def names_columns(cells: Sequence[str]) -> bool:
    """Say whether a row is the header of a table of pairs."""
    plain = set(map(_plain, cells))
    return sum(not plain.isdisjoint(spellings) for spellings in _SPELLINGS.values()) >= 2


def named(role: str, names: dict[int, str]) -> list[int]:
    """Return the places whose whole name is the surest one for a ``role``."""
    plain = list(map(_plain, names.values()))
    surest = next(filter(set(plain).__contains__, _SPELLINGS[role]), None)
    return [place for place, name in zip(names, plain, strict=True) if name == surest]


def find_pair(part: Part, value: str | None) -> Places:
    """Return the places of the "user", the "item" and the ``value``; a "count" may be missing."""
    names, listed = part.names, ", ".join(repr(name[:30]) for name in part.names[:12])
    free = {at: names[at] for at in range(part.width) if not _is_passed_over(part, at)}
    if all(is_numbered(name) or name.isdigit() for name in free.values()):
        return _by_order(part, list(free), value)

    def require(is_clear: object, role: str) -> None:
        if not is_clear:
            raise _unclear(part, f"cannot tell which of {listed} is the {role}", value)

    found: Places = {}
    # A count is optional, so a word in a name, as in `review_count`, does not make it one.
    steps = [(named, "rating"), (named, "user"), (named, "item")]
    steps += [(_mentioning, role) for role in ("rating", "user", "item")[value == "count" :]]
    for find, role in steps:
        if role not in found and (places := find(role, free)):
            if len(places) == 1:
                found[role] = places[0]
            elif value or role != "rating":
                raise _unclear(part, f"more than one of {listed} could be the {role}", value)
            free = {place: name for place, name in free.items() if place not in places}
    missing = [role for role in [*_WORDS][: 2 + (value == "rating")] if role not in found]
    left = list(free.values())[len(missing) :]
    if missing:  # they are taken in the usual order, unless a name speaks against that
        require(len(missing) <= len(free) <= 3 - len(found), missing[-1])
        found |= zip(missing, free, strict=False)
        require(len(free) == 1 or found["user"] < found["item"], missing[0])
        others = [names[found["rating"]]] if "rating" in missing else left
        require(not any(map(_is_an_id, others)), missing[-1])
    for role in ("user", "item") if left else ():
        # With no rating to take the last place, only its name shows that a column is an id.
        is_guess = value and role in missing and not _is_an_id(names[found[role]])
        require(not (is_guess or _describes_an_id(names[found[role]])), role)
    if "rating" in missing:
        _check_third(part, found["rating"], "rating")
    rating = found.pop("rating", None)
    return found | ({value: rating} if value and rating is not None else {})


def is_by_order(role: str, name: str) -> bool:
    """Say whether a header gives no sign that the column of this ``name`` has its ``role``."""
    role = "rating" if role == "count" else role
    return not (is_numbered(name) or named(role, {0: name}) or _mentioning(role, {0: name}))


def _is_passed_over(part: Part, place: int) -> bool:
    """Say whether a column has row numbers or times. ``orderdate`` may, but ``candidate`` not."""
    if not (plain := _plain(part.names[place])).endswith(_TIMES):
        return bool(re.fullmatch(r"|index|indexlevel\d|unnamed\d*", plain))
    is_time = plain in _TIMES or _words(part.names[place].partition(":")[0])[-1] in _TIMES
    return is_time or measure_in(part.head().columns[place], part.thousands) == "time"


def _by_order(part: Part, places: list[int], value: str | None) -> Places:
    if len(places) < 2 + (value == "rating"):
        wanted = "a user, an item and a rating" if value == "rating" else "a user and an item"
        raise InputError(
            f"{part} should have {wanted} in each row, divided by a comma, tab, space, semicolon, "
            "'|' or '::'; give any other mark with --separator"
        )
    has_value = value and places[2:] and (_check_third(part, places[2], value) or value == "rating")
    return dict(zip(["user", "item", value], places[: 3 if has_value else 2], strict=False))


def _check_third(part: Part, place: int, value: str) -> bool:
    """Refuse a column that cannot be the ``value``; return whether it has any cells."""
    numbers, states = numbers_of(column := part.head().columns[place], part.thousands)
    filled = states != EMPTY
    if filled.any() and ((states == INVALID) | (numbers >= _EARLIEST_TIME))[filled].all():
        cell = shown(column, int(filled.argmax()))
        problem = f"column {place + 1} would be the {value}, but has times or text, as {cell}"
        raise _unclear(part, problem, value)
    return bool(filled.any())


def _mentioning(role: str, names: dict[int, str]) -> list[int]:
    return [at for at, name in names.items() if any(_means(it, role) for it in _words(name))]


def _means(word: str, *roles: str) -> bool:
    stem = re.sub(r"(s|id|name|no)$", "", word)
    return len(stem) > 3 and any(stem in _WORDS[role].split() for role in roles)


def _describes_an_id(name: str) -> bool:
    """Say whether a name such as ``user_age`` is that of a property, and not of the id itself."""
    *first, last = (_means(word, "user", "item") for word in _words(name))
    return any(first) and not last and not _is_an_id(_words(name)[-1])


def _is_an_id(name: str) -> bool:
    last = _words(name.partition(":")[0])[-1]
    return bool(re.fullmatch(r".*id|name|no|num|number|code|key|idx|index|hash|token|sku", last))


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)] or [""]


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.lower().partition(":")[0])


def _unclear(part: Part, problem: str, value: str | None) -> InputError:
    names = f"user, item and {value}" if value else "user and item"
    advice = f"name the columns {names} in a header, and any others as you like"
    return InputError(f"{part}: {problem}; {advice}")
