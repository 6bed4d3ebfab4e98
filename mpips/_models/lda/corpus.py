"""One worker's share of the documents."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mpips._models.lda import word_filter
from mpips._units import format_bytes
from mpips.data import hash_strings
from mpips.data._document_shares import read_together
from mpips.data._documents import FIRST_WORD_ID, RAW_FORMATS, DocumentReader, read_vocabulary
from mpips.data._words import split_words
from mpips.errors import InputError

if TYPE_CHECKING:
    import mpips
    from mpips._models.lda.training import Settings
    from mpips.keys import Keys
    from mpips.training._source import Source

log = logging.getLogger("mpips")

_BYTES_PER_TOKEN = 16
_BYTES_PER_DOCUMENT = 48
_PUNCTUATED_SHARE = 0.03
# Odd, so it permutes the keys. It spreads the frequent words, which often have the lowest ids.
_SCATTER = np.uint64(0x9E3779B97F4A7C15)


class Corpus:
    """The documents d with ``d % workers == rank``, renumbered from 0.

    ``bags`` is sorted by word, in an order that is the same on every worker.
    """

    def __init__(self, ps: mpips.Worker, source: Source, settings: Settings) -> None:
        """Read the documents, and name their words. Collective."""
        self._ps, self._settings = ps, settings
        self.rank, self.workers = ps.rank, ps.size
        self.vocabulary = read_vocabulary(settings.vocab) if settings.vocab else None
        reader = self._read(source)
        self.format, self.skipped_lines = reader.format or "text", reader.skipped_lines
        self.vocabulary_size = reader.word_ids
        if self.format in FIRST_WORD_ID and self.vocabulary is not None:
            self._name_ids(str(settings.vocab), self.vocabulary)
        limits = settings.stop_words, settings.min_documents, settings.max_share
        if self.format not in FIRST_WORD_ID or any(limit is not None for limit in limits):
            self._filter(reader)
        if ps.rank == 0 and self.format == "text" and not source.format and _is_raw(reader):
            log.warning(
                "%s is split at white space alone, so its words keep their case and punctuation; "
                "--format prose cleans them, and drops those that are everywhere",
                source,
            )
        bags = self.bags
        self.tokens = int(bags.counts.sum())
        self.lengths = np.bincount(bags.documents, bags.counts, self.documents).astype(np.int64)
        own_sum = int((bags.words * bags.counts.view(np.uint64)).sum())
        self.checksum = int(ps.allreduce(own_sum % 2**32)) % 2**32
        """Tells whether a resumed run has the same words, whatever its number of workers."""

    def _read(self, source: Source) -> DocumentReader:
        """Set ``bags`` and ``documents``. Collective."""
        restored = self._ps.restored
        reader = DocumentReader(
            source.paths,
            source.format or (restored[0]["app"]["format"] if restored else None),
            source.skip_bad_lines,
            columns=self._settings.text,
            name_keys=self._ps.name_keys,
        )
        bags = read_together(reader, self._ps)
        bags = bags.take(bags.counts > 0)
        self.documents = len(range(self.rank, reader.documents, self.workers))
        self._require_memory(int(bags.counts.sum()))
        bags.documents[:] //= self.workers
        self.bags = bags.take(np.argsort(bags.words * _SCATTER, kind="stable"))
        return reader

    def _filter(self, reader: DocumentReader) -> None:
        """Drop words from ``bags``, and count those that are left. Collective."""
        found = word_filter.DocumentCounts(self._ps, self.bags, self.documents)
        listed = self._listed_words()
        # A list of words is the user's own choice, which no default narrows.
        has_defaults = self.format in RAW_FORMATS and listed is None
        limits = word_filter.limits_for(found, reader.documents, self._settings, has_defaults)
        kept, size = word_filter.choose(found, limits, listed, self._stop_words(), reader)
        self.bags = self.bags.take(found.of_entries(kept))
        if listed is not None:
            self.vocabulary_size = len(np.unique(listed))
        elif self.format not in FIRST_WORD_ID:
            self.vocabulary_size = size

    def _listed_words(self) -> Keys | None:
        """Return the words to which --vocab limits a text."""
        if self.vocabulary is None or self.format in FIRST_WORD_ID:
            return None
        words = list(filter(None, self.vocabulary))
        return hash_strings(split_words(words)[1] if self.format in RAW_FORMATS else words)

    def _stop_words(self) -> Keys:
        if not self._settings.stop_words_file:
            return np.empty(0, np.uint64)
        hashes = word_filter.read_stop_words(self._settings.stop_words_file)
        if self.format not in FIRST_WORD_ID:
            return hashes
        if self.vocabulary is None:
            raise InputError(f"--stop-words needs --vocab, since {self.format} input has only ids")
        lines = np.flatnonzero(np.isin(hash_strings(self.vocabulary), hashes))
        return (lines + FIRST_WORD_ID[self.format]).astype(np.uint64)

    def _require_memory(self, tokens: int) -> None:
        needed = tokens * _BYTES_PER_TOKEN + self.documents * _BYTES_PER_DOCUMENT
        if needed > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
            raise InputError(
                f"a worker's {self.documents:,} documents with {tokens:,} tokens need "
                f"{format_bytes(needed)}, more than its node has; check the counts in the input, "
                "or use more nodes"
            )

    def _name_ids(self, path: str, words: list[str]) -> None:
        if len(words) > self.vocabulary_size and "" in words[: self.vocabulary_size]:
            words[:] = filter(None, words)
        sizes = f"{path} has {len(words)} words, and the documents use {self.vocabulary_size} ids"
        if len(words) < self.vocabulary_size:
            raise InputError(f"{sizes}; give the vocabulary that was made with them")
        if self.rank:
            return
        first = FIRST_WORD_ID[self.format]
        if len(words) > self.vocabulary_size:
            log.warning("%s; its first line, %r, is taken as word %d", sizes, words[0][:40], first)
        self._ps.name_keys(words, keys=first + np.arange(len(words)))

    def restore_topics(self, states: Sequence[dict[str, Any]]) -> NDArray[np.uint16]:
        """Return the topics of these documents' tokens, from the workers that had them before."""
        topics = np.empty(self.tokens, np.uint16)
        numbers = np.arange(self.documents) * self.workers + self.rank
        starts = np.cumsum(self.lengths) - self.lengths
        for old in np.unique(numbers % len(states)):
            saved = states[int(old)]["app"]
            here = np.flatnonzero(numbers % len(states) == old)
            there, lengths = numbers[here] // len(states), self.lengths[here]
            if (
                there[-1] >= len(saved["lengths"])
                or (saved["lengths"][there] != lengths).any()
                or saved.get("checksum", self.checksum) != self.checksum
            ):
                raise InputError(
                    "the words are not those of the saved run; repeat its command, with the same "
                    "--vocab and --format, or give a new --out"
                )
            old_starts = np.cumsum(saved["lengths"]) - saved["lengths"]
            topics[_spans(starts[here], lengths)] = saved["topics"][
                _spans(old_starts[there], lengths)
            ]
        return topics


def _is_raw(reader: DocumentReader) -> bool:
    """Say whether the words still have the punctuation of sentences."""
    punctuated = sum(word[-1] in ",.!?" and word[:-1].isalpha() for word in reader.sampled_words)
    return punctuated > _PUNCTUATED_SHARE * len(reader.sampled_words)


def _spans(starts: NDArray[np.int64], lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the indices of the spans, end to end."""
    return np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
