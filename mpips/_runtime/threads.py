"""Runs a function on several threads of one worker, each with a clock of its own."""

import threading
from collections.abc import Callable
from typing import TypeVar

from mpi4py import MPI

from mpips._runtime.session import Session
from mpips._tables.clocks import ThreadClock
from mpips._transport.board import SCHEDULER
from mpips.errors import InputError, Preempted

Result = TypeVar("Result")


def run_threads(session: Session, fn: Callable[[int], Result], count: int) -> list[Result]:
    session.require_running()
    clocks, job = session.clocks, session.job
    if clocks.threads:
        raise RuntimeError("threads() cannot be called from one of its own threads")
    if MPI.Query_thread() != MPI.THREAD_MULTIPLE:
        raise InputError("threads() needs MPI_THREAD_MULTIPLE; launch more workers instead")
    session.deliver(clocks.main)
    results: dict[int, Result] = {}

    def count_threads() -> None:
        job.calls.tell(SCHEDULER, "threads", session.worker, max(1, len(clocks.threads)))

    def work(index: int, clock: ThreadClock) -> None:
        clocks.enter(clock)
        try:
            results[index] = fn(index)
            session.deliver(clock)
        except BaseException as error:
            # A sibling may be blocked where nothing wakes it, so the job ends from here.
            if not isinstance(error, Preempted) and clocks.failure is None:
                job.failure.end_job(error)
                clocks.failure = error
        with job.mailbox.lock:
            clocks.leave(clock)
            count_threads()

    threads = [
        threading.Thread(target=work, args=pair, name=f"mpips thread {pair[0]}", daemon=True)
        for pair in enumerate(clocks.fork(count))
    ]
    count_threads()
    for thread in threads:
        thread.start()
    try:
        for thread in threads:
            thread.join()
    except BaseException as error:
        job.failure.end_job(error)
        clocks.failure = error
        for thread in threads:
            thread.join()
    failure, clocks.failure = clocks.failure, None
    if failure:
        raise failure
    session.require_running()
    # What this thread cached is older than what the others have written.
    for access in session.accesses:
        access.forget()
    return [results[index] for index in range(count)]
