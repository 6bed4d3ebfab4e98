"""``mpips.run``: starts each rank in its roles, and ends them together."""

import logging
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from os import PathLike
from typing import Any, Generic, TypeVar

from mpi4py import MPI

from mpips._checks import whole
from mpips._launch.cores import favour_serving_thread
from mpips._launch.failure import tell_once_if_uncaught
from mpips._launch.refusals import refuse_separate_jobs, require_calling_thread
from mpips._launch.start import start_job
from mpips._scheduler.scheduler import start_scheduler
from mpips._scheduler.settings import Settings
from mpips._server.server import Server, open_array_window
from mpips._signals import StopSignals
from mpips._stopping.schedule import Times
from mpips._transport.board import listeners_of, slowest_slot
from mpips._transport.job import Job
from mpips._transport.messages import (
    AskToPause,
    End,
    FindSlowest,
    OpenWindow,
    RefuseStart,
    ReportUsage,
    Signalled,
    SlowestFound,
    Start,
)
from mpips._transport.roles import SCHEDULER
from mpips._transport.usage import rank_report
from mpips._units import parse_bytes, parse_seconds
from mpips._worker.communicator import CountingComm
from mpips._worker.worker import Worker
from mpips.errors import InputError, Preempted, ServerMemoryError

log = logging.getLogger("mpips")
Result = TypeVar("Result")


def run(
    fn: Callable[[Worker], Result],
    *,
    servers: int | str = "auto",
    comm: MPI.Intracomm | None = None,
    server_memory: int | str | None = None,
    seed: int = 0,
    checkpoint_dir: str | PathLike[str] | None = None,
    checkpoint_every: float | str | None = None,
    keep_checkpoints: int = 2,
    time_limit: float | str | None = None,
    time_margin: float | str | None = None,
    incremental: bool = False,
    continue_from: str | PathLike[str] | None = None,
) -> Result | None:
    """Call ``fn(ps)`` on the workers and return its result there, else None. Collective.

    ``servers`` is a number of dedicated servers, ``"colocated"`` or ``"auto"``. With
    ``checkpoint_dir`` the job resumes from that folder, and saves itself at its end, every
    ``checkpoint_every``, on SIGUSR1, SIGTERM or Ctrl-C, and ``time_margin`` before
    ``time_limit``. After a signal or at the limit it raises ``Preempted`` on every rank.
    With ``incremental``, saves before the last write only what has changed. A new run with
    ``continue_from`` starts from the tables and arrays in that folder, at clock 0.
    """
    given = dict(zip(Times._fields, (checkpoint_every, time_limit, time_margin), strict=True))
    seconds = {name: parse_seconds(text, name) for name, text in given.items() if text is not None}
    if (saving := [*seconds, *["incremental"] * bool(incremental)]) and checkpoint_dir is None:
        raise InputError(f"{saving[0]} needs a folder to save in; pass checkpoint_dir too")
    memory = None if server_memory is None else parse_bytes(server_memory, "server_memory")
    keep = whole("keep_checkpoints", keep_checkpoints, least=1)
    seed = whole("seed", seed, most=2**64 - 1)
    settings = Settings(seed, checkpoint_dir, keep, Times(**seconds), incremental, continue_from)
    require_calling_thread()
    refuse_separate_jobs()
    comm = MPI.COMM_WORLD if comm is None else comm

    try:
        with ExitStack() as cleanup:
            signals = StopSignals()
            if checkpoint_dir is not None:
                cleanup.enter_context(signals).cover_job(speaks=comm.rank == 0)
            job = start_job(comm, servers, memory, cleanup)
            rank = _Rank[Result](job, signals, cleanup)
            try:
                if job.rank == SCHEDULER:
                    rank.schedule(settings)
                rank.play(fn)
            except BaseException as error:
                job.abort(error)
                raise
        if rank.ending:
            raise rank.ending
    except (InputError, ServerMemoryError) as refusal:
        if comm.size > 1 or isinstance(refusal, ServerMemoryError):
            tell_once_if_uncaught(refusal, comm.rank == 0)
        raise
    return rank.result


class _Rank(Generic[Result]):
    """One rank's life from the start of the job to its end."""

    def __init__(self, job: Job, signals: StopSignals, cleanup: ExitStack) -> None:
        self.result: Result | None = None
        self.ending: BaseException | None = None
        """What ``run`` raises, once everything is freed."""
        self._job, self._signals, self._cleanup = job, signals, cleanup
        self._worker: Worker | None = None
        self._started = self._ended = self._signal_forwarded = self._pause_wanted = False
        user_comm = job.role_comm.Dup()
        cleanup.callback(user_comm.Free)
        # mpi4py's first reduction of objects duplicates the communicator while it holds the GIL.
        # Later on that would stop this rank's serving thread, which the others may be waiting for.
        user_comm.allreduce(0)
        self._user_comm = CountingComm(user_comm)
        self._server = None if job.server is None else Server(job)
        job.calls.serve(OpenWindow, partial(open_array_window, job))
        job.calls.serve(ReportUsage, self._report_usage)
        job.calls.listen(AskToPause, lambda ask: self._want_pause(ask.wanted))
        job.calls.listen(FindSlowest, self._find_slowest)
        job.calls.listen(Start, self._begin)
        job.calls.listen(RefuseStart, lambda refusal: self._end(refusal.error))
        job.calls.listen(End, lambda end: self._end(end.stop))

    def schedule(self, settings: Settings) -> None:
        job = self._job
        library, version = MPI.get_vendor()
        log.info(
            f"MPI library: {library} {'.'.join(map(str, version))}, "
            f"{job.comm.size} rank(s) on {job.roles.node_count} node(s)"
        )
        log.info(f"roles: {job.roles}")
        start_scheduler(job, settings, self._cleanup)

    def _begin(self, start: Start) -> None:
        # The worker is made here, since the very next message may be for it.
        if self._job.worker is not None:
            self._worker = Worker(self._job, self._user_comm, start)
            self._want_pause(self._pause_wanted)
        if start.saves:
            # First, so that a scheduler on this rank hears of a signal before any pause for it.
            self._job.mailbox.ticks.insert(0, self._forward_signal)
            if self._server:
                self._job.mailbox.ticks.append(self._server.report_growth)
        self._started = True

    def _end(self, ending: BaseException | None) -> None:
        self._ended, self.ending = True, ending or self.ending

    def _forward_signal(self) -> None:
        self._signals.quiet_libraries()
        if self._signals.received and not self._signal_forwarded:
            self._signal_forwarded = True
            self._job.calls.tell(SCHEDULER, Signalled(self._signals.received))
            self._want_pause(True)

    def _want_pause(self, wanted: bool) -> None:
        # The request may overtake ``Start``, which is passed on from rank to rank.
        self._pause_wanted = wanted
        if self._worker:
            self._worker._session.pause_wanted = wanted

    def _find_slowest(self, order: FindSlowest) -> None:
        job = self._job
        clock, (worker,) = slowest_slot(job.board, job.roles, job.node)
        job.calls.tell(SCHEDULER, SlowestFound(order.stall, worker, clock))

    def _report_usage(self, request: ReportUsage) -> dict[str, Any]:
        job = self._job
        seconds = job.usage.of_server(job.mailbox.busy_seconds or 0.0)
        return rank_report(job.rank, job.roles, job.host, seconds)

    def play(self, fn: Callable[[Worker], Result]) -> None:
        mailbox = self._job.mailbox
        mailbox.wait(lambda: self._started or self._ended)
        if (worker := self._worker) is None:
            mailbox.busy_seconds = 0.0
            mailbox.lingers = self._server is not None and not mailbox.one_node
            mailbox.wait(lambda: self._ended)
            return
        with ExitStack() as serving:
            if self._polls_for_others():
                self._serve_on_a_thread(serving)
            serving.callback(setattr, worker._session, "ended", True)
            self._work(fn, worker)
            mailbox.wait(lambda: self._ended)
            for hook in reversed(worker._framework.on_close):
                hook()

    def _polls_for_others(self) -> bool:
        """Return whether this worker hosts a shard, or hears the clocks for its neighbours."""
        job, roles = self._job, self._job.roles
        if roles.colocated:
            return job.comm.size > 1
        has_neighbours = len(roles.workers_by_node[job.node]) > 1
        return has_neighbours and listeners_of(roles, job.node) == [job.rank]

    def _work(self, fn: Callable[[Worker], Result], worker: Worker) -> None:
        session = worker._session
        try:
            try:
                self.result = fn(worker)
            except SystemExit as leaving:
                if leaving.code not in (None, 0):
                    raise
                self.ending = leaving
            except Exception as error:
                if not self._saved_despite(error, worker):
                    raise
            if not session.stop:
                for hook in list(worker._framework.on_return):
                    hook()
        except BaseException as error:
            if not (isinstance(error, Preempted) and session.stop):
                self._job.abort(error)
                raise
        session.retire()

    def _saved_despite(self, error: Exception, worker: Worker) -> bool:
        """Try to save a job whose stop signal also killed the processes that feed it data."""
        if not self._signals.received or worker._session.stop:
            return False
        self._job.mailbox.poll()  # forwards the signal
        worker._session.pause_after_failure()
        if worker._session.stop:
            log.warning(
                f"worker {worker.rank} raised {error!r} between two steps, after "
                f"{self._signals.received}; the job was saved there"
            )
        return bool(worker._session.stop)

    def _serve_on_a_thread(self, serving: ExitStack) -> None:
        mailbox, stop = self._job.mailbox, threading.Event()
        favour_serving_thread(serving)
        thread = threading.Thread(
            target=mailbox.serve, args=[stop.is_set], name="mpips server", daemon=True
        )
        thread.start()
        serving.callback(thread.join)
        serving.callback(mailbox.wakeup.wake)
        serving.callback(stop.set)
