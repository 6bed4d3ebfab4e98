"""Times and sizes as people type them."""

import math
import re

from mpips.errors import InputError

_NUMBER = r"(\d+\.?\d*(?:e[+-]?\d+)?|\.\d+)"
_SECONDS = {
    **dict.fromkeys(["ms"], 0.001),
    **dict.fromkeys(["", "s", "sec", "secs", "second", "seconds"], 1),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600),
    **dict.fromkeys(["d", "day", "days"], 86400),
}


def parse_seconds(value: float | str, setting: str) -> float:
    """Return the seconds in ``90``, ``"10m"``, ``"1h30m"`` or Slurm's ``"[D-]HH:MM:SS"``."""
    text = str(value).strip().lower()
    part = rf"(?>{_NUMBER}\s*([a-z]*)\s*)"
    if clock := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)", text):
        days, hours, minutes, seconds = (int(field or 0) for field in clock.groups())
        return float(((days * 24 + hours) * 60 + minutes) * 60 + seconds)
    if re.fullmatch(f"{part}+", text):
        parts = re.findall(part, text)
        if all(unit in _SECONDS and (unit or len(parts) == 1) for _, unit in parts):
            total = sum(float(number) * _SECONDS[unit] for number, unit in parts)
            if math.isfinite(total):
                return total
    raise InputError(f"{setting} is {value!r}; give a time such as 90, 45s, 10m, 1h30m or 02:00:00")


def parse_bytes(value: float | str, setting: str) -> int:
    """Return the bytes in ``4096``, ``"512M"`` or ``"8GiB"``; units are powers of 1024."""
    match = re.fullmatch(rf"{_NUMBER}\s*([kmgt]?)(?:i?b)?", str(value).strip().lower())
    if not match or not math.isfinite(float(match[1])):
        raise InputError(f"{setting} is {value!r}; give a size such as 512M or 8G")
    return int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))


def format_bytes(size: float) -> str:
    """Return ``size`` in the form that ``parse_bytes`` reads."""
    power = min(4, int(math.log(max(size, 1), 1024)))
    return f"{size / 1024**power:.4g}{' KMGT'[power]}".strip()
