"""Turns the signals that warn of a job's end into a request to save and stop."""

import atexit
import os
import signal
import sys
import threading
from contextlib import ExitStack
from types import FrameType
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from mpips._signals.children import EarlierChildren

_STOP_SIGNALS = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)
_INTERRUPTED = b"mpips: saving a checkpoint; press Ctrl-C again to leave without it\n"


class StopSignals:
    """Notes SIGUSR1 and SIGTERM instead of dying of them.

    One that is entered within another starts with what that has noted, so a signal during start-up
    waits for the job. Only the main thread can catch signals; on another, this notes none.
    """

    def __init__(self) -> None:
        self.received: str | None = None
        """The name of the first signal."""
        self._speaks = self._quieted_arrow = False
        self._replaced: dict[int, Any] = {}
        self._children: EarlierChildren | None = None
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._replace(signal.SIGUSR1, self._note)
            self._replace(signal.SIGTERM, self._note)
            if _entered:
                self.received = _entered[-1].received or self.received
            _entered.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()
        if self in _entered:
            _entered.remove(self)
            for outer in _entered:
                outer.received = outer.received or self.received
        for number, handler in self._replaced.items():
            # Launchers repeat signals, and a repeat must not kill a job that is already leaving.
            if self.received and handler == signal.SIG_DFL:
                atexit.register(signal.signal, number, signal.SIG_IGN)
                if number == signal.SIGUSR1:
                    handler = signal.SIG_IGN
            signal.signal(number, handler)

    def until_exit(self) -> None:
        """Enter for the rest of the process's life, which a late signal must not cut short."""
        self.__enter__()
        for number in self._replaced:
            atexit.register(signal.signal, number, signal.SIG_IGN)

    def cover_job(self, speaks: bool) -> None:
        """Also note the first Ctrl-C, and keep the signals from child processes.

        A program that has its own use for Ctrl-C keeps it. ``speaks`` is for one rank of the job.
        """
        if self not in _entered:
            return
        from mpips._signals import children

        self._speaks, self._children = speaks, children.EarlierChildren(self._cleanup)
        children.shelter_new_interpreters(self._cleanup)
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            self._replace(signal.SIGINT, self._note)
        self.quiet_libraries()

    def quiet_libraries(self) -> None:
        """Stop pyarrow, once it is imported, from taking a signal as the order to fail a read."""
        # Another thread may be in the middle of the import.
        arrow = None if self._quieted_arrow else sys.modules.get("pyarrow")
        if arrow and hasattr(arrow, "enable_signal_handlers"):
            arrow.enable_signal_handlers(False)
            self._quieted_arrow = True

    def _replace(self, number: int, handler: Any) -> None:
        self._replaced.setdefault(number, signal.signal(number, handler) or signal.SIG_DFL)

    def _note(self, number: int, frame: FrameType | None) -> None:
        is_first = self.received is None
        self.received = self.received or signal.Signals(number).name
        if number == signal.SIGINT:
            signal.signal(number, self._replaced[number])
            if self._speaks:
                os.write(2, _INTERRUPTED)
        # The signal may have killed this process's children too. PyTorch would then raise from
        # its handler of SIGCHLD, at any line of the step or of the save.
        if callable(signal.getsignal(signal.SIGCHLD)):
            self._replace(signal.SIGCHLD, signal.SIG_DFL)
        if self._children and is_first:
            self._children.watch()
        elif self._children:
            self._children.break_wait(frame)


_entered: list[StopSignals] = []
_forking = threading.local()


def _before_fork() -> None:
    # A signal that reached the child before its handlers were back would be lost.
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS if _entered else ())


def _after_fork() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _after_fork_in_child() -> None:
    """Give a forked child the handlers from before the job, and then the shelter."""
    if _entered:
        from mpips._signals.children import shelter

        while _entered:
            signals = _entered.pop()
            for number, handler in signals._replaced.items():
                signal.signal(number, handler)
            signals._replaced = {}
        shelter(os.getppid())
    _after_fork()


os.register_at_fork(
    before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child
)
