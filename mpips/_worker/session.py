"""A worker's dealings with the scheduler: collectives, pauses for a checkpoint, and its return."""

import math
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from mpips._checkpoint import write_state
from mpips._datasets.dataset import Dataset
from mpips._kernels.transport.exchange import MOST_IN_SERIES
from mpips._kernels.transport.outbox import Outbox
from mpips._stopping.safe_points import SafePoints
from mpips._store.spec import Spec
from mpips._tables.access import Access
from mpips._tables.array import Array
from mpips._tables.cache import CachedAccess
from mpips._tables.clocks import Clocks, ThreadClock
from mpips._tables.stats import Stats
from mpips._transport import messages
from mpips._transport.board import OwnSlot
from mpips._transport.calls import Caller
from mpips._transport.job import Job
from mpips._transport.mailbox import Topic
from mpips._transport.messages import Collective, Positions, Request, Result, SaveState
from mpips._transport.roles import SCHEDULER
from mpips._worker.communicator import CountingComm
from mpips._worker.framework import Framework
from mpips._worker.naming import Naming
from mpips.errors import InputError, Preempted

# How long a worker whose function has raised waits for the others to reach a cut.
_FAILED_PATIENCE_SECONDS = 20.0


class Session:
    """``state()`` gives what a checkpoint keeps of this worker."""

    def __init__(
        self,
        job: Job,
        comm: CountingComm,
        start: messages.Start,
        state: Callable[[], dict[Any, Any]],
    ) -> None:
        assert job.worker is not None
        self.job, self.worker = job, job.worker
        self._slot = OwnSlot(job.mailbox, job.board, job.roles, self.worker)
        outbox = Outbox(job.mailbox, Topic.ROWS, MOST_IN_SERIES)
        stats = Stats(len(job.roles.servers))
        self.clocks = Clocks(
            self.worker, start.clock, self._slot, outbox, stats, self._report_stall
        )
        self.accesses: list[Access] = []
        self.arrays: list[Array] = []
        self.clocked: list[Access] = []
        """Those whose writes other workers' reads wait for."""
        self.cached: list[CachedAccess] = []
        self.datasets: dict[str, Dataset] = {}
        self.gather_threads: Callable[[Callable[[], Any]], Any] | None = None
        """Inside ``threads``: waits for all of them, and gives each the result of one call."""
        self.safe_points = SafePoints()
        self.naming = Naming(start.scratch, self.worker)
        self.framework = Framework(job.role_comm, lambda: self.tie_clocks(math.inf))
        self.pause_wanted = self.ended = False
        self._meetings = 0
        self.stop: Preempted | None = None
        """Set once the job has saved itself and is leaving."""
        self._comm, self._state = comm, state
        self._tie = 0.0
        self._first_tick: tuple[float, int] | None = None
        self._save_orders: deque[tuple[SaveState, Caller]] = deque()
        self._in_checkpoint = False
        job.calls.defer(SaveState, lambda *order: self._save_orders.append(order))

    @property
    def collectives(self) -> int:
        """How many this worker has begun, those on ``ps.comm`` included."""
        return self._meetings + self._comm.collectives_begun

    def _report_stall(self, needed: int, seconds: float) -> None:
        self.job.calls.tell(SCHEDULER, messages.Stalled(self.worker, needed, seconds))

    def tie_clocks(self, within: float) -> None:
        """Have workers that trail by at most ``within`` clocks catch up for a checkpoint."""
        self._tie = max(self._tie, within)

    def require_running(self) -> None:
        if self.ended:
            raise RuntimeError("this worker ended with its mpips.run")
        if ending := self.stop or self.job.mailbox.failure or self.clocks.failure:
            raise ending

    def clock(self) -> None:
        self.require_running()
        for hook in self.framework.before_delivery:
            hook()
        start, thread = time.perf_counter(), self.clocks.current()
        if self.cached:
            with self.clocks.outbox:
                for cached in self.cached:
                    cached.send_log()
        for access in self.clocked:
            access.flush()
        for array in self.arrays if self.clocks.shared else ():
            array._flush()
        self.clocks.advance(thread)
        self.consume_batches()
        self.safe_points.step_ended(self.clocks.writes)
        self.job.mailbox.poll()
        self._first_tick = self._first_tick or (start, thread.now)
        self.clocks.stats.call_seconds += time.perf_counter() - start
        if self.pause_wanted:
            self._accept(self._ask(self._pause(thread)))

    def consume_batches(self) -> None:
        for dataset in self.datasets.values():
            dataset._consume()

    def pause_after_failure(self) -> None:
        """Offer the job one cut here, if the user's function has raised between two steps.

        ``stop`` is set if the job was saved.
        """
        between_steps = self.safe_points.between_steps(self.clocks.writes, self._holds_batch())
        if between_steps and not self.job.mailbox.failure:
            pause = self._pause(self.clocks.main)
            pause.can_continue = False
            with suppress(Preempted):
                self._accept(self._ask(pause, time.monotonic() + _FAILED_PATIENCE_SECONDS))

    def _pause(self, thread: ThreadClock) -> messages.Paused:
        """Deliver the thread's writes, and return the message that says where it stands."""
        self._flush()
        first_time, first_clock = self._first_tick or (time.perf_counter(), thread.now)
        return messages.Paused(
            worker=self.worker,
            thread=thread.index or 0,
            clock=thread.now,
            floor=thread.floor,
            comm_calls=self._comm.collectives_begun,
            tie=self._tie,
            step_seconds=(time.perf_counter() - first_time) / max(1, thread.now - first_clock),
        )

    def deliver(self, thread: ThreadClock) -> None:
        """Finish everything that the calling thread has begun."""
        for hook in () if self.stop else self.framework.before_delivery:
            hook()
        start = time.perf_counter()
        self.clocks.finish_reads(thread)
        self._flush()
        self.clocks.stats.call_seconds += time.perf_counter() - start

    def _flush(self) -> None:
        for access in self.accesses:
            access.flush()
        for array in self.arrays:
            array._flush()

    def meet(self, collective: Collective[Result]) -> Result:
        """Enter a collective and return its result, once all running workers have entered it."""
        self.require_running()
        if self.clocks.threads:
            raise RuntimeError(
                f"{collective.call}() is collective: call it before or after threads()"
            )
        main, is_barrier = self.clocks.main, isinstance(collective, messages.Barrier)
        self.deliver(main)
        self._meetings += 1
        safe = collective == messages.Barrier() and self.safe_points.between_steps(
            self.clocks.writes, self._holds_batch()
        )
        self._in_checkpoint = isinstance(collective, messages.Checkpoint)
        self._slot.step_aside(self.clocks.shared)
        result, highest, collectives, running = self._ask(
            messages.Arrived(self.worker, main.now, collective, safe, self._comm.collectives_begun)
        )
        self._slot.rejoin(collectives, highest, running)
        self._in_checkpoint = False
        # Others were free to read past this worker meanwhile, so it cannot stay behind them.
        if self.clocks.shared or is_barrier:
            main.now = highest
        if is_barrier or isinstance(collective, messages.BeginRebalance):
            for access in self.accesses:
                access.forget()
        return self._accept(result)

    def set_lr(self, spec: Spec, lr: float) -> None:
        self.meet(messages.SetLearningRate(spec.name, lr))
        self.framework.rates_set.add(spec.name)

    def retire(self) -> None:
        """Leave the job, and wait for its end: later checkpoints still need this worker's state."""
        main = self.clocks.main
        self.deliver(main)
        self._slot.retire()
        calls = self._comm.collectives_begun
        self._ask(messages.Returned(self.worker, main.now, self._positions(), calls))

    def _holds_batch(self) -> bool:
        return any(dataset._holds_batch() for dataset in self.datasets.values())

    def _positions(self) -> Positions:
        return {name: data._position(self._in_checkpoint) for name, data in self.datasets.items()}

    def _ask(self, request: Request[Any], deadline: float | None = None) -> Any:
        """Return the scheduler's answer, and save this worker's state if it asks meanwhile."""
        start, answer = time.perf_counter(), self.job.calls.call(SCHEDULER, request)

        def over() -> bool:
            return answer.arrived() or (deadline is not None and time.monotonic() > deadline)

        save_began = 0.0
        while not over():
            self.job.mailbox.wait(lambda: self._save_orders or over())
            with self.job.mailbox.lock:  # any one of the paused threads does it
                order = self._save_orders.popleft() if self._save_orders else None
            if order:
                save_began = save_began or time.perf_counter()
                self._save_state(*order)
        if save_began:
            self.job.usage.saving += time.perf_counter() - save_began
        self.clocks.stats.meeting_seconds += time.perf_counter() - start
        return answer.outcome() if answer.arrived() else None

    def _save_state(self, order: SaveState, caller: Caller) -> None:
        """Runs on the user's thread and outside the mailbox's lock, since it calls user's code."""
        self.clocks.at_cut = True
        try:
            record = write_state(order.staging, self.worker, self._state())
            self._flush()
            names = self.naming.hand_over(order.names_expire)
        except InputError as refusal:
            caller.answer(refusal)
        except BaseException as error:
            self.job.mailbox.fail(error)
        else:
            caller.answer(messages.SavedState(record, self._positions(), names))
        finally:
            self.clocks.at_cut = False

    def _accept(self, result: Any) -> Any:
        if isinstance(result, Preempted):
            self.stop = result
        if isinstance(result, BaseException):
            raise result
        return result
