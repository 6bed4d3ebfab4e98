"""A rank's messages: never blocking, of any size, and delivered in order from each sender."""

import itertools
import threading
from collections.abc import Callable, Sequence
from enum import IntEnum
from time import perf_counter
from typing import Any, NoReturn

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from mpips import _waiting
from mpips._kernels.transport.exchange import Exchange, Message
from mpips._kernels.transport.signals import Wakeup
from mpips._transport.limits import CHUNK_BYTES

Bytes = NDArray[np.uint8]

# Ranks of one node wake each other when they send, so they can sleep early and long.
_ONE_NODE_AWAKE_SECONDS = 200e-6
_ONE_NODE_NAP = 20e-3
_TRANSFER_NAP = 200e-6
_LINGER_SECONDS = 100e-6


class Topic(IntEnum):
    REPLY = 0
    CALL = 1
    PASS_ON = 2
    ROWS = 3
    MAINTENANCE = 4
    CLOCK = 5
    VIEW = 6


class Reply:
    """The answer to a request. ``read`` turns the message into the value, once it arrives."""

    __slots__ = ("_mailbox", "arrived", "read", "value")

    def __init__(self, mailbox: "Mailbox", read: Callable[[Message], Any]) -> None:
        self._mailbox, self.read = mailbox, read
        self.arrived = False
        self.value: Any = None

    def wait(self) -> Any:
        if not self.arrived:
            self._mailbox.wait(lambda: self.arrived)
        return self.value


def as_bytes(array: NDArray[Any]) -> Bytes:
    """Return a flat view of a C-ordered array."""
    return array.reshape(-1).view(np.uint8)


class Mailbox(Exchange):
    """Adds answers and waiting to the compiled ``Exchange``, which sends and polls.

    A poll passes each message to its topic's function in ``handlers``, and then calls ``ticks``.
    ``abort`` ends the job with an error. In a job of one rank it returns, and every later call
    raises that ``failure``.
    """

    def __init__(
        self,
        comm: MPI.Intracomm,
        wakeups: dict[int, Wakeup],
        abort: Callable[[BaseException], None],
    ) -> None:
        super().__init__(comm, MPI, wakeups, CHUNK_BYTES, len(Topic))
        self.handlers[Topic.REPLY] = self._take_reply
        self._comm, self._abort = comm, abort
        self.lingers = False
        """Set on a dedicated server: after a message it awaits the next in compiled code."""
        self.busy_seconds: float | None = None
        """In polls that handled a message. It is kept only once it has been set."""
        self._tickets = itertools.count(1)
        self._replies: dict[int, Reply] = {}

    def expect(self, read: Callable[[Message], Any]) -> tuple[int, Reply]:
        """Return a ticket to send with a request, and its reply."""
        ticket = next(self._tickets)
        self._replies[ticket] = reply = Reply(self, read)
        return ticket, reply

    def answer(
        self, request: Message, numbers: Sequence[int] = (), parts: Sequence[Bytes] = ()
    ) -> None:
        self.send(request.source, Topic.REPLY, numbers, parts, request.ticket)

    def _take_reply(self, message: Message) -> None:
        reply = self._replies.pop(message.ticket)
        reply.value = reply.read(message)
        reply.arrived = True

    def fail(self, error: BaseException) -> NoReturn:
        """End the job with ``error``, in a way that no caller can catch and ignore."""
        self._abort(error)
        self.failure = self.failure or error
        raise error

    def wait_for_rows(self, ready: Callable[[], object]) -> None:
        """Like ``wait``, for a reply that is likely to come at once."""
        if not self.spin(ready, _waiting.SPIN_SECONDS, _waiting.YIELD_SECONDS):
            self.wait(ready)

    def wait(self, ready: Callable[[], object], *, woken: bool = True) -> None:
        """Poll until ``ready()``. Without ``woken``, it depends on MPI calls that wake nobody."""
        self.waiting_threads.append(threading.get_ident())
        try:
            eager = self.one_node and woken
            awake_seconds = _ONE_NODE_AWAKE_SECONDS if eager else _waiting.YIELD_SECONDS
            self._poll_until(ready, awake_seconds, woken)
        finally:
            self.waiting_threads.remove(threading.get_ident())

    def serve(self, stop: Callable[[], object]) -> None:
        """Poll until ``stop()`` without spinning, for a thread that shares its core."""
        self._poll_until(stop, 0, True)

    def _poll_until(self, ready: Callable[[], object], awake_seconds: float, woken: bool) -> None:
        wakeup, count, finished, handled = self.wakeup, 0, False, False
        is_timed = self.busy_seconds is not None and len(self.waiting_threads) == 1

        def something_happened() -> object:
            nonlocal count, finished, handled
            before, count = count, wakeup.count
            began = is_timed and perf_counter()
            handled = self.poll() or (handled and self.lingers and self.linger(_LINGER_SECONDS))
            if began and handled:
                self.busy_seconds = (self.busy_seconds or 0.0) + perf_counter() - began
            finished = bool(ready())
            return finished or handled or count != before

        def nap(waited: float) -> None:
            seconds = min(waited * _waiting.NAP_SHARE, _waiting.LONGEST_NAP)
            if self.in_transfer():
                seconds = min(seconds, _TRANSFER_NAP)
            elif self.one_node and woken:
                seconds = _ONE_NODE_NAP
                # Polls skip MPI here, yet others may need this rank's part of a non-blocking call.
                with self.lock:
                    self.probe()
            wakeup.sleep(count, seconds)

        # Each event starts the back-off afresh, since more tend to follow.
        while not finished:
            _waiting.wait_until(something_happened, nap, awake_seconds)

    def finish(self, request: MPI.Request) -> None:
        """Wait for a non-blocking MPI call."""
        self.wait(request.Test, woken=False)

    def close(self) -> None:
        """Collective. Drops what is still on its way, which a later communicator might match."""
        self.ticks.clear()
        self.failure = None
        self.handlers = dict.fromkeys(Topic, lambda message: None)
        sent, due = np.array(self.sent, np.int64), np.zeros(1, np.int64)
        self.finish(self._comm.Ireduce_scatter_block(sent, due))
        self.wait(lambda: self.received == due[0] and not self.in_transfer())
