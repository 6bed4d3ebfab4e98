"""When a worker may read or write one table or array: its consistency model at work."""

from collections import deque
from collections.abc import Callable, Sequence

from mpips._store.spec import Spec
from mpips._store.steps import Stamp
from mpips._tables.clocks import Clocks, Pending, Read
from mpips.consistency import ASP, BSP, SSP, slack_of

# How far a worker that only writes may run ahead of the steps that consume its writes.
MAX_STAGED_BYTES = 1 << 27
MAX_STAGED_WRITES = 4096


class Gate:
    def __init__(self, clocks: Clocks, spec: Spec) -> None:
        self.clocks = clocks
        self.slack = slack_of(spec.consistency)
        self._model = type(spec.consistency)
        aged = getattr(spec, "aged", False)
        timeless = isinstance(spec.consistency, ASP) and not (aged or spec.stages_writes)
        self.fixed_stamp = Stamp(clocks.worker) if timeless else None
        """Set if nobody ever waits, no row has an age, and no step counts the running workers."""
        self._staged: deque[tuple[int, int]] = deque()
        self._staged_bytes = 0

    def read(self, ahead: int = 0) -> Stamp:
        """Wait until the calling thread may read, as it would so many clocks ``ahead``."""
        if self.fixed_stamp:
            return self.fixed_stamp
        thread = self.clocks.current()
        clock = thread.now + ahead
        if self.slack is not None:
            self._note_lag(clock, self.clocks.wait_for(clock - self.slack))
        return self.clocks.stamp(thread, clock)

    def read_at_once(self) -> Stamp:
        """Return the latest stamp at which the calling thread may read without waiting."""
        thread = self.clocks.current()
        clock = thread.now if self.slack is None else self.clocks.slowest() + self.slack
        return self.clocks.stamp(thread, min(thread.now, clock))

    def read_later(self, start: Callable[[Stamp], Sequence[Pending]]) -> Sequence[Pending]:
        """Call ``start`` once a read at the calling thread's present clock may go ahead."""
        if self.slack is None:
            return start(self.read())
        thread = self.clocks.current()
        clock = thread.now

        def begin() -> Sequence[Pending]:
            self._note_lag(clock, self.clocks.slowest())
            return start(self.clocks.stamp(thread, clock))

        read = Read(self.clocks, self, clock, clock - self.slack, begin)
        if not read.finished():
            thread.reads = [*(other for other in thread.reads if not other.finished()), read]
        return [read]

    def _note_lag(self, clock: int, slowest: int) -> None:
        self.clocks.stats.clock_lag[max(0, clock - slowest)] += 1

    def write(self, size: int) -> Stamp:
        """Wait until the calling thread may write ``size`` bytes."""
        self.clocks.writes += 1
        if self.fixed_stamp:
            return self.fixed_stamp
        thread = self.clocks.current()
        if self._model is SSP:
            # Program order: an earlier read must not see this write.
            for read in thread.reads:
                if read.owner is self:
                    read.wait_started()
        elif self._model is BSP:
            self._bound_staging(thread.now, size)
        return self.clocks.stamp(thread, thread.now)

    def _bound_staging(self, clock: int, size: int) -> None:
        slowest = self.clocks.slowest()
        with self.clocks.mailbox.lock:
            while self._staged and self._staged[0][0] < slowest:
                self._staged_bytes -= self._staged.popleft()[1]
            self._staged.append((clock, size))
            self._staged_bytes += size
            full = self._staged_bytes > MAX_STAGED_BYTES or len(self._staged) > MAX_STAGED_WRITES
            oldest = self._staged[0][0]
        if full:
            self.clocks.wait_for(min(oldest + 1, clock))
