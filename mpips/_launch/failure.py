"""Ends the whole job when one rank fails, since the others would wait for ever."""

import os
import signal
import sys
import threading
import time
import traceback
from contextlib import ExitStack, suppress
from types import TracebackType
from typing import NoReturn

from mpi4py import MPI

from mpips._guard.journal import Event, tell_guard
from mpips._transport.calls import Calls
from mpips._transport.messages import Failed
from mpips._transport.roles import SCHEDULER
from mpips.errors import InputError, Preempted, ServerMemoryError

_BAD_INPUT = 2
# Launchers drop output that is still on its way when they are told to abort.
_OUTPUT_SECONDS = 0.15
_SCHEDULER_SECONDS = 2.0
_WATCH_SECONDS = 1.0


def tell_once_if_uncaught(refusal: Exception, first: bool) -> None:
    """Make a ``refusal`` that every rank raises end them with one message, unless it is caught."""
    usual = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if error is not refusal:
            usual(kind, error, trace)
            return
        if first:
            print(f"mpips: {error}", file=sys.stderr, flush=True)
        time.sleep(_OUTPUT_SECONDS)
        sys.exit(_BAD_INPUT)

    sys.excepthook = hook


class Failure:
    """``who`` names this rank, its roles and its host."""

    def __init__(self, who: str, alone: bool) -> None:
        self._who, self._alone = who, alone
        self._calls: Calls | None = None
        self._once = threading.RLock()

    def connect(self, calls: Calls) -> None:
        self._calls = calls
        calls.listen(Failed, lambda failed: self._abort(failed.text, failed.status))

    def end_job(self, error: BaseException) -> None:
        """Report ``error`` and abort. Returns only in a lone process, whose caller re-raises."""
        if self._alone:
            return
        if isinstance(error, Preempted):
            self._abort("", error.args[0])
        if isinstance(error, InputError | ServerMemoryError):
            self._abort_once(f"mpips: {error}\n", _BAD_INPUT)
        if isinstance(error, KeyboardInterrupt):
            self._abort_once("mpips: interrupted\n", 128 + signal.SIGINT)
        code = error.code if isinstance(error, SystemExit) else 1
        trace = "".join(traceback.format_exception(error))
        status = code if isinstance(code, int) and code % 256 else 1
        self._abort(f"mpips: {self._who} failed:\n{trace}", status)

    def _abort_once(self, message: str, status: int) -> NoReturn:
        # Many ranks meet the same bad input, so the scheduler speaks for all, if it can.
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, signal.SIG_IGN)
        if self._calls and self._calls.mailbox.rank != SCHEDULER:
            self._calls.tell(SCHEDULER, Failed(message[:3000], status))
            deadline = time.monotonic() + _SCHEDULER_SECONDS
            self._calls.mailbox.serve(lambda: time.monotonic() > deadline)
        self._abort(message, status)

    def _abort(self, message: str, status: int) -> NoReturn:
        with self._once:
            if status == _BAD_INPUT:
                tell_guard(Event.REFUSED)
            with suppress(OSError, ValueError):
                sys.stdout.flush()
            with suppress(OSError, ValueError):
                # A test runner or a notebook may hold sys.stderr, and would take it to the grave.
                print(message, end="", file=sys.__stderr__, flush=True)
            time.sleep(_OUTPUT_SECONDS)
            # The library's own note of the abort adds nothing.
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            MPI.COMM_WORLD.Abort(status)

    def watch(self, pid: int, rank: int, cleanup: ExitStack) -> None:
        """Abort if process ``pid`` dies: plain ``srun`` lets the other ranks wait for it."""
        stop = threading.Event()

        def keep_watch() -> None:
            while not stop.wait(_WATCH_SECONDS):
                if not os.path.exists(f"/proc/{pid}"):
                    self._abort(f"mpips: rank {rank} was killed, as seen by {self._who}\n", 1)

        watcher = threading.Thread(target=keep_watch, name="mpips watch", daemon=True)
        watcher.start()
        cleanup.callback(watcher.join)
        cleanup.callback(stop.set)
