"""The hour and the weekday of a time, and times that are stored as plain numbers."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpips.data.columns.bins import DAY

_FIRST_UNIX_TIME, _LAST_UNIX_TIME = 946684800, 2208988800  # the years 2000 and 2040
_HOUR = 3600


class Cycle(NamedTuple):
    """A time is in part ``seconds // step % len(names)`` of it."""

    step: int
    names: tuple[str, ...]


CYCLES = {
    "hour": Cycle(_HOUR, tuple(f"hour {hour}" for hour in range(24))),
    "weekday": Cycle(
        DAY, ("Thursday", "Friday", "Saturday", "Sunday", "Monday", "Tuesday", "Wednesday")
    ),
}


def cycles_of(seconds: NDArray[np.float64], span: tuple[float, ...]) -> tuple[str, ...]:
    """Return the cycles that the times go through.

    Of one that they only begin, the parts seen would take over some of the bias, and all later
    times would lack that.
    """
    first, last = span
    has_hours = last - first >= 20 * _HOUR and np.ptp(seconds % DAY // _HOUR) > 0
    return ("hour",) * bool(has_hours) + ("weekday",) * (last // DAY - first // DAY >= 6)


def unix_seconds(numbers: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return Unix times as seconds. Their size says if they are in s, ms, us or ns."""
    units = np.searchsorted([1e11, 1e14, 1e17], np.abs(numbers), "right")
    return numbers / np.array([1, 1e3, 1e6, 1e9])[units]


def may_be_unix_times(rising: NDArray[np.float64]) -> bool:
    if not len(rising) or rising[0] < _FIRST_UNIX_TIME:
        return False
    seconds = unix_seconds(rising)
    return bool(seconds.min() >= _FIRST_UNIX_TIME and seconds.max() < _LAST_UNIX_TIME)
