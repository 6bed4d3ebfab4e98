"""Random jobs in simulated time, stopped and saved by the real protocol of ``mpips._stopping``.

In some, nodes combine their workers' traffic, in rounds that the real ``RoundTimer`` sends off.

``simulate(seed)`` raises ``BadCut`` or ``Hang``. The checks look only at what the simulated
workers have really done, never at what the protocol believes.
"""

import heapq
import itertools
import math
import random
from collections import Counter
from dataclasses import dataclass, field

from mpips._server.rounds import RoundTimer
from mpips._stopping.coordinator import PERIODIC, Coordinator, GiveUp, Resume, Save
from mpips._stopping.safe_points import SafePoints
from mpips._transport.messages import Arrived, AskToPause, Paused, Returned, ThreadsChanged

SLACKS = {"asp": None, "softsync": None, "ssp:0": 0, "ssp:3": 3, "bsp": 0, "bsp:2": 2}
SHAPES = "uneven", "threads", "pipeline", "lock step", "clocks that never meet"
COLLECTIVES = "barrier", "allreduce", "comm.allreduce", "comm.bcast", "unseen"
MOST_STEPS = 20_000


class BadCut(AssertionError):
    pass


class Hang(AssertionError):
    pass


@dataclass(eq=False)
class Thread:
    number: int
    clock: int
    speed: float
    batches: int = 0
    pushes: int = 0
    position: int = 0
    last_write: int = -1


@dataclass(eq=False)
class Worker:
    rank: int
    main: Thread
    safe_points: SafePoints
    threads: list = field(default_factory=list)
    ended_threads: list = field(default_factory=list)
    calls: Counter = field(default_factory=Counter)
    writes: int = 0
    forwarded: int = 0
    unanswered: int = 0
    away: bool = False
    returned: bool = False
    pause_wanted: bool = False

    @property
    def running(self):
        return self.threads or [self.main]

    @property
    def comm_calls(self):
        return self.calls["comm.allreduce"] + self.calls["comm.bcast"]


@dataclass(eq=False)
class Node:
    timer: RoundTimer
    parcels: list = field(default_factory=list)
    """Each is a worker, and how many gradients it handed in."""


class Simulation:
    """A process is a generator. It yields seconds to sleep, or a condition to wait for."""

    def __init__(
        self, seed, coordinator=Coordinator, safe_points=SafePoints, shape=None, flushes=True
    ):
        self.random = draw = random.Random(seed)
        self.shape = shape or draw.choice(SHAPES)
        free = self.shape == "clocks that never meet"
        self.model = "asp" if free else draw.choice(list(SLACKS))
        self.slack = SLACKS[self.model]
        self.tied = self.model.startswith("bsp") or self.shape == "pipeline"
        self.tie = math.inf if self.tied else 0 if self.slack is None else self.slack + 2
        self.uses_dataset = draw.random() < 0.5
        # Each is (kind, place within the step, every so many steps).
        self.collectives = [
            (draw.choice(COLLECTIVES), draw.randrange(3), draw.choice([1, 1, 2, 7]))
            for _ in range(draw.randint(1, 2) if self.shape == "lock step" else 0)
        ]
        self.step_seconds = draw.choice([0.02, 0.2, 2])
        self.latency = draw.choice([1e-4, 0.01, 0.5]) * self.step_seconds
        self.workers = [
            Worker(rank, Thread(0, 0, draw.choice([1, 1, 2, 5])), safe_points())
            for rank in range(draw.randint(1, 4))
        ]
        self.coordinator = coordinator(len(self.workers), patience=draw.choice([2, 60]))
        self.now, self.steps, self.saves, self.over = 0.0, 0, 0, False
        self._events, self._order, self._blocked = [], itertools.count(), []
        self._last_delivery, self._paused, self._arrived = Counter(), {}, {}
        self._retired = self._highest = self._delivered = 0
        self.combines = self.model.startswith(("asp", "ssp")) and draw.random() < 0.5
        self._flushes = flushes
        ranks = range(len(self.workers))
        self._nodes = [Node(RoundTimer(set(ranks[at : at + 3]), 0)) for at in ranks[::3]]

    # The engine.

    def run(self):
        for worker in self.workers:
            self._advance(self._program(worker))
        self._advance(self._alarms())
        self._advance(self._scheduler_polls())
        while not self.over:
            self.now, _, event = heapq.heappop(self._events)
            event()
            while ready := next((each for each in self._blocked if each[0]()), None):
                self._blocked.remove(ready)
                self._advance(ready[1])
            if self.steps > MOST_STEPS or self.now > 1e6:
                raise Hang(f"{self}: no cut after {self.steps} steps and {self.now:.0f} s")
        return self

    def __str__(self):
        return f"{len(self.workers)} workers, {self.shape}, {self.model}, {self.collectives}"

    def _at(self, time, event):
        heapq.heappush(self._events, (time, next(self._order), event))

    def _advance(self, process):
        for wait in process:
            if not callable(wait):
                return self._at(self.now + wait, lambda: self._advance(process))
            if not wait():
                return self._blocked.append((wait, process))

    def _send(self, channel, deliver):
        """Delay a message at random, but keep the order of those on one channel."""
        delay = self.latency * self.random.expovariate(1) * (self.random.random() < 0.05 or 0.1)
        self._last_delivery[channel] = max(self._last_delivery[channel], self.now + 10 * delay)
        self._at(self._last_delivery[channel], deliver)

    def _tell(self, worker, message, answer=None):
        self._send(("from", worker.rank), lambda: self._receive(message, answer))

    def _ask(self, worker, message):
        answer = []
        self._tell(worker, message, answer)
        yield lambda: answer
        return answer[0]

    # The workers.

    def _program(self, worker):
        draw, main = self.random, worker.main
        if self.shape in ("uneven", "threads"):
            while draw.random() < 0.8:
                if self.shape == "threads":
                    yield from self._run_threads(worker)
                else:
                    yield from self._steps(worker, main, draw.randint(1, 12))
                if draw.random() < 0.3:
                    self._push(worker, main, of_a_batch=False)
                yield from self._meet(worker, "barrier")
        else:
            yield from self._steps(worker, main, math.inf)
        yield from self._flush(worker)
        worker.returned = True
        self._tell(worker, Returned(worker.rank, main.clock, {}, worker.comm_calls))

    def _steps(self, worker, thread, count):
        for step in itertools.takewhile(lambda step: step < count, itertools.count()):
            yield from self._collectives(worker, step, 0)
            thread.batches += self.uses_dataset
            if self.slack is not None:
                yield lambda: self._slowest() >= thread.clock - self.slack
            if self.combines:
                yield from self._pull(worker)
            yield from self._collectives(worker, step, 1)
            if self.shape == "pipeline":
                yield from self._pipeline_step(worker)
            hiccup = self.random.choice([10, 40]) if self.random.random() < 0.02 else 1
            yield self.step_seconds * thread.speed * hiccup * self.random.uniform(0.5, 1.5)
            self._push(worker, thread)
            yield from self._collectives(worker, step, 2)
            if self.shape == "clocks that never meet" and step % (worker.rank + 1) == 0:
                yield from self._raw_collective(worker, "unseen")
            yield from self._clock(worker, thread)

    def _push(self, worker, thread, of_a_batch=True):
        thread.pushes += of_a_batch
        thread.last_write = thread.clock
        worker.writes += 1
        if self.combines:
            self._hand_in(worker, 1, awaited=self.slack is not None)
        else:
            self._delivered += 1

    def _pull(self, worker):
        self._hand_in(worker, 0, awaited=True)
        yield lambda: not worker.unanswered

    def _flush(self, worker):
        yield lambda: not (self._flushes and worker.unanswered)

    def _collectives(self, worker, step, place):
        for kind, its_place, period in self.collectives:
            if its_place == place and step % period == period - 1:
                meets = kind in ("barrier", "allreduce")
                yield from (self._meet if meets else self._raw_collective)(worker, kind)

    def _raw_collective(self, worker, kind):
        worker.calls[kind] += 1
        count = worker.calls[kind]
        if kind != "comm.bcast":
            yield lambda: all(other.calls[kind] >= count for other in self.workers)
        elif worker.rank:
            yield lambda: self.workers[0].calls[kind] >= count
        else:  # the root runs ahead until MPI's buffers are full
            yield lambda: all(other.calls[kind] >= count - 5 for other in self.workers)

    def _pipeline_step(self, worker):
        """Pass one micro-batch forward, and wait for an older one's gradient."""
        clock, later_stages = worker.main.clock, len(self.workers) - 1 - worker.rank
        if worker.rank:
            yield lambda: self.workers[worker.rank - 1].forwarded > clock
        worker.forwarded += 1
        if later_stages:
            yield lambda: self.workers[worker.rank + 1].main.pushes > clock - later_stages

    def _run_threads(self, worker):
        draw, main = self.random, worker.main
        worker.threads = [Thread(n, main.clock, draw.choice([1, 3])) for n in range(3)]
        self._tell(worker, ThreadsChanged(worker.rank, 2, main.clock))

        def run(thread):
            yield from self._steps(worker, thread, draw.randint(0, 6))
            main.clock = max(main.clock, thread.clock)
            worker.threads.remove(thread)
            worker.ended_threads.append(thread)
            self._tell(worker, ThreadsChanged(worker.rank, -bool(worker.threads), main.clock))

        for thread in list(worker.threads):
            self._advance(run(thread))
        yield lambda: not worker.threads

    def _clock(self, worker, thread):
        if self.slack is not None:
            yield from self._flush(worker)
        self.steps += 1
        thread.clock += 1
        thread.position += 1
        worker.safe_points.step_ended(worker.writes)
        if worker.pause_wanted:
            yield from self._flush(worker)
            clock, pace = thread.clock, self.now / thread.clock
            yield from self._ask(
                worker,
                Paused(worker.rank, thread.number, clock, clock, worker.comm_calls, self.tie, pace),
            )

    def _meet(self, worker, kind):
        main = worker.main
        yield from self._flush(worker)
        holds_batch = main.batches > main.position
        safe = kind == "barrier" and worker.safe_points.between_steps(worker.writes, holds_batch)
        arrival = Arrived(worker.rank, main.clock, kind, safe, worker.comm_calls)
        main.clock = max(main.clock, (yield from self._ask(worker, arrival)))

    def _slowest(self):
        present = (worker for worker in self.workers if not (worker.away or worker.returned))
        return min((t.clock for worker in present for t in worker.running), default=math.inf)

    # The nodes.

    def _hand_in(self, worker, gradients, awaited):
        node = self._nodes[worker.rank // 3]
        worker.unanswered += 1
        node.parcels.append((worker, gradients))
        node.timer.parcel_came(worker.rank, awaited, self.now)
        if len(node.parcels) == 1:
            self._advance(self._round(node))

    def _round(self, node):
        yield 0
        while not node.timer.round_leaves(self.now):
            yield max(self.step_seconds / 4, self.latency)
        parcels, node.parcels = node.parcels, []

        def arrive():
            self._delivered += sum(gradients for _, gradients in parcels)
            self._send(("to", node), come_back)

        def come_back():
            node.timer.round_returned(self.now)
            for worker, _ in parcels:
                worker.unanswered -= 1

        self._send(("from", node), arrive)

    def _check_delivered(self, what):
        if self._delivered != sum(worker.writes for worker in self.workers):
            raise BadCut(f"{self}: {what} lacks a gradient that is still on its node")

    # The scheduler.

    def _alarms(self):
        """Ask for periodic saves, and then stop the job with a signal to any one worker."""
        for _ in range(self.random.randrange(3)):
            yield self.random.uniform(0, 15) * self.step_seconds
            self.coordinator.request(PERIODIC, self.now)
        yield self.random.uniform(0, 15) * self.step_seconds
        worker = self.random.choice(self.workers)
        worker.pause_wanted = True
        self._tell(worker, "SIGUSR1")

    def _scheduler_polls(self):
        while True:
            self._act()
            yield max(self.step_seconds / 2, 0.03, self.now / 100)

    def _receive(self, message, answer):
        cut = self.coordinator.cut
        match message:
            case Paused():
                self._paused[message.worker, message.thread] = answer
                self.coordinator.pause(message, self.now)
            case Arrived():
                self._arrived[message.worker] = answer
                self._highest = max(self._highest, message.clock)
                self.workers[message.worker].away = True
                cut.arrive(message)
            case Returned():
                self._retired += 1
                self._highest = max(self._highest, message.clock)
                cut.retire(message)
            case ThreadsChanged():
                cut.change_threads(message)
            case signal:
                self.coordinator.request(signal, self.now)
        self._act()

    def _act(self):
        running = len(self.workers) - self._retired
        self.over |= not running
        for action in () if self.over else self.coordinator.decide(self.now):
            match action:
                case AskToPause(wanted):
                    for worker in self.workers:
                        self._answer(worker.rank, _setter(worker, wanted))
                case Resume(threads):
                    for thread in threads:
                        self._answer(thread[0], self._paused.pop(thread).append)
                case Save():
                    self._check_cut()
                    self.saves += 1
                    self.over = self.coordinator.stopping
                    self.coordinator.saved()
                case GiveUp(reason) if reason != PERIODIC:
                    raise Hang(f"{self}: gave up with no deadline")
        if len(self._arrived) == running:
            self._check_delivered("a collective")
            for rank, answer in self._arrived.items():
                self.workers[rank].away = False
                self._answer(rank, answer.append, self._highest)
            self._arrived = {}
            self.coordinator.cut.complete_collective()

    def _answer(self, rank, deliver, value=None):
        self._send(("to", rank), lambda: deliver(value))

    def _check_cut(self):
        present = [worker for worker in self.workers if not worker.returned]
        paused = [(w, t) for w in present if w.rank not in self._arrived for t in w.running]
        if any((worker.rank, thread.number) not in self._paused for worker, thread in paused):
            raise BadCut(f"{self}: a thread is still running")
        self._check_delivered("a checkpoint")
        threads = [t for w in self.workers for t in (w.main, *w.threads, *w.ended_threads)]
        if any(thread.pushes != thread.position for thread in threads):
            raise BadCut(f"{self}: a step's push is saved without its position")
        if len({worker.comm_calls for worker in present}) > 1:
            raise BadCut(f"{self}: a collective on ps.comm is cut in two")
        clocks = {thread.clock for _, thread in paused}
        if self.shape == "pipeline" and len(clocks) > 1:
            raise Hang(f"{self}: stages at clocks {clocks} cannot drain the pipeline to save it")
        if self.tied and len(clocks) > 1:
            raise BadCut(f"{self}: workers under BSP are at clocks {clocks}")
        if self.tied and clocks and max(thread.last_write for thread in threads) >= min(clocks):
            raise BadCut(f"{self}: a step is saved that only some workers have written")


def _setter(worker, wanted):
    return lambda _: setattr(worker, "pause_wanted", wanted)


def simulate(seed, **options):
    """Run one job to its end, and return how many checkpoints it took."""
    try:
        return Simulation(seed, **options).run().saves
    except AssertionError as error:
        error.add_note(f"seed {seed}")
        raise
