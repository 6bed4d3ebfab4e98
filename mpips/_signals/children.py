"""Lets a rank's children outlive a stop signal, so that it can finish its step and be saved.

Launchers and Slurm send the signal to every process of the job. A pool still ends its own workers.
"""

import multiprocessing
import os
import signal
import threading
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from multiprocessing import forkserver
from types import FrameType
from typing import Any

from mpips._kernels.process.termination import end_only_at_the_word_of

_FORK_SERVER_MODULE = "mpips._signals.fork_server"
_SECONDS_BETWEEN_LOOKS = 1.0


def _outlive(number: int, frame: object) -> None:
    """Unlike SIG_IGN, a handler is not handed on to the programs that a child starts."""


def shelter(rank: int) -> None:
    """Have this child of the process ``rank`` outlive the stop signals that would kill it."""
    for number in signal.SIGUSR1, signal.SIGINT:
        if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
            signal.signal(number, _outlive)
    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        end_only_at_the_word_of(rank)


class _ShelterOnArrival:
    """Calls ``shelter`` in the new interpreter to which it is sent."""

    def __reduce__(self) -> tuple[Callable[[int], None], tuple[int]]:
        return shelter, (os.getpid(),)


def shelter_new_interpreters(cleanup: ExitStack) -> None:
    """Cover the children of ``spawn`` and ``forkserver``, until ``cleanup``."""
    # multiprocessing has no hook for this, but each new process is sent its parent's settings.
    settings: dict[str, Any] = vars(multiprocessing.current_process())["_config"]
    settings[__name__] = _ShelterOnArrival()
    cleanup.callback(settings.pop, __name__, None)
    preloaded = vars(vars(forkserver)["_forkserver"])["_preload_modules"]
    forkserver.set_forkserver_preload([_FORK_SERVER_MODULE, *preloaded])
    cleanup.callback(forkserver.set_forkserver_preload, preloaded)


class EarlierChildren:
    """Those from before the job die of a stop signal, and a pool would wait for them for ever."""

    def __init__(self, cleanup: ExitStack) -> None:
        self._children = multiprocessing.active_children()
        self._over, self._overdue = threading.Event(), False
        cleanup.callback(self._over.set)

    def watch(self) -> None:
        """From now on, repeat SIGUSR1 to the main thread, whose handler calls ``break_wait``."""
        if self._children:
            threading.Thread(target=self._remind, name="mpips children", daemon=True).start()

    def _remind(self) -> None:
        while not self._over.wait(_SECONDS_BETWEEN_LOOKS):
            if any(child.exitcode for child in self._children):
                self._overdue = True
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)

    def break_wait(self, frame: FrameType | None) -> None:
        """Raise if one of them has died, and the interrupted ``frame`` waits for a pool."""
        modules = (caller.f_globals.get("__name__") for caller, _ in traceback.walk_stack(frame))
        if self._overdue and "multiprocessing.pool" in modules:
            self._over.set()
            raise ChildProcessError(
                "the stop signal killed the workers of a pool from before mpips.run; "
                "start the pool within the function that is given to mpips.run"
            )
