"""Says in the log who is waiting for whom, when a wait grows long."""

import logging
import math
import time
from collections.abc import Collection

from mpips._stopping.coordinator import GiveUp, Report
from mpips._tables.clocks import STALL_SECONDS
from mpips._transport.board import BoardRelay, listeners_of, slowest_slot
from mpips._transport.job import Job
from mpips._transport.messages import Arrived, FindSlowest, SlowestFound, Stalled
from mpips._transport.roles import SCHEDULER

log = logging.getLogger("mpips")
_NAMED_WORKERS = 4
_BARRIERS_OF_A_SET_UP = 3


class Reports:
    def __init__(self, job: Job, relay: BoardRelay) -> None:
        self._job, self._relay = job, relay
        self._quiet_until = 0.0
        self._barriers_before_any_clock = 0
        self._first: tuple[Arrived, float] | None = None
        self.next_due = math.inf
        """When ``late_for_collective`` should be called."""
        job.calls.listen(Stalled, self._stalled_read)
        job.calls.listen(SlowestFound, self._name_slowest)

    def arrived(self, arrival: Arrived) -> None:
        if self._first is None:
            self._first = arrival, time.monotonic()
            self.next_due = self._first[1] + STALL_SECONDS

    def collective_completed(self) -> None:
        self._first, self.next_due = None, math.inf

    def barrier_before_any_clock(self) -> None:
        """Note a barrier at which a job that has written cannot be saved."""
        self._barriers_before_any_clock += 1
        if self._barriers_before_any_clock == _BARRIERS_OF_A_SET_UP + 1:
            log.warning(
                "this job has not called clock(), so it cannot be saved on a signal or before the "
                "time limit; call ps.clock() at the end of each step, since barrier() ends none"
            )

    def late_for_collective(self, present: Collection[int], now: float) -> None:
        assert self._first is not None
        first, since = self._first
        self.next_due = now + (now - since)
        if missing := [w for w in range(len(self._job.roles.workers)) if w not in present]:
            log.warning(
                f"{self._named([first.worker])} has waited {now - since:.3g} s in "
                f"{first.collective.call}() at clock {first.clock} for {self._named(missing)}"
            )

    def late_for_checkpoint(self, wait: Report | GiveUp) -> None:
        late = self._named(self._relay.slowest_first(wait.workers))
        waited = f"waited {wait.seconds:.3g} s for {late} to end a step with clock()"
        if isinstance(wait, Report):
            log.warning(f"the checkpoint has {waited}")
        else:
            log.warning(
                f"no checkpoint was taken ({wait.reason}), and the last one stands: it {waited}"
            )

    def _stalled_read(self, stall: Stalled) -> None:
        if (now := time.monotonic()) < self._quiet_until:
            return
        self._quiet_until = now + STALL_SECONDS / 2
        roles = self._job.roles
        clock, workers = slowest_slot(self._job.board, roles, SCHEDULER)
        if len(workers) == 1:
            self._name_slowest(SlowestFound(stall, workers[0], clock))
            return
        # Only its own node knows which worker that is.
        for rank in listeners_of(roles, roles.nodes[roles.workers[workers[0]]]):
            self._job.calls.tell(rank, FindSlowest(stall))

    def _name_slowest(self, found: SlowestFound) -> None:
        if found.clock < (stall := found.stall).needed:
            log.warning(
                f"{self._named([stall.worker])} has waited {stall.seconds:g} s for "
                f"{self._named([found.worker])}, which is at clock {found.clock}, "
                f"to reach clock {stall.needed}"
            )

    def _named(self, workers: list[int]) -> str:
        ranks = {worker: self._job.roles.workers[worker] for worker in workers[:_NAMED_WORKERS]}
        names = (
            f"worker {w} (rank {rank} on {self._job.hosts[rank]})" for w, rank in ranks.items()
        )
        others = len(workers) - len(ranks)
        return ", ".join(names) + f" and {others} more" * bool(others)
