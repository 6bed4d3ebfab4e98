"""Documents as entries of words and counts: a worker's own for training, or any in their order."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import mpips
from mpips.data import Batch, RowCounts
from mpips.errors import InputError
from mpips.training import Source, send_to_owners, share_out

FIRST_WORD_ID = {"uci": 1, "ldac": 0}
"""The formats whose words are ids, and not text."""
RAW_FORMATS = ("prose", "table")
"""Those whose words ``split_words`` finds; ``text`` is split at white space alone."""
ENTRIES_A_ROUND = 1 << 20
"""So that no message comes near MPI's limit of 2 GiB."""

_DOCUMENTS_AT_ONCE, _LINES_AT_ONCE = 1 << 11, 1 << 16


class Bags(NamedTuple):
    """Entries that say how often a word occurs in a document. A pair may be repeated."""

    documents: NDArray[np.int64]
    words: NDArray[np.uint64]  # the file's own ids, or the hashes of a text's words
    counts: NDArray[np.int64]

    def take(self, which: NDArray[np.integer | np.bool_] | slice) -> Bags:
        return Bags(self.documents[which], self.words[which], self.counts[which])

    def runs(self) -> Slice:
        """Return the words of entries that are sorted by word, and the bounds of each one's run."""
        is_first = np.diff(self.words, prepend=~self.words[:1]) != 0
        return self.words[is_first], np.flatnonzero(np.append(is_first, True))

    @staticmethod
    def join(parts: list[Any]) -> Bags:
        empty = Bags(np.empty(0, np.int64), np.empty(0, np.uint64), np.empty(0, np.int64))
        return Bags(*map(np.concatenate, zip(empty, *parts, strict=True)))

    @staticmethod
    def of(batch: Batch, documents: NDArray[Any]) -> Bags:
        """Take the document of each row."""
        numbers = np.repeat(documents.astype(np.int64), np.diff(batch.offsets))
        return Bags(numbers, batch.keys, batch.values.astype(np.int64))


Slice = tuple[NDArray[np.uint64], NDArray[np.int64]]
"""Some words, and the bounds of each one's run of tokens, which share one pulled row."""


def slices_of(bags: Bags, count: int) -> Iterator[Slice]:
    """Cut entries that are sorted by word into ``count`` slices with equally many tokens."""
    words, firsts = bags.runs()
    starts = np.append(0, np.cumsum(bags.counts))[firsts]
    for begin, end in pairwise(starts[-1] * np.arange(count + 1) // count):
        first = int(np.searchsorted(starts, begin, "right")) - 1
        last = int(np.searchsorted(starts, end)) if end > begin else first
        yield words[first:last], starts[first : last + 1].clip(begin, end)


def own_documents(
    ps: mpips.Worker, source: Source, name_keys: Callable[..., Any]
) -> tuple[Bags, int, int]:
    """Return the entries of the documents d with ``d % ps.size == ps.rank``. Collective.

    Also return the count of all documents, and of the texts that are none since they have no word.
    """
    format, parsed = source.format, []

    def parse(part: int) -> tuple[int, int]:
        rows = documents = 0
        for batch in _read(source, (part, ps.size), name_keys=name_keys):
            is_kept = (np.diff(batch.offsets) > 0) | (format.name in FIRST_WORD_ID)
            numbers = documents + np.cumsum(is_kept) - 1
            parsed.append(Bags.of(batch, numbers if batch.numbers is None else batch.numbers[:, 0]))
            rows, documents = rows + len(batch), int(numbers[-1]) + 1
        return rows + source.last.counts.skipped * (format.name == "uci"), documents

    rows, documents = np.array(share_out(ps, parse, range(ps.size))).T
    bags = Bags.join(parsed)
    parsed.clear()
    if format.name == "uci":  # its rows are entries, which say their document
        _require_all_entries(source, int(rows.sum()))
        counts = format.documents, 0
    else:
        bags.documents[:] += documents[: ps.rank].sum()
        counts = int(documents.sum()), int(rows.sum() - documents.sum())
    starts = range(0, len(bags.words), ENTRIES_A_ROUND)
    rounds = (bags.take(slice(start, start + ENTRIES_A_ROUND)) for start in starts)
    dtypes = [column.dtype for column in bags]
    received = send_to_owners(ps.comm, rounds, dtypes, lambda numbers: numbers % ps.size)
    return Bags.join(list(received)), *counts


def whole_documents(source: Source, part: tuple[int, int]) -> Iterator[tuple[Bags, int, int]]:
    """Yield entries, sorted by document, and a range of documents all of whose entries they hold.

    The ranges follow each other through share ``part`` of the input.
    """
    if source.format.name != "uci":
        for batch in _read(source, part):
            yield Bags.of(batch, np.arange(len(batch))), 0, len(batch)
        return
    # A document spans lines, so a share of the bytes would cut it.
    begin, end = (source.format.documents * i // part[1] for i in (part[0], part[0] + 1))
    unfinished, done, lines = Bags.join([]), 0, 0
    for batch in _read(source, None):
        bags = Bags.join([unfinished, Bags.of(batch, batch.numbers[:, 0])])
        bags, lines = bags.take(np.argsort(bags.documents, kind="stable")), lines + len(batch)
        if bags.documents[0] < done:
            raise InputError(
                f"the entries of document {bags.documents[0] + 1} are far apart in {source}; "
                "sort the lines below the header by document"
            )
        last = int(bags.documents[-1])  # it may go on in the next batch
        yield bags, max(begin, done), min(end, last)
        unfinished, done = bags.take(bags.documents == last), last
    _require_all_entries(source, lines + source.last.counts.skipped)
    yield unfinished, max(begin, done), end
    if part[0]:
        source.last.counts = RowCounts()  # the first share has counted them all


def _read(source: Source, part: tuple[int, int] | None, **options: Any) -> Iterator[Any]:
    size = _LINES_AT_ONCE if source.format.name == "uci" else _DOCUMENTS_AT_ONCE
    return source.read(size, part, **options)


def _require_all_entries(source: Source, lines: int) -> None:
    declared = source.format.entries
    if lines != declared and not (source.skip_bad_lines and lines > declared):
        raise InputError(
            f"{source} has {lines} entries, but its header says {declared}; if the file is whole, "
            "correct the third number of the header"
        )
