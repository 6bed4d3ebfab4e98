"""The kinds of value that options take.

A value from Python or a config file is read as its text would be on the command line, so all
three are checked alike: 2.5 epochs are not rounded.
"""

import math
import os
import re
from collections.abc import Callable
from dataclasses import astuple
from pathlib import Path
from typing import Any, NamedTuple

import mpips
from mpips._units import parse_bytes, parse_seconds

__all__ = [
    "BYTES",
    "COLUMN",
    "FILE",
    "FOLDER",
    "NON_NEGATIVE",
    "POSITIVE",
    "SECONDS",
    "SWITCH",
    "Value",
    "choice",
    "from_text",
    "number",
    "whole",
]


def _as_json(value: Any) -> Any:
    if isinstance(value, tuple):
        return list(value)
    if hasattr(value, "item"):  # one of NumPy's numbers
        return value.item()
    return str(value) if isinstance(value, Path) else value


class Value(NamedTuple):
    """``parse`` raises ``ValueError`` for what it cannot take; ``metavar`` stands in the help.

    ``record`` gives the JSON value that stands for a parsed one in the run's record.
    ``choices`` lists the words that it takes, if it takes no others.
    """

    metavar: str
    parse: Callable[[Any], Any]
    choices: tuple[str, ...] = ()
    record: Callable[[Any], Any] = _as_json
    takes_list: bool = False
    """Whether a list from Python or a config file is one value."""


def from_text(metavar: str, parse: Callable[[str], Any]) -> Value:
    return Value(metavar, lambda given: parse(str(given).strip()))


def whole(least: int, most: float = math.inf, metavar: str = "N") -> Value:
    def parse(text: str) -> int:
        if re.fullmatch(r"0x[\da-f]+(_[\da-f]+)*", text.lower()):
            text = str(int(text, 16))
        if not (re.fullmatch(r"[-+]?\d+(_\d+)*", text) and least <= int(text) <= most):
            limit = f" to {most}" if most < math.inf else ""
            raise ValueError(f"{text} is not a whole number from {least}{limit}")
        return int(text)

    return from_text(metavar, parse)


def number(fits: Callable[[float], bool], description: str) -> Value:
    def parse(text: str) -> float:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not (math.isfinite(value) and fits(value)):
            raise ValueError(f"{text} is not a finite number {description}")
        return value

    return from_text("X", parse)


def choice(*choices: str) -> Value:
    def parse(given: Any) -> str:
        if (text := str(given).strip().lower()) not in choices:
            raise ValueError(f"{given!r} is not one of {', '.join(choices)}")
        return text

    return Value(f"[{'|'.join(choices)}]", parse, choices)


def _switch(text: str) -> bool:
    is_true = text.lower() in ("true", "t", "yes", "y", "on", "1")
    if not is_true and text.lower() not in ("false", "f", "no", "n", "off", "0"):
        raise ValueError(f"{text!r} is neither true nor false")
    return is_true


def _existing(kind: str, given: Any) -> str:
    if not os.path.exists(path := str(given)) or os.path.isdir(path) != (kind == "folder"):
        raise ValueError(f"{path} is not a {kind} (the current folder is {os.getcwd()})")
    return path


def _new_folder(given: Any) -> Path:
    if (path := Path(str(given))).is_file():
        raise ValueError(f"{path} is a file; give a folder")
    return path


def _cross(given: Any) -> str | tuple[str, ...]:
    return tuple(map(str, given)) if isinstance(given, list | tuple) else str(given).strip()


def _consistency(text: str) -> Any:
    name, colon, count = text.lower().partition(":")
    if not colon and name in ("asp", "bsp"):
        return mpips.ASP() if name == "asp" else mpips.BSP()
    if count.isdecimal() and name in ("bsp", "ssp", "softsync"):
        return {"bsp": mpips.BSP, "ssp": mpips.SSP, "softsync": mpips.SoftSync}[name](int(count))
    raise ValueError(f"{text!r} is not asp, ssp:S, bsp, bsp:LAG or softsync:N")


def _consistency_text(model: Any) -> str:
    name = type(model).__name__.lower()
    return name if isinstance(model, mpips.ASP) else f"{name}:{astuple(model)[0]}"


def _filters(text: str) -> tuple[Any, ...]:
    from mpips.filters import _BY_NAME

    return tuple(_BY_NAME[name]() for name in map(choice(*_BY_NAME).parse, text.split(",")))


SWITCH = from_text("", _switch)
POSITIVE = number(lambda value: value > 0, "above 0")
NON_NEGATIVE = number(lambda value: value >= 0, "from 0")
SECONDS = from_text("TIME", lambda text: parse_seconds(text, "it"))
BYTES = from_text("SIZE", lambda text: parse_bytes(text, "it"))
SERVERS = from_text("N|colocated|auto", lambda it: int(it) if it.isdecimal() else it.lower())
KEY = whole(0, 2**64, "KEY")
CONSISTENCY = from_text("MODEL", _consistency)._replace(record=_consistency_text)
FILTERS = from_text("NAME", _filters)
COLUMN = from_text("COLUMN", str)
CROSS = Value("A:B", _cross)
FILE = Value("FILE", lambda given: _existing("file", given))
FOLDER = Value("DIR", lambda given: Path(_existing("folder", given)))
NEW_FOLDER = Value("DIR", _new_folder)
DATA = Value("DATA", lambda given: given)
"""Paths, or from Python a table in memory."""
