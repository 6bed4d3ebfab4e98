"""Checks on the numbers that users pass as settings."""

import math
import numbers
import operator

from mpips.errors import InputError


def real(name: str, value: object, *, least: float = -math.inf, below: float = math.inf) -> float:
    """Return ``value`` as a finite float in ``[least, below)``."""
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not (math.isfinite(value) and least <= float(value) < below):
        raise ValueError(f"{name} must be finite and in [{least:g}, {below:g}), not {value}")
    return float(value)


def whole(name: str, value: object, *, least: int = 0, most: int = 2**62) -> int:
    """Return ``value`` as an int from ``least`` to ``most``."""
    if not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    if int(value) > most:
        raise ValueError(f"{name} must be at most {most}, not {value}")
    return int(value)


def share(part: tuple[int, int] | None) -> tuple[int, int]:
    """Return the index and the count of share ``(i, n)``; None stands for the whole."""
    index, count = map(operator.index, part or (0, 1))
    if not 0 <= index < count:
        raise InputError(f"part is {part}; give (i, n) with i from 0 to n - 1")
    return index, count
