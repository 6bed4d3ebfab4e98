"""The scheduler: it completes the workers' collectives, and has the job saved and ended."""

import logging
import math
import pickle
import signal
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

from mpips._checkpoint import Snapshot, States
from mpips._files import WriteError, scratch_folder
from mpips._guard.journal import Event, tell_guard
from mpips._scheduler.catalog import Catalog
from mpips._scheduler.origin import continue_run
from mpips._scheduler.reports import Reports
from mpips._scheduler.saving import FINAL, Saver
from mpips._scheduler.settings import Settings
from mpips._stopping.coordinator import PERIODIC, Coordinator, GiveUp, Report, Resume, Save
from mpips._stopping.cut import Thread
from mpips._store.steps import FOREVER
from mpips._tables.clocks import STALL_SECONDS
from mpips._transport import messages
from mpips._transport.board import BoardRelay
from mpips._transport.calls import Caller
from mpips._transport.job import Job
from mpips._transport.messages import (
    Arrived,
    AskToPause,
    Paused,
    RefuseStart,
    Release,
    Returned,
    Start,
)
from mpips.consistency import SoftSync, slack_of
from mpips.errors import InputError, Preempted

log = logging.getLogger("mpips")
Steps = Iterator[None]
"""Work that yields whenever it has to wait for more messages."""


def start_scheduler(job: Job, settings: Settings, cleanup: ExitStack) -> None:
    """Find where the job begins, and tell every rank. The scheduler then lives in the polls."""
    catalog, continued = Catalog(job, settings.seed, settings.incremental), None
    start: Start | RefuseStart
    tell_guard(Event.STARTED)
    if settings.folder is None:
        tell_guard(Event.HAS_NO_FOLDER)
    try:
        saver = None if settings.folder is None else Saver(job, catalog, settings, cleanup)
        if settings.continue_from is not None and catalog.saved is None:
            elsewhere = partial(scratch_folder, cleanup, shared=job.roles.node_count > 1)
            new_scratch = saver.new_scratch if saver else elsewhere
            old = continue_run(catalog, settings.continue_from, new_scratch)
            continued = States(old.folder, old.manifest.states)
            if saver:
                saver.take_names(old)
        states, scratch = (saver.states, saver.scratch) if saver else (States(), None)
        checksums = catalog.saved.manifest.column_checksums if catalog.saved else None
        start = Start(catalog.seed, catalog.beginning.clock, states, scratch, continued, checksums)
        if catalog.saved and catalog.saved.manifest.hides_old_columns:
            start.unmarked = Snapshot(catalog.saved.folder, catalog.saved.manifest)
        Scheduler(job, catalog, saver)
    except InputError as error:
        tell_guard(Event.REFUSED)
        start = RefuseStart(error)
    job.calls.tell_all(range(len(job.roles.nodes)), start)


class Scheduler:
    """Handlers only take note of messages. ``_run`` acts on them, and is resumed at every poll."""

    def __init__(self, job: Job, catalog: Catalog, saver: Saver | None) -> None:
        self._job, self._board, self._catalog, self._saver = job, job.board, catalog, saver
        self._workers = len(job.roles.workers)
        self._relay = BoardRelay(job.mailbox, job.board, job.roles)
        self._reports = Reports(job, self._relay)
        deadline = saver.schedule.end if saver else math.inf
        self._coordinator = Coordinator(self._workers, STALL_SECONDS, deadline)
        self._arrived: dict[int, tuple[Arrived, Caller]] = {}
        self._paused: dict[Thread, Caller] = {}
        self._returned: dict[int, Caller] = {}
        self._highest = catalog.beginning.clock
        self._collectives = 0
        self._stop: Preempted | None = None
        calls = job.calls
        calls.defer(Arrived, self._note_arrival)
        calls.defer(Returned, self._note_return)
        calls.defer(Paused, self._note_pause)
        calls.listen(messages.ThreadsChanged, self._note_threads)
        calls.listen(messages.Signalled, self._note_signal)
        for kind in messages.TakePiece, messages.LeaveEpoch, messages.CloseEpoch:
            calls.serve(kind, self._ask_pool)
        self._script, self._acting = self._run(), False
        job.mailbox.ticks.append(self._tick)

    def _note_arrival(self, arrival: Arrived, caller: Caller) -> None:
        self._arrived[arrival.worker] = arrival, caller
        self._highest = max(self._highest, arrival.clock)
        self._coordinator.cut.arrive(arrival)
        self._reports.arrived(arrival)

    def _note_return(self, returned: Returned, caller: Caller) -> None:
        self._returned[returned.worker] = caller
        self._highest = max(self._highest, returned.clock)
        self._board.hear(0, 0, self._workers - len(self._returned))
        self._coordinator.cut.retire(returned)
        for name, pool in self._catalog.pools.items():
            pool.retire(returned.worker, returned.positions.get(name))

    def _note_pause(self, pause: Paused, caller: Caller) -> None:
        self._paused[pause.worker, pause.thread] = caller
        self._coordinator.pause(pause, time.monotonic())

    def _note_threads(self, change: messages.ThreadsChanged) -> None:
        self._highest = max(self._highest, change.clock)
        self._coordinator.cut.change_threads(change)

    def _note_signal(self, signalled: messages.Signalled) -> None:
        self._coordinator.request(signalled.name, time.monotonic())

    def _ask_pool(self, request: Any) -> object:
        return self._catalog.pools[request.dataset].answer(request)

    def _tick(self) -> None:
        # Waiting for the servers polls, and so comes back here.
        if not self._acting:
            self._acting = True
            next(self._script, None)
            self._acting = False

    def _run(self) -> Steps:
        while running := self._workers - len(self._returned):
            now = time.monotonic()
            if self._saver and not self._stop:
                self._watch_schedule(self._saver, now)
                yield from self._follow_coordinator(self._saver, now)
            if len(self._arrived) == running:
                yield from self._complete_collective()
            if now > self._reports.next_due:
                self._reports.late_for_collective(self._arrived.keys() | self._returned.keys(), now)
            yield
        yield from self._end()

    def _watch_schedule(self, saver: Saver, now: float) -> None:
        if reason := saver.schedule.due(now):
            self._coordinator.request(reason, now)

    def _follow_coordinator(self, saver: Saver, now: float) -> Steps:
        for action in self._coordinator.decide(now):
            match action:
                case AskToPause():
                    for rank in self._job.roles.workers:
                        self._job.calls.tell(rank, action)
                    self._job.mailbox.poll()  # so that this rank's own worker pauses at once
                case Resume(threads):
                    for thread in threads:
                        self._paused.pop(thread).answer()
                case Save(reason):
                    yield from self._save_at_cut(saver, reason)
                case Report():
                    self._reports.late_for_checkpoint(action)
                case GiveUp(reason):
                    self._reports.late_for_checkpoint(action)
                    saver.schedule.postpone(now, spent=action.seconds)
                    if reason != PERIODIC:
                        saver.mark_stopped(reason)
                        raise _stop_for(reason)

    def _save_at_cut(self, saver: Saver, reason: str) -> Steps:
        coordinator = self._coordinator
        pauses = coordinator.cut.held.values()
        self._highest = max([self._highest, *(pause.clock for pause in pauses)])
        floor = min((pause.floor for pause in pauses), default=self._highest)
        try:
            yield from saver.save(self._highest, floor, reason, coordinator.due_since)
        except WriteError as error:
            if coordinator.stopping:
                raise
            log.error("the periodic checkpoint failed, and the earlier ones stand: %s", error)
            saver.schedule.postpone(time.monotonic())
        else:
            # A signal or a time limit that came during the save is served by it.
            self._job.mailbox.poll()
            self._watch_schedule(saver, time.monotonic())
        coordinator.saved()
        if coordinator.stopping:
            self._stop = _stop_for(coordinator.reason)
            for caller in self._paused.values():
                caller.answer(self._stop)
            self._release(self._stop)

    def _complete_collective(self) -> Steps:
        arrivals = [self._arrived[worker][0] for worker in sorted(self._arrived)]
        result: object = _disagreement(arrivals)
        if result is None:
            try:
                result = yield from self._carry_out(arrivals)
            except (InputError, MemoryError) as error:
                result = error
        self._release(result)

    def _carry_out(self, arrivals: list[Arrived]) -> Generator[None, None, object]:
        catalog = self._catalog
        members = [arrival.worker for arrival in arrivals] if self._returned else None
        match arrivals[0].collective:
            case messages.Barrier(unsaved=unsaved):
                catalog.apply_staged()
                is_safe = all(arrival.at_safe_point for arrival in arrivals)
                if self._saver and not (self._highest or is_safe or unsaved):
                    self._reports.barrier_before_any_clock()
            case messages.DeclareTable(spec=pickled):
                spec = pickle.loads(pickled)
                shard_map, model = catalog.declare(spec), spec.consistency
                quorum = model.n if isinstance(model, SoftSync) else 0
                if getattr(spec, "sums_pushes", False):
                    quorum = self._workers
                self._relay.follow(slack_of(model) is not None, quorum)
                return shard_map, arrivals[0].worker
            case messages.DeclareDataset(settings, description):
                assert description is not None
                pool = catalog.open_pool(settings["name"], description)
                for worker in self._returned:
                    pool.retire(worker, None)
            case messages.Allreduce():
                dtypes = (vars(arrival.collective)["dtype"] for arrival in arrivals)
                return messages.Members(members, frozenset(dtypes))
            case messages.SetLearningRate(name, lr):
                catalog.set_lr(name, lr, self._highest)
            case messages.Checkpoint(tag) if self._saver:
                clock = self._highest
                yield from self._saver.save(clock, clock, "requested", time.monotonic(), tag)
                self._coordinator.saved()
            case messages.BeginRebalance():
                catalog.apply_staged()
                return messages.Members(members)
            case messages.EndRebalance(name, ranges):
                catalog.set_ranges(name, ranges)
        return None

    def _release(self, result: object) -> None:
        self._collectives += 1
        self._board.rejoin(self._collectives, self._highest)
        running = self._workers - len(self._returned)
        release = Release(result, self._highest, self._collectives, running)
        self._job.calls.answer_all([caller for _, caller in self._arrived.values()], release)
        self._arrived = {}
        self._coordinator.cut.complete_collective()
        self._reports.collective_completed()

    def _end(self) -> Steps:
        if self._saver and self._stop:
            self._saver.mark_stopped(str(self._coordinator.reason))
        elif self._saver:
            yield from self._saver.save(self._highest, FOREVER, FINAL, time.monotonic())
        if not self._stop:
            tell_guard(Event.FINISHED)
        for caller in self._returned.values():
            caller.answer()
        for rank in range(len(self._job.roles.nodes)):
            self._job.calls.tell(rank, messages.End(self._stop))


def _stop_for(reason: str | None) -> Preempted:
    return Preempted(128 + signal.SIGINT) if reason == signal.SIGINT.name else Preempted()


def _disagreement(arrivals: list[Arrived]) -> ValueError | None:
    first, call = arrivals[0], arrivals[0].collective.call
    agreed = first.collective.agreed()
    for other in arrivals[1:]:
        if type(other.collective) is not type(first.collective):
            return ValueError(
                f"worker {first.worker} called {call}() but worker {other.worker} called "
                f"{other.collective.call}(); all workers must make the same collective calls in "
                "the same order, and an epoch of a dataset ends with barrier()"
            )
        if (theirs := other.collective.agreed()) != agreed:
            setting = next(name for name, value in agreed.items() if theirs[name] != value)
            shown = f"{call}({agreed['name']!r} ...)" if "name" in agreed else f"{call}()"
            return ValueError(
                f"{shown} disagrees between workers: {setting} is {agreed[setting]} on worker "
                f"{first.worker} but {theirs[setting]} on worker {other.worker}; "
                "pass the same on all"
            )
    return None
