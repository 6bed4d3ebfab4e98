"""The real scheduler's time for start-up, a declaration, a barrier, an epoch and a save.

Simulated ranks drive it without MPI, 32 to a node with one server for each 8. Only the scheduler's
own time counts, pickling included.
"""

import gc
import itertools
import pickle
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import mpi4py
import numpy as np
from harness import Report, interleave

mpi4py.rc.initialize = False

from mpips._checkpoint import TablePart, write_shard  # noqa: E402
from mpips._datasets.declaration import Declaration  # noqa: E402
from mpips._kernels.transport.exchange import Message  # noqa: E402
from mpips._kernels.transport.signals import Board  # noqa: E402
from mpips._launch.roles import assign_roles  # noqa: E402
from mpips._scheduler.scheduler import start_scheduler  # noqa: E402
from mpips._scheduler.settings import Settings  # noqa: E402
from mpips._stopping.schedule import Times  # noqa: E402
from mpips._store.stored_table import Place  # noqa: E402
from mpips._store.table_spec import TableSpec  # noqa: E402
from mpips._transport import messages  # noqa: E402
from mpips._transport.board import slots_of  # noqa: E402
from mpips._transport.calls import Calls  # noqa: E402
from mpips._transport.mailbox import Reply, Topic  # noqa: E402
from mpips.consistency import SSP  # noqa: E402
from mpips.keys import KeyRange  # noqa: E402

RANKS_A_NODE, WORKERS_A_NODE = 32, 28
SIZES = 3_200, 32_000
INPUT_BYTES_A_WORKER = 24 << 20
SPEC = TableSpec(name="weights", dim=1, dtype=np.dtype("float32"), consistency=SSP(1))


def packed(value: object) -> list[Any]:
    return [np.frombuffer(pickle.dumps(value), np.uint8)]


class SimulatedJob:
    """Stands in for the scheduler's mailbox, and for all the other ranks."""

    def __init__(self, workers: int, folder: Path) -> None:
        self.rank, self.handlers, self.ticks = 0, {Topic.REPLY: self._take_reply}, []
        self.wakeup = SimpleNamespace(watch_clocks=lambda change: None)
        self.others_seconds = 0.0
        self._nodes, self._folder = -(-workers // WORKERS_A_NODE), folder
        self._inbox: deque[Message] = deque()
        self._outbox: list[tuple[int, int, Any, Any, int]] = []
        self._tickets, self._replies = itertools.count(1), {}
        self._on_answer: Callable[[int, Any], None] = lambda worker, answer: None
        rows = np.zeros(1, np.uint64), np.zeros((1, 1), np.float32), np.zeros((1, 0), np.float32)
        self._shard = write_shard(folder, 0, [TablePart(SPEC, KeyRange(0, 1), 1, [rows])])

    def send(
        self, rank: int, topic: int, numbers: Any = (), parts: Any = (), ticket: int = 0
    ) -> None:
        self._outbox.append((rank, topic, numbers, parts, ticket))

    def expect(self, read: Callable[[Message], Any]) -> tuple[int, Reply]:
        ticket = next(self._tickets)
        self._replies[ticket] = reply = Reply(self, read)
        return ticket, reply

    def _take_reply(self, message: Message) -> None:
        reply = self._replies.pop(message.ticket)
        reply.value, reply.arrived = reply.read(message), True

    def poll(self) -> None:
        """Handle one message, so that the scheduler's script runs as often as it ever could."""
        if not self._inbox:
            with self._as_others():
                sent, self._outbox = self._outbox, []
                for each in sent:
                    self._deliver(*each)
        if self._inbox:
            message = self._inbox.popleft()
            self.handlers[message.topic](message)
        for tick in self.ticks:
            tick()

    def wait(self, ready: Callable[[], object]) -> None:
        while not ready():
            self.poll()

    @contextmanager
    def _as_others(self) -> Iterator[None]:
        start = time.process_time()
        yield
        self.others_seconds += time.process_time() - start

    def _deliver(self, rank: int, topic: int, numbers: Any, parts: Any, ticket: int) -> None:
        targets = [(rank, ticket)]
        if topic == Topic.PASS_ON:
            topic, targets = numbers[1], parts[0].view(np.int64).reshape(-1, 2).tolist()
        value = pickle.loads(parts[-1].data) if parts else None
        for rank, ticket in targets:
            if topic == Topic.REPLY:
                self._on_answer(ticket, value)
            elif isinstance(value, messages.Request):
                answer = packed(self._answer(rank, value))
                self._inbox.append(Message(rank, Topic.REPLY, ticket, (), answer))

    def _answer(self, rank: int, request: object) -> object:
        match request:
            case messages.CreateShard():
                return Place(64, 128)
            case messages.SaveShard():
                return self._shard | {"file": f"shard-{rank:05d}.h5"}
            case messages.SaveState():
                return messages.SavedState(None, {}, [])
        return None

    def _ask(self, worker: int, request: object) -> None:
        # The ticket is free to choose, and says whom the answer is for.
        self._inbox.append(Message(self._workers[worker], Topic.CALL, worker, (), packed(request)))

    def _all_ask(self, request_of: Callable[[int], object], again: bool = False) -> None:
        """Have each worker ask; with ``again``, until the answer is None."""
        waiting = len(self._workers)

        def on_answer(worker: int, answer: Any) -> None:
            nonlocal waiting
            if isinstance(getattr(answer, "result", None), BaseException):
                raise answer.result
            if again and answer is not None:
                self._ask(worker, request_of(worker))
            else:
                waiting -= 1

        self._on_answer = on_answer
        with self._as_others():
            for worker in range(waiting):
                self._ask(worker, request_of(worker))
        self.wait(lambda: not waiting)

    def meet(self, collective: messages.Collective[Any]) -> None:
        self._all_ask(lambda worker: messages.Arrived(worker, 0, collective, True, 0))

    def start(self, cleanup: ExitStack) -> None:
        nodes = [rank - rank % RANKS_A_NODE for rank in range(self._nodes * RANKS_A_NODE)]
        roles = assign_roles(nodes, "auto", True)
        self._workers, slots = roles.workers, len(slots_of(roles, 0))
        self._memory = np.zeros(Board.size(slots), np.uint8)
        board = Board(self._memory.ctypes.data, slots, True, len(roles.workers), [])
        job = SimpleNamespace(roles=roles, board=board, mailbox=self, calls=Calls(self))
        start_scheduler(job, Settings(0, self._folder / "run", 1, Times(time_limit=1e9)), cleanup)

    def read_an_epoch(self) -> None:
        with self._as_others():
            (path := self._folder / "rows.svm").write_text("1 1:1\n")
            description = Declaration(path).description
            description["files"][0][1] = INPUT_BYTES_A_WORKER * len(self._workers)
        self.meet(messages.DeclareDataset({"name": "rows"}, description))
        self._all_ask(lambda w: messages.TakePiece("rows", w, 0, 0, True, None), again=True)
        self.meet(messages.Barrier())
        self._all_ask(lambda worker: messages.CloseEpoch("rows", 0, 1, False))

    def save_on_a_signal(self) -> None:
        self._ask(0, messages.Signalled("SIGUSR1"))
        self._all_ask(lambda worker: messages.Paused(worker, 0, 1, 1, 0, 3, 0.1))
        assert (self._folder / "run" / "latest").exists()


def measure(workers: int) -> dict[str, float]:
    gc.collect()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as cleanup:
        job, seconds = SimulatedJob(workers, Path(folder)), {}
        for name, phase in {
            "start-up": lambda: job.start(cleanup),
            "a declaration": lambda: job.meet(messages.DeclareTable({}, pickle.dumps(SPEC))),
            "a barrier": lambda: job.meet(messages.Barrier()),
            "an epoch": job.read_an_epoch,
            "a save": job.save_on_a_signal,
        }.items():
            start = time.process_time() - job.others_seconds
            phase()
            seconds[name] = time.process_time() - job.others_seconds - start
        return seconds


def main() -> None:
    report = Report("control_plane")
    found = interleave({"small": lambda: measure(SIZES[0]), "large": lambda: measure(SIZES[1])})
    for name, small in found["small"].items():
        label = f"{name}: {SIZES[1]:,} workers to {SIZES[0]:,}"
        report.ratio(label, found["large"][name], small, "s", at_most=12)
    report.finish()


if __name__ == "__main__":
    main()
