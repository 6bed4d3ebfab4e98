"""Finding the user, the item and the rating or count among the columns of a table."""

import re

from mpips._kernels.readers.cells import EMPTY, INVALID
from mpips.data.columns.values import measure_in, numbers_of, shown
from mpips.data.tables.names import is_numbered
from mpips.data.tables.records import Part, Places
from mpips.errors import InputError

# For each role, the names of its column, the surest first.
_NAMES = {
    "user": "user customer reviewer member visitor reader person client account uid u",
    "item": "item movie product book film isbn asin song track anime game business recipe joke "
    "article artist title iid i",
    "rating": "rating star score overall rate grade vote value label weight count play playcount "
    "playscount listen listencount click clicked clickcount view viewcount purchase purchasecount "
    "visit visitcount quantity qty frequency freq n r",
}
_ROW_NUMBERS = re.compile(r"|index|indexlevel\d|unnamed\d*")
_TIMES = ("time", "timestamp", "date", "datetime", "unixtime")
_ENDS_AN_ID = re.compile(r".*id|name|no|num|number|code|key|idx|index|hash|token|sku")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_EARLIEST_TIME = 1e7  # below dates such as 19991231 and Unix times, and above ratings and counts


def names_columns(cells: list[str]) -> bool:
    """Say whether a row is the header of a table of pairs."""
    return sum(bool(named(role, dict(enumerate(cells)))) for role in _NAMES) >= 2


def named(role: str, names: dict[int, str]) -> list[int]:
    """Return the places whose whole name is the surest one for a ``role``."""
    plain = {place: _plain(name) for place, name in names.items()}
    for word in _NAMES[role].split():
        for spelling in (word + "id", word, word + "s")[role == "rating" :]:
            if found := [place for place, name in plain.items() if name == spelling]:
                return found
    return []


def find_pair(part: Part, value: str | None) -> Places:
    """Return the places of the "user", the "item" and the ``value``; a "count" may be missing."""
    stored = dict(enumerate(part.names[: len(part.names) - len(part.partitions)]))
    free = {at: it for at, it in stored.items() if not _is_passed_over(part, at)}
    if all(is_numbered(name) or name.isdigit() for name in free.values()):
        return _by_order(part, list(free), value)

    found: Places = {}
    # A count is optional, so a word in a name, as in `review_count`, does not make it one.
    steps = [(named, "rating"), (named, "user"), (named, "item")]
    steps += [(_mentioning, "rating")] * (value != "count")
    for find, role in [*steps, (_mentioning, "user"), (_mentioning, "item")]:
        if role not in found and (places := find(role, free)):
            if len(places) == 1:
                found[role] = places[0]
            elif value or role != "rating":
                raise _unclear(part, f"more than one of {_listed(part)} could be the {role}", value)
            free = {place: name for place, name in free.items() if place not in places}
    wanted = ["user", "item", "rating"][: 2 + (value == "rating")]
    missing = [role for role in wanted if role not in found]
    if missing and not len(missing) <= len(free) <= 3 - len(found):
        raise _unclear(part, f"cannot tell which of {_listed(part)} is the {missing[-1]}", value)
    found |= zip(missing, free, strict=False)
    # Among several columns an id is chosen by the usual order, which a named one may contradict.
    if len(free) > 1 and missing and missing[0] != "rating" and found["item"] < found["user"]:
        raise _unclear(part, f"cannot tell which of {_listed(part)} is the {missing[0]}", value)
    left = [name for place, name in free.items() if place not in found.values()]
    if missing and any(map(_is_an_id, [stored[found["rating"]]] if "rating" in missing else left)):
        raise _unclear(part, f"cannot tell which of {_listed(part)} is the {missing[-1]}", value)
    for role in ("user", "item") if left else ():
        name = stored[found[role]]
        # With no rating to take the last place, only its name shows that a column is an id.
        if _describes_an_id(name) or (value and role in missing and not _is_an_id(name)):
            raise _unclear(part, f"cannot tell which of {_listed(part)} is the {role}", value)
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
    plain = _plain(part.names[place])
    if not plain.endswith(_TIMES):
        return bool(_ROW_NUMBERS.fullmatch(plain))
    if plain in _TIMES or _last_word(part.names[place]) in _TIMES:
        return True
    return measure_in(part.head().columns[place], part.thousands) == "time"


def _by_order(part: Part, places: list[int], value: str | None) -> Places:
    if len(places) < 2 + (value == "rating"):
        wanted = "a user, an item and a rating" if value == "rating" else "a user and an item"
        raise InputError(
            f"{part} should have {wanted} in each row, divided by a comma, tab, space, semicolon, "
            "'|' or '::'; give any other mark with --separator"
        )
    found = {"user": places[0], "item": places[1]}
    if value and places[2:] and (_check_third(part, places[2], value) or value == "rating"):
        found[value] = places[2]
    return found


def _check_third(part: Part, place: int, value: str) -> bool:
    """Refuse a column that cannot be the ``value``; return whether it has any cells."""
    column = part.head().columns[place]
    numbers, states = numbers_of(column, part.thousands)
    if not (filled := states != EMPTY).any():
        return False
    if ((states == INVALID) | (numbers >= _EARLIEST_TIME))[filled].all():
        cell = shown(column, int(filled.argmax()))
        problem = f"column {place + 1} would be the {value}, but has times or text, as {cell}"
        raise _unclear(part, problem, value)
    return True


def _mentioning(role: str, names: dict[int, str]) -> list[int]:
    words = {word for word in _NAMES[role].split() if len(word) > 3}
    return [
        place
        for place, name in names.items()
        if any(_stem(word) in words for word in _WORD.findall(name))
    ]


def _describes_an_id(name: str) -> bool:
    """Say whether a name such as ``user_age`` is that of a property, and not of the id itself."""
    *first, last = _WORD.findall(name) or [""]
    mentions = [_mentioning(role, dict(enumerate([*first, last]))) for role in ("user", "item")]
    places = {*mentions[0], *mentions[1]}
    return bool(places) and len(first) not in places and not _is_an_id(last)


def _is_an_id(name: str) -> bool:
    return bool(_ENDS_AN_ID.fullmatch(_last_word(name)))


def _last_word(name: str) -> str:
    return ["", *_WORD.findall(name.partition(":")[0])][-1].lower()


def _stem(word: str) -> str:
    return re.sub(r"(s|id|name|no)$", "", word.lower())


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.lower().partition(":")[0])


def _listed(part: Part) -> str:
    return ", ".join(repr(name[:30]) for name in part.names[:12])


def _unclear(part: Part, problem: str, value: str | None) -> InputError:
    names = f"user, item and {value}" if value else "user and item"
    return InputError(
        f"{part}: {problem}; name the columns {names} in a header, and any others as you like"
    )
