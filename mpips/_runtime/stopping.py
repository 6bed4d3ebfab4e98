"""Brings the workers to a standstill for a checkpoint, without ever deadlocking them.

A worker stops in its next ``clock()``. But another may be blocked on it, in a read or in a raw MPI
call that the scheduler cannot see. So nobody is held for long: after a grace time, which doubles,
those who stand take one more clock and stop again.
"""

import math
import time
from collections.abc import Iterable

from mpips._runtime.protocol import Stop, Waiter
from mpips._transport.calls import Caller

FIRST_GRACE_SECONDS = 0.1
# A worker this far behind is running free, whatever else it uses.
CATCH_UP_SECONDS = 3.0


class Stops:
    """The threads that stand in ``clock()``. Each is answered with the clock to stop at next."""

    def __init__(self, workers: int) -> None:
        self.waiters: dict[tuple[int, int], Waiter] = {}
        self.deadline = math.inf
        self._threads = [1] * workers
        self._standing = [0] * workers
        self._grace = FIRST_GRACE_SECONDS
        self._target = 0
        self._lead: int | None = None

    def set_threads(self, worker: int, count: int) -> None:
        self._threads[worker] = count

    def add(self, caller: Caller, stop: Stop) -> None:
        now = time.monotonic()
        self.waiters[stop.worker, stop.thread] = Waiter(caller, stop, now)
        self._standing[stop.worker] += 1
        self._target = max(self._target, stop.clock)
        if stop.lead is not None:
            self._lead = max(self._lead or 0, stop.lead)
        self.deadline = now + self._grace + 2 * stop.step_seconds

    def standing_workers(self) -> int:
        return sum(map(int.__ge__, self._standing, self._threads))

    def release_laggards(self, others: Iterable[int]) -> None:
        """Send workers in lock step on to the highest clock, theirs or one of ``others``."""
        if self._lead is None:
            return
        target = max(self._target, *others, 0)
        for key, waiter in list(self.waiters.items()):
            gap = target - waiter.note.clock
            if gap > 0 and (gap <= self._lead or gap * waiter.note.step_seconds < CATCH_UP_SECONDS):
                self._answer(key, target)

    def release_for_one_clock(self) -> None:
        for key, waiter in list(self.waiters.items()):
            self._answer(key, waiter.note.clock + 1)

    def expire(self) -> None:
        self._grace *= 2
        self.release_for_one_clock()

    def finish(self, answer: object) -> None:
        """Answer everyone, and be ready for the next checkpoint."""
        for key in list(self.waiters):
            self._answer(key, answer)
        self._grace, self._target = FIRST_GRACE_SECONDS, 0

    def _answer(self, key: tuple[int, int], answer: object) -> None:
        self.waiters.pop(key).caller.answer(answer)
        self._standing[key[0]] -= 1
        if not self.waiters:
            self.deadline = math.inf
