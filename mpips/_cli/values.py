"""Turns what follows a flag into a value, or says why it cannot be one."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import mpips
from mpips._units import parse_bytes, parse_seconds


class Parsed(click.ParamType):
    """A value made by a function that raises ``ValueError`` on bad text."""

    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name, self._parse = name, parse

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return self.name

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(str(value).strip())
        except ValueError as error:
            self.fail(str(error), param, ctx)


def _number(text: str, positive: bool) -> float:
    value = float(text)
    if not math.isfinite(value) or value < 0 or (positive and value == 0):
        raise ValueError(f"{text} is not a finite number {'above' if positive else 'from'} 0")
    return value


def _servers(text: str) -> int | str:
    if text.lower() in ("auto", "colocated"):
        return text.lower()
    if not text.isdecimal() or int(text) < 1:
        raise ValueError(f"{text!r} is not auto, colocated or a number from 1")
    return int(text)


def _key(text: str) -> int:
    key = int(text, 16 if text.lower().startswith("0x") else 10)
    if not 0 <= key <= 2**64:
        raise ValueError(f"{text} is not between 0 and 2^64")
    return key


def _consistency(text: str) -> Any:
    match re.fullmatch(r"([a-z]+)(?::(\d+))?", text.lower()):
        case None:
            pass
        case found if found[0] == "asp":
            return mpips.ASP()
        case found if found[1] == "bsp":
            return mpips.BSP(int(found[2] or 0))
        case found if found[1] == "ssp" and found[2]:
            return mpips.SSP(int(found[2]))
        case found if found[1] == "softsync" and found[2]:
            return mpips.SoftSync(int(found[2]))
    raise ValueError(f"{text!r} is not asp, ssp:S, bsp, bsp:LAG or softsync:N")


def _filters(text: str) -> tuple[Any, ...]:
    from mpips.filters import _BY_NAME

    names = [name.strip() for name in text.lower().split(",")]
    if unknown := [name for name in names if name not in _BY_NAME]:
        raise ValueError(f"{unknown[0]!r} is not one of {', '.join(_BY_NAME)}")
    return tuple(_BY_NAME[name]() for name in names)


POSITIVE = Parsed("X", lambda text: _number(text, positive=True))
NON_NEGATIVE = Parsed("X", lambda text: _number(text, positive=False))
SECONDS = Parsed("TIME", lambda text: parse_seconds(text, "it"))
BYTES = Parsed("SIZE", lambda text: parse_bytes(text, "it"))
SERVERS = Parsed("N|colocated|auto", _servers)
KEY = Parsed("KEY", _key)
CONSISTENCY = Parsed("MODEL", _consistency)
FILTERS = Parsed("NAME", _filters)
RUN_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
