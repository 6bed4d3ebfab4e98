"""Where a rank's time has gone, and the most memory that it has held."""

import resource
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mpips._transport.roles import Roles


class Usage:
    """Seconds that the layers add to. A worker's other seconds are in its ``Stats``."""

    def __init__(self) -> None:
        self.reading = self.saving = 0.0
        self.start = time.perf_counter()

    @contextmanager
    def save(self) -> Iterator[None]:
        began = time.perf_counter()
        try:
            yield
        finally:
            self.saving += time.perf_counter() - began

    def of_worker(self, seconds: dict[str, float]) -> dict[str, float]:
        """Take reading out of a worker's computing, and saving out of its waiting."""
        return {
            "reading": self.reading,
            "computing": max(0.0, seconds["computing"] - self.reading),
            "communicating": seconds["communicating"],
            "waiting": max(0.0, seconds["waiting"] - self.saving),
            "saving": self.saving,
        }

    def of_server(self, busy: float) -> dict[str, float]:
        """A rank that does not work is ``busy`` with messages, the orders to save among them."""
        waiting = time.perf_counter() - self.start - busy + self.saving
        serving = max(0.0, busy - self.saving)
        return self.of_worker({"computing": 0.0, "communicating": serving, "waiting": waiting})


def rank_report(rank: int, roles: Roles, host: str, seconds: dict[str, float]) -> dict[str, Any]:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    who = {"rank": rank, "role": roles.name(rank), "host": host}
    return who | {"peak_memory": peak, "seconds": seconds}
