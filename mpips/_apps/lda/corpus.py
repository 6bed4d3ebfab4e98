"""One worker's share of the documents, and the order in which it samples their tokens."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mpips._units import format_bytes
from mpips.data import hash_strings
from mpips.data._documents import FIRST_WORD_ID, Bags, DocumentReader, read_vocabulary
from mpips.errors import InputError

if TYPE_CHECKING:
    from mpips._apps.job import Source

log = logging.getLogger("mpips")

_BYTES_PER_TOKEN = 16
_BYTES_PER_DOCUMENT = 48
# Odd, so it permutes the keys. It spreads the frequent words, which often have the lowest ids.
_SCATTER = np.uint64(0x9E3779B97F4A7C15)


class Corpus:
    """The documents d with ``d % workers == rank``, renumbered from 0.

    ``bags`` is sorted by word, in an order that is the same on every worker.
    """

    def __init__(self, source: Source, vocab: str | None, rank: int, workers: int) -> None:
        self.rank, self.workers = rank, workers
        self.vocabulary = read_vocabulary(vocab) if vocab else None
        listed = hash_strings(filter(None, self.vocabulary or []))
        reader = DocumentReader(source.paths, source.format, source.skip_bad_lines)
        if workers > 1 and any(file.kind == "pipe" for file in reader.files):
            raise InputError("several workers cannot read one pipe; save the documents as a file")
        parts = []
        for bags in reader:
            own = bags.take((bags.documents % workers == rank) & (bags.counts > 0))
            if reader.format == "text" and vocab:
                own = own.take(np.isin(own.words, listed))
            parts.append(own)
        bags = Bags.join(parts)
        del parts
        self.format, self.skipped_lines = reader.format or "text", reader.skipped_lines
        self.documents = len(range(rank, reader.documents, workers))
        self.tokens = int(bags.counts.sum())
        self._require_memory()
        bags.documents[:] //= workers
        self.bags = bags.take(np.argsort(bags.words * _SCATTER, kind="stable"))
        self.lengths = np.bincount(bags.documents, bags.counts, self.documents).astype(np.int64)

        self.vocabulary_size = reader.word_ids
        if self.format == "text":
            self.vocabulary_size = len(np.unique(listed)) if vocab else len(reader.text_words)
            self.vocabulary = list(reader.text_words) if rank == 0 else None
        elif self.vocabulary is not None:
            self._check_vocabulary(str(vocab), self.vocabulary)

    def _require_memory(self) -> None:
        needed = self.tokens * _BYTES_PER_TOKEN + self.documents * _BYTES_PER_DOCUMENT
        if needed > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
            raise InputError(
                f"a worker's {self.documents:,} documents with {self.tokens:,} tokens need "
                f"{format_bytes(needed)}, more than its node has; check the counts in the input, "
                "or use more nodes"
            )

    def _check_vocabulary(self, path: str, words: list[str]) -> None:
        if len(words) > self.vocabulary_size and "" in words[: self.vocabulary_size]:
            words[:] = filter(None, words)
        sizes = f"{path} has {len(words)} words, and the documents use {self.vocabulary_size} ids"
        if len(words) < self.vocabulary_size:
            raise InputError(f"{sizes}; give the vocabulary that was made with them")
        if len(words) > self.vocabulary_size and self.rank == 0:
            first = FIRST_WORD_ID[self.format]
            log.warning("%s; its first line, %r, is taken as word %d", sizes, words[0][:40], first)

    def names_of(self, keys: list[int]) -> list[str] | list[int]:
        """Return the words that ``keys`` stand for, if known. Only worker 0 knows a text's."""
        if self.vocabulary is None:
            return keys
        if self.format != "text":
            return [self.vocabulary[key - FIRST_WORD_ID[self.format]] for key in keys]
        hashes = hash_strings(self.vocabulary)
        order = np.argsort(hashes)
        found = order[np.searchsorted(hashes, np.array(keys, np.uint64), sorter=order)]
        return [self.vocabulary[index] for index in found]

    def restore_topics(self, states: Sequence[dict[str, Any]]) -> NDArray[np.uint16]:
        """Return the topics of these documents' tokens, from the workers that had them before."""
        topics = np.empty(self.tokens, np.uint16)
        numbers = np.arange(self.documents) * self.workers + self.rank
        starts = np.cumsum(self.lengths) - self.lengths
        for old in np.unique(numbers % len(states)):
            saved = states[int(old)]["app"]
            here = np.flatnonzero(numbers % len(states) == old)
            there, lengths = numbers[here] // len(states), self.lengths[here]
            if there[-1] >= len(saved["lengths"]) or (saved["lengths"][there] != lengths).any():
                raise InputError(
                    "the documents are not those of the saved run; repeat its command, with the "
                    "same --vocab and --format, or give a new --out"
                )
            old_starts = np.cumsum(saved["lengths"]) - saved["lengths"]
            topics[_spans(starts[here], lengths)] = saved["topics"][
                _spans(old_starts[there], lengths)
            ]
        return topics


def _spans(starts: NDArray[np.int64], lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the indices of the spans, end to end."""
    return np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)


class TokenOrder:
    """Tokens by group of documents, then by word: runs of one word, which share one pulled row."""

    def __init__(self, bags: Bags, document_groups: int) -> None:
        groups = bags.documents % document_groups
        if document_groups > 1:
            order = np.argsort(groups, kind="stable")
            bags, groups = bags.take(order), groups[order]
        is_first = np.ones(len(groups), bool)
        is_first[1:] = (bags.words[1:] != bags.words[:-1]) | (groups[1:] != groups[:-1])
        ends = np.cumsum(bags.counts)
        self.documents = np.repeat(bags.documents.astype(np.uint32), bags.counts)
        self.words = bags.words[is_first]
        self.starts = np.append((ends - bags.counts)[is_first], len(self.documents))

    def slices(self, count: int) -> Iterator[tuple[NDArray[np.uint64], NDArray[np.int64]]]:
        """Yield the words and token bounds of ``count`` slices with equally many tokens."""
        tokens = len(self.documents)
        for index in range(count):
            begin, end = tokens * index // count, tokens * (index + 1) // count
            first = int(np.searchsorted(self.starts, begin, "right")) - 1
            last = int(np.searchsorted(self.starts, end)) if end > begin else first
            yield self.words[first:last], self.starts[first : last + 1].clip(begin, end)
