"""Who reads what in one epoch: a queue for each worker, from which idle workers steal."""

import math
from collections import OrderedDict, deque
from collections.abc import Iterable, Sequence

from mpips._datasets.layout import (
    InputStream,
    SequentialStream,
    StripedStream,
    TableStream,
    balance,
)
from mpips._datasets.spans import CHUNK, OPEN_END, Mark, Span

# A worker's last chunk goes out in parts, so that workers finish together. The first part of
# its share is never stolen, so that one that starts late still gets some of a small input.
_PART = CHUNK // 8
_FIRST_PART = 3 * _PART
# A thief must decompress a file from its start, which does not pay for a short remainder.
_SMALLEST_STOLEN_SHARE = 0.1
# A thief compares only so many queues, or an epoch's cost would grow with the workers squared.
_MOST_VICTIMS = 16


class InputStreams:
    """The streams planned for ``workers``, and what has been learned of their lengths."""

    def __init__(self, streams: list[InputStream], workers: int) -> None:
        self.streams, self.workers = streams, workers
        self._ends = [
            stream.chunks * CHUNK if isinstance(stream, StripedStream | TableStream) else OPEN_END
            for stream in streams
        ]
        self._estimates = [
            math.ceil(stream.weight / stream.chunk_bytes) * CHUNK
            if isinstance(stream, SequentialStream)
            else 0
            for stream in streams
        ]

    def learn(self, stream: int, chunk: int, share_read: float) -> None:
        if share_read == 1:
            self._ends[stream] = min(self._ends[stream], (chunk + 1) * CHUNK)
        self._estimates[stream] = math.ceil((chunk + 1) / share_read) * CHUNK

    def clip(self, spans: Iterable[Span]) -> list[Span]:
        """Return ``spans`` without what is known to lie past the end of their streams."""
        clipped = (span._replace(end=min(span.end, self._ends[span.stream])) for span in spans)
        return [span for span in clipped if span.begin < span.end]

    def length(self, stream: int) -> int:
        """Return where the stream ends, or probably ends."""
        return self._estimates[stream] if self._ends[stream] == OPEN_END else self._ends[stream]

    def weight(self, spans: Iterable[Span]) -> int:
        """Return about how many bytes of text ``spans`` hold, and at least 1 for each."""
        return sum(
            1
            + max(0, min(end, self.length(stream)) - begin)
            * self.streams[stream].weight
            // self.length(stream)
            for stream, begin, end in spans
        )

    def divide(self, spans: list[Span], workers: int) -> list[list[Span]]:
        """Return even shares of ``spans``. An open end cannot be cut, and goes to one worker."""
        most = max(1, self.weight(spans) // workers)
        parts = []
        for span in spans:
            stream, begin, end = span
            if end == OPEN_END:
                end = (begin // CHUNK + 1) * CHUNK
                parts.append(Span(stream, end, OPEN_END))
            count = min(workers, math.ceil(2 * self.weight([Span(stream, begin, end)]) / most))
            cuts = [begin + (end - begin) * index // count for index in range(count + 1)]
            parts += self.clip(Span(stream, *cuts[index : index + 2]) for index in range(count))
        parts.sort()
        shares = balance([self.weight([part]) for part in parts], workers)
        return [[parts[index] for index in share] for share in shares]


class WorkQueues:
    """What each worker has been given of an epoch, and what is still queued for it."""

    def __init__(self, streams: InputStreams, shares: Sequence[Sequence[Span]]) -> None:
        self.streams = streams
        self._queues = [deque(share) for share in shares]
        self._given: list[list[Span]] = [[] for _ in shares]
        self._planned = [max(1, streams.weight(share)) for share in shares]
        self._reserved = [self._cut(worker, _FIRST_PART) for worker in range(len(shares))]
        # The workers whose queues may hold something, in the order in which thieves look at them.
        self._busy = OrderedDict.fromkeys(range(len(shares)))
        self._last_victims: dict[int, int] = {}

    def take(self, worker: int, least: int, may_steal: bool) -> Span | None:
        """Give ``worker`` a span within one chunk, of at least ``least`` points if possible."""
        part = max(_PART, least)
        spans = self.streams.clip(self._reserved[worker]) or self._cut(worker, part)
        self._reserved[worker] = []
        if not spans and may_steal:
            spans = self._steal(worker, part)
        self._given[worker] += spans
        return spans[0] if spans else None

    def progress(self, worker: int) -> float:
        return max(0.0, 1 - self.streams.weight(self._queued(worker)) / self._planned[worker])

    def remaining(self, worker: int, mark: Mark | None) -> list[Span]:
        """Return, in order, what ``worker`` has left if it has consumed up to ``mark``."""
        given = [] if mark is None else self._given[worker][mark.pieces :]
        if mark is not None and given:
            given[0] = given[0]._replace(begin=max(given[0].begin, mark.point))
        spans: list[Span] = []
        for span in self.streams.clip([*given, *self._reserved[worker], *self._queues[worker]]):
            if spans and (spans[-1].stream, spans[-1].end) == (span.stream, span.begin):
                span = span._replace(begin=spans.pop().begin)
            spans.append(span)
        return spans

    def replace(self, worker: int, spans: Iterable[Span]) -> None:
        """Make ``spans`` all that is queued for ``worker``, open to thieves."""
        self._queues[worker], self._reserved[worker] = deque(spans), []
        self._busy[worker] = None

    def _queued(self, worker: int) -> list[Span]:
        return self.streams.clip(self._queues[worker])

    def _cut(self, worker: int, part: int) -> list[Span]:
        """Remove and return the front of a queue: one span, or none."""
        queue = self._queues[worker]
        while queue:
            for stream, begin, end in self.streams.clip([queue.popleft()]):
                cut = min(end, (begin // CHUNK + 1) * CHUNK)
                if not queue and cut >= min(end, self.streams.length(stream)):
                    cut = min(cut, begin + part)
                if cut < end:
                    queue.appendleft(Span(stream, cut, end))
                return [Span(stream, begin, cut)]
        return []

    def _steal(self, thief: int, part: int) -> list[Span]:
        last_stream = self._given[thief][-1].stream if self._given[thief] else None
        offers = []
        for victim in self._victims(thief):
            if self._queues[victim] and (spans := self._queued(victim)):
                # Staying in a stream saves parsing a chunk or decompressing a file again.
                familiar = spans[-1].stream == last_stream
                if familiar or self._worth_stealing(spans[-1]):
                    offers.append((familiar, self.streams.weight(spans), victim, spans))
        if not offers:
            return []
        *_, victim, spans = max(offers)
        self._last_victims[thief] = victim
        stream, begin, end = spans[-1]
        if len(spans) > 1:
            self._queues[thief].append(spans.pop())
            self._busy[thief] = None
            self._queues[victim] = deque(spans)
            return self._cut(thief, part)
        if not self.streams.streams[stream].seekable:
            self._queues[victim] = deque(spans)
            return self._cut(victim, part)
        # From the back, so that the same worker tends to take the same chunks in every epoch.
        chunk_begin = (end - 1) // CHUNK * CHUNK
        cut = chunk_begin if chunk_begin > begin else max(begin, end - part)
        self._queues[victim] = deque([Span(stream, begin, cut)])
        return [Span(stream, cut, end)]

    def _victims(self, thief: int) -> set[int]:
        """Return the next few workers that have something queued, and the thief's last victim."""
        found: list[int] = []
        while self._busy and len(found) < _MOST_VICTIMS:
            worker, _ = self._busy.popitem(last=False)
            if self._queues[worker] and self._queued(worker):
                found.append(worker)
        self._busy.update(dict.fromkeys(found))
        return {*found, self._last_victims.get(thief, thief)}

    def _worth_stealing(self, span: Span) -> bool:
        if span.begin < CHUNK or self.streams.streams[span.stream].seekable:
            return True
        return span.begin < (1 - _SMALLEST_STOLEN_SHARE) * self.streams.length(span.stream)
