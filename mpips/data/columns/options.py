"""What the user says about a table's columns."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, TypeAlias, TypeVar

from mpips.data.tables.names import find_column, places_of, split_names
from mpips.errors import InputError

Groups: TypeAlias = Sequence[str | Sequence[str]]
_Options = TypeVar("_Options", bound="Options")

LIST_SEPARATOR = "|"
_KINDS = ("categorical", "numeric", "text")
# A column that gives no keys of its own may still be crossed, and a list holds ids.
_COMPATIBLE_ROLES = ({"ignore", "categorical"}, {"ignore", "numeric"}, {"list", "categorical"})
_NOT_IN = {
    "cross": ("label", "weight", "text", "list"),
    "same_ids": ("label", "weight", "text", "numeric"),
}


@dataclass(frozen=True)
class Options:
    label: str | None = None
    weight: str | None = None
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    text: Sequence[str] = ()
    cross: Groups = ()
    keep: Sequence[str] = ()
    _: KW_ONLY
    numeric: Sequence[str] = ()
    list: Groups = ()
    same_ids: Groups = ()
    raw_numbers: bool = False

    def __post_init__(self) -> None:
        for name in ("label", "weight"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, str(getattr(self, name)))
        for name in ("ignore", *_KINDS, "cross", "keep", "list", "same_ids"):
            given = getattr(self, name)
            object.__setattr__(self, name, _names(() if given in (None, "") else given))


def named_columns(options: Options) -> set[str]:
    """Return what may be the names of columns in ``options``, while the header is not known."""
    named = [*options.ignore, *options.categorical, *options.numeric, *options.text, *options.keep]
    return set(",".join(named).split(","))


def as_named_in(names: Sequence[str], where: object, options: _Options) -> _Options:
    """Return ``options`` with every name as it is in ``names``, and refuse any that conflict.

    Each cross and each set of same ids becomes a tuple, and each list a name with its separator.
    """

    def find(name: str) -> str:
        return names[find_column(name.strip(), names, where)]

    single = {role: getattr(options, role) for role in ("label", "weight")}
    single = {role: find(name) if name else None for role, name in single.items()}
    roles = {
        role: list(map(find, split_names(getattr(options, role), names)))
        for role in ("ignore", *_KINDS)
    }
    lists = {find(name): mark for item in options.list for name, mark in _lists(item, names)}
    groups = {option: _groups(getattr(options, option), option, find) for option in _NOT_IN}
    _refuse_conflicts(
        {**{role: [name] for role, name in single.items() if name}, **roles, "list": [*lists]},
        groups,
    )
    return replace(options, list=[*lists.items()], **single, **roles, **groups)  # type: ignore[arg-type]


def key_names(same_ids: Groups) -> dict[str, str]:
    """Return, for each column that shares its ids, the column after which their keys are named."""
    named_after: dict[str, str] = {}
    for group in same_ids:
        joined = {named_after.setdefault(name, name) for name in group}
        last = named_after[group[-1]]
        named_after = {name: last if old in joined else old for name, old in named_after.items()}
    return named_after


def _names(given: Any) -> tuple[Any, ...]:
    """Return a tuple of names, or of tuples of them. Commas wait until the header is known."""
    if isinstance(given, dict):
        given = given.items()
    items = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return tuple(_names(item) if isinstance(item, list | tuple) else str(item) for item in items)


def _lists(item: str | Sequence[str], names: Sequence[str]) -> list[Sequence[str]]:
    """Return the names and separators in an item such as "tags:;,history" or "tags:,"."""
    if not isinstance(item, str):
        return [item]
    if places_of(item, names):
        return [(item, LIST_SEPARATOR)]
    found = re.findall(r"(?s)([^,:]+)(?::(.[^,]*))?", item)
    return [(name, separator.replace(r"\t", "\t") or LIST_SEPARATOR) for name, separator in found]


def _groups(items: Groups, option: str, find: Callable[[str], str]) -> list[tuple[str, ...]]:
    groups = []
    for item in items:
        pairs = [pair.split(":") for pair in item.split(",")] if isinstance(item, str) else [item]
        groups += [tuple(map(find, pair)) for pair in pairs]
    for group in groups:
        if len(set(group)) < max(len(group), 2):
            raise InputError(
                f"{_flag(option)} {':'.join(group)!r} needs different columns, as in A:B"
            )
    return list(dict.fromkeys(groups))


def _refuse_conflicts(
    roles: dict[str, list[str]], groups: dict[str, list[tuple[str, ...]]]
) -> None:
    role_of: dict[str, str] = {}
    for role, chosen in roles.items():
        for name in chosen:
            other = role_of.setdefault(name, role)
            if other != role and {other, role} not in _COMPATIBLE_ROLES:
                raise InputError(f"{name!r} is given both as {other} and as {role}; choose one")
    for option, barred in _NOT_IN.items():
        grouped = {name for group in groups[option] for name in group}
        for role in barred:
            for name in grouped.intersection(roles.get(role, ())):
                raise InputError(f"{name!r} is given as {role}, so {_flag(option)} cannot use it")


def _flag(option: str) -> str:
    return "--" + option.replace("_", "-")
