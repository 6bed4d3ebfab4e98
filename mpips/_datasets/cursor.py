"""One worker's way through an epoch: from the work pool's pieces to batches."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from mpips._datasets.chunks import Chunk
from mpips._datasets.declaration import Declaration
from mpips._datasets.layout import InputStream, StripedStream
from mpips._datasets.spans import CHUNK, Mark, Piece, offset_of, row_at
from mpips._datasets.work_pool import streams_of
from mpips._kernels.readers.shuffle import permutation
from mpips._transport.messages import Request, TakePiece
from mpips.data.columns.batch import Rows, join_rows
from mpips.data.files.counts import RowCounts

_BATCHES_AHEAD = 2


class Answer(Protocol):
    def wait(self) -> Any: ...


class Link(Protocol):
    """What a dataset needs of the running job."""

    @property
    def rank(self) -> int: ...

    @property
    def ordered(self) -> bool:
        """Whether the job has a BSP table, so that batches must not depend on timing."""

    @property
    def memory_budget(self) -> int:
        """The bytes that this worker may keep of parsed data."""

    @property
    def writes(self) -> int:
        """How many pushes, puts and deletes this worker has begun."""

    def ask(self, request: Request[Any]) -> Answer:
        """Send a request to the dataset's ``WorkPool``."""

    def spent_reading(self, seconds: float) -> None: ...

    def closing_barrier(self) -> None: ...

    def with_all_threads(self, action: Callable[[], bool]) -> bool:
        """Wait for the worker's other threads, if any, and give all the result of one call."""


class EpochRows:
    """Finds the chunk that a piece lies in, and the order of its rows in an epoch."""

    def __init__(self, name: str, declared: Declaration, link: Link) -> None:
        self.description, self._open_chunks = declared.description, declared.open_chunks
        self.name, self._link = name, link
        self._layout = 0
        self._streams: list[InputStream] = []
        self._latest: tuple[tuple[int, ...], Chunk, NDArray[np.uint32]] | None = None

    def open(self, epoch: int, piece: Piece) -> tuple[Chunk, NDArray[np.uint32]]:
        stream_index, index = piece.span.stream, piece.span.begin // CHUNK
        key = (epoch, piece.layout, stream_index, index)
        if self._latest and self._latest[0] == key:
            return self._latest[1:]
        self._latest = None  # so that two chunks are never held at once
        if piece.layout != self._layout:
            self._layout = piece.layout
            self._streams = streams_of(self.description, piece.layout, piece.mixed)
            budget = self._link.memory_budget if self.description["cache"] else 0
            self._loader = self._open_chunks(self._streams, budget)
        stream, shuffle = self._streams[stream_index], self.description["shuffle"]
        seed = _combine(piece.seed, epoch, stream_index)
        if shuffle and isinstance(stream, StripedStream) and stream.seekable:
            index = int(permutation(stream.chunks, seed)[index])
        chunk = self._loader.load(stream_index, index)
        if shuffle:
            order = permutation(len(chunk), _combine(seed, index))
        else:
            order = np.arange(len(chunk), dtype=np.uint32)
        self._latest = key, chunk, order
        return chunk, order


class Cursor:
    """One worker's way through one epoch: asks for pieces and cuts them into batches."""

    def __init__(self, epoch: int, rows: EpochRows, link: Link) -> None:
        self.mark = Mark(epoch, 0, 0)  # just past the rows yielded
        self.ordered = link.ordered
        self.progress = 0.0
        self.counts, self.barriers = RowCounts(), 0
        self.drained = self.left = False  # read to its end; given up before that
        self._rows, self._link = rows, link
        self._batch_size: int = rows.description["batch_size"]
        self._pieces = self._row = self._stop = 0
        self._chunk, self._order = Chunk(), np.empty(0, np.uint32)
        self._piece: Piece | None = None
        self._learned: tuple[int, int, float] | None = None
        self._answer: Answer | None = None
        self._exhausted = False
        self._peeked: tuple[Rows | None, Mark, RowCounts] | None = None

    def ask_again(self) -> None:
        self._exhausted = self.drained = False

    def peek(self) -> Any:
        """Return the next batch, but leave ``mark`` and ``counts`` before it."""
        if self._peeked is None:
            before = self.mark, self.counts
            self._peeked = self._cut_batch(), self.mark, self.counts
            self.mark, self.counts = before
        return self._peeked[0]

    def next_batch(self) -> Any:
        if self._peeked is None:
            batch = self._cut_batch()
        else:
            (batch, self.mark, self.counts), self._peeked = self._peeked, None
        self.drained = batch is None
        return batch

    def _cut_batch(self) -> Rows | None:
        parts, missing = [], self._batch_size
        while missing and (self._row < self._stop or self._next_piece()):
            assert self._piece is not None
            left = self._stop - self._row
            count = min(missing, left)
            parts.append(self._chunk.take(self._order[self._row : self._row + count]))
            self._row += count
            missing -= count
            self.progress += max(0.0, self._piece.progress - self.progress) * count / left
        if self._row == self._stop or self._piece is None:
            self.mark = Mark(self.mark.epoch, self._pieces, 0)
        else:
            chunk_begin = self._piece.span.begin // CHUNK * CHUNK
            point = chunk_begin + offset_of(self._row, len(self._order))
            self.mark = Mark(self.mark.epoch, self._pieces - 1, point)
        if self._stop - self._row < _BATCHES_AHEAD * self._batch_size:
            self._ask()
        self.counts += RowCounts(self._batch_size - missing)
        return join_rows(parts) if parts else None

    def _ask(self) -> None:
        if self._answer is None and not self._exhausted:
            rows = len(self._order)
            least = self._batch_size * CHUNK // rows if rows else 0
            # Where a whole share is a batch or two, stealing would only make shares unfair.
            may_steal = not self.ordered and (not self._pieces or rows >= 2 * self._batch_size)
            name, rank = self._rows.name, self._link.rank
            request = TakePiece(name, rank, self.mark.epoch, least, may_steal, self._learned)
            self._answer = self._link.ask(request)

    def _next_piece(self) -> bool:
        """Move to the next piece that holds rows, if there is one."""
        while not self._exhausted:
            self._ask()
            assert self._answer is not None
            piece, self._answer = self._answer.wait(), None
            if piece is None:
                self._exhausted, self.progress = True, 1.0
                break
            self._piece, self._chunk = piece, Chunk()
            self._pieces += 1
            self._chunk, self._order = self._rows.open(self.mark.epoch, piece)
            stream, begin, end = piece.span
            index, offset = divmod(begin, CHUNK)
            if self._chunk.share_read is not None:
                self._learned = stream, index, self._chunk.share_read
            if offset == 0:  # several workers may parse a chunk, but one alone starts it
                self.counts += self._chunk.counts
            self._row = row_at(offset, len(self._order))
            self._stop = row_at(end - index * CHUNK, len(self._order))
            if self._row < self._stop:
                return True
        return False


def _combine(*numbers: int) -> int:
    """Return a 64-bit seed that depends on all of ``numbers``."""
    seed = 0
    for number in numbers:
        seed = (seed + number + 1) * 0xD1342543DE82EF95 % 2**64
    return seed
