"""When the periodic save and the last one before the time limit fall due."""

import math
from collections import deque
from typing import NamedTuple

from mpips._stopping.coordinator import PERIODIC

TIME_LIMIT = "time limit"
_RECENT_SAVES = 5
# Without ``checkpoint_every``, periodic saves take at most this share of the time.
_SHARE_OF_TIME, _SHORTEST_PERIOD = 0.05, 10.0
# Until a save has been timed, assume a busy shared filesystem. Both are bytes a second.
_RATE_OF_A_SERVER, _RATE_OF_ALL = 100e6, 1e9


class Times(NamedTuple):
    """A job's settings, in seconds; infinity where none was given."""

    checkpoint_every: float = math.inf
    time_limit: float = math.inf
    time_margin: float = math.inf


class SaveSchedule:
    """The time limit counts from ``now``."""

    def __init__(self, times: Times, servers: int, now: float) -> None:
        self.end = now + times.time_limit
        self._times = times
        self._rate = min(_RATE_OF_A_SERVER * servers, _RATE_OF_ALL)
        self._period_began, self._last_cost = now, 0.0
        self._save_seconds = deque([0.0], _RECENT_SAVES)
        self._untimed_bytes = self._bytes_since = 0
        self.margin = self._margin()
        """How long before the limit the last save starts."""

    def due(self, now: float) -> str | None:
        """Return why a save is due, if one is."""
        if now >= self.end - self.margin:
            return TIME_LIMIT
        return PERIODIC if now >= self._period_began + self._period() else None

    def grown(self, size: int) -> None:
        """Note that the next save has ``size`` more bytes to write."""
        self._untimed_bytes += size
        self._bytes_since += size
        self.margin = self._margin()

    def saved(self, seconds: float, now: float) -> None:
        """Note a save that has just ended, ``seconds`` after it fell due."""
        self._save_seconds.append(seconds)
        self._untimed_bytes = 0
        self.margin = self._margin()
        self.postpone(now, spent=seconds)

    def postpone(self, now: float, spent: float | None = None) -> None:
        """Begin a new period, perhaps after a save or a try that has ``spent`` some seconds."""
        self._period_began = now
        if spent is not None:
            self._last_cost, self._bytes_since = spent, 0

    def _period(self) -> float:
        if (given := self._times.checkpoint_every) < math.inf:
            return given
        expected = self._last_cost + self._bytes_since / self._rate
        return max(_SHORTEST_PERIOD, expected / _SHARE_OF_TIME)

    def _margin(self) -> float:
        _, limit, given = self._times
        if given < math.inf:
            return given
        expected = max(self._save_seconds) + self._untimed_bytes / self._rate
        # Half the time is always left for work, or a short job could requeue for ever.
        return min(3 * expected + min(limit / 10, 120), limit / 2)
