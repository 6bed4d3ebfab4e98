"""A worker's view of input that the scheduler's work pool shares out."""

import operator
import threading
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any, Generic, TypeVar

from mpips._datasets.cursor import Cursor, EpochRows, Link
from mpips._datasets.declaration import Declaration
from mpips._datasets.spans import Mark
from mpips._transport.messages import CloseEpoch, LeaveEpoch
from mpips.data.files.counts import RowCounts

RowsT = TypeVar("RowsT")


class Dataset(Generic[RowsT]):
    """Input shared out among the workers, from ``ps.dataset``.

    Its batches are of the type ``Batch``, or for ``format="lines"``, lists of strings.
    """

    def __init__(self, name: str, declared: Declaration, link: Link) -> None:
        self.name = name
        self._link, self._format, self._dialect = link, declared.format, declared.dialect
        self._rows = EpochRows(name, declared, link)
        self._cursor: Cursor | None = None
        self._open: Cursor | None = None  # the same, until its closing barrier
        self._consumed: Mark | None = None
        self._written: Mark | None = None  # past the last batch that was followed by a write
        self._writes = 0
        self._lock = threading.Lock()

    @property
    def format(self) -> Any:
        """The format given or detected, or fitted ``Columns``; None if the files hold no text."""
        return self._format

    @property
    def dialect(self) -> str | None:
        """How the first file is read, in words, if it is delimited text."""
        return self._dialect

    @property
    def progress(self) -> float:
        """About how much of its share of the current epoch this worker has had, from 0 to 1."""
        return self._cursor.progress if self._cursor else 0.0

    @property
    def counts(self) -> RowCounts:
        """The rows that this worker has read, passed over and skipped in the current epoch."""
        return self._cursor.counts if self._cursor else RowCounts()

    @property
    def skipped_lines(self) -> int:
        """The same as ``counts.skipped``."""
        return self.counts.skipped

    def epoch(self, n: int) -> Iterator[RowsT]:
        """Yield this worker's batches of epoch ``n``, then wait at a barrier. Collective.

        A batch is consumed at the first ``clock()`` after it was yielded, or at that barrier. A
        resumed job gets only the rows not consumed, so a finished epoch yields nothing.

        After a ``break``, the same ``n`` continues the epoch. Another ``n`` gives up this
        worker's remaining rows, and first waits at the barrier that was left out.

        Inside ``ps.threads`` every thread calls it: they take the worker's batches as they come,
        and all wait at the barrier.
        """
        n = operator.index(n)
        with self._lock:
            broken_off = self._open is not None and self._open.mark.epoch != n
        while broken_off and self._link.with_all_threads(self._meet):
            pass
        with self._lock:
            if self._open is None:
                self._open = self._cursor = Cursor(n, self._rows, self._link)
                self._consumed = self._written = self._open.mark
            cursor = self._open
        while True:
            with self._lock:
                self._note_writes()
                batch = self._timed(cursor.next_batch)
            if batch is not None:
                yield batch
                if self._open is not cursor:
                    raise RuntimeError(
                        f"epoch {n} of dataset {self.name!r} was ended by a later call of epoch(); "
                        "to read two epochs at once, declare two datasets"
                    )
            elif not self._link.with_all_threads(self._meet):
                return

    def peek(self) -> RowsT | None:
        """Return the batch that ``epoch`` yields next, or None, to fetch its rows ahead of time.

        It is not consumed until it has been yielded, so a checkpoint meanwhile does not lose it.
        """
        with self._lock:
            return self._timed(self._open.peek) if self._open else None

    def _timed(self, read: Callable[[], Any]) -> Any:
        began = perf_counter()
        batch = read()
        self._link.spent_reading(perf_counter() - began)
        return batch

    def _meet(self) -> bool:
        """Wait at the closing barrier; return whether absent workers left rows to be read."""
        cursor, link = self._open, self._link
        assert cursor is not None
        self._consume()
        if not (cursor.drained or cursor.left):
            cursor.left = True
            link.ask(LeaveEpoch(self.name, link.rank, list(cursor.mark), cursor.ordered)).wait()
        link.closing_barrier()
        cursor.barriers += 1
        if link.ask(
            CloseEpoch(self.name, cursor.mark.epoch, cursor.barriers, cursor.ordered)
        ).wait():
            cursor.ask_again()
            return True
        self._open = None
        return False

    def _consume(self) -> None:
        # A checkpoint finds every thread in clock(), so none then holds a batch that is not done.
        with self._lock:
            if self._cursor:
                self._consumed = self._written = self._cursor.mark

    def _note_writes(self) -> None:
        if self._cursor and (writes := self._link.writes) != self._writes:
            self._written, self._writes = self._cursor.mark, writes

    def _holds_batch(self) -> bool:
        return self._cursor is not None and self._cursor.mark != self._consumed

    def _position(self, inside_a_step: bool = False) -> list[int] | None:
        """Return how far this worker has read.

        A checkpoint that the user asks for ``inside_a_step`` holds the step's writes so far, so
        it counts the batches that they followed as consumed too.
        """
        if inside_a_step:
            self._note_writes()
        mark = self._written if inside_a_step else self._consumed
        return list(mark) if mark else None
