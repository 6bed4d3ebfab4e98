"""What a worker has moved, how stale its data was, and where its time went."""

import time
from collections import Counter
from typing import Any

from mpips._kernels.transport.outbox import Traffic

_COUNTS = (
    "keys_pulled",
    "keys_pushed",
    "hot_keys",
    "bytes_sent",
    "bytes_received",
    "raw_bytes_sent",
    "raw_bytes_received",
    "messages",
)


class Stats:
    """Counters that the layers add to. Threads add their seconds together."""

    def __init__(self, servers: int) -> None:
        self.servers = [Traffic() for _ in range(servers)]
        self.clock_lag: Counter[int] = Counter()
        self.cache = {"thread_hits": 0, "process_hits": 0, "misses": 0}
        self.call_seconds = 0.0
        """In calls on tables and arrays, ``clock_seconds`` included."""
        self.clock_seconds = 0.0
        self.meeting_seconds = 0.0
        self._start = time.perf_counter()

    def report(self, scheduler_messages: int) -> dict[str, Any]:
        elapsed = time.perf_counter() - self._start
        # Another thread may be reading a push's reply. dict() copies without letting it in.
        staleness = sum((Counter(dict(t.staleness)) for t in self.servers), Counter[int]())
        return {
            "servers": [{name: getattr(t, name) for name in _COUNTS} for t in self.servers],
            "seconds": {
                "computing": max(0.0, elapsed - self.call_seconds - self.meeting_seconds),
                "communicating": max(0.0, self.call_seconds - self.clock_seconds),
                "waiting": self.clock_seconds + self.meeting_seconds,
            },
            "staleness": _histogram(staleness),
            "clock_lag": _histogram(self.clock_lag),
            "cache": dict(self.cache),
            "scheduler_messages": scheduler_messages,
        }


def _histogram(counts: Counter[int]) -> list[int]:
    return [counts[value] for value in range(max(counts, default=-1) + 1)]
