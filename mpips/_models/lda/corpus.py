"""One worker's share of the documents."""

import logging
import os
from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._models.lda import word_filter
from mpips._models.lda.bags import ENTRIES_A_ROUND, FIRST_WORD_ID, RAW_FORMATS, own_documents
from mpips._models.lda.defaults import word_limits
from mpips.data import hash_strings, split_words
from mpips.errors import InputError
from mpips.keys import Keys
from mpips.training import Run, Settings, Source, send_to_owners

log = logging.getLogger("mpips")

_BYTES_PER_TOKEN, _BYTES_PER_DOCUMENT = 16, 48
_SAMPLED_WORDS = 5000
# Odd, so it permutes the keys. It spreads the frequent words, which often have the lowest ids.
_SCATTER = np.uint64(0x9E3779B97F4A7C15)


class Corpus:
    """The documents d with ``d % workers == rank``, renumbered from 0.

    ``bags`` is sorted by word, in an order that is the same on every worker.
    """

    def __init__(self, run: Run, source: Source, settings: Settings) -> None:
        """Read the documents, and name their words. Collective."""
        self._run, self._settings, ps = run, settings, run.ps
        self.format = source.format.name
        self.vocabulary = _read_vocabulary(settings.vocab) if settings.vocab else None
        self._sample: list[str] = []
        bags, self.all_documents, self.empty_texts = own_documents(ps, source, self._name_words)
        word_ids = int(ps.allreduce(int(bags.words.max(initial=0)) % 2**63, "max")) + 1
        self.vocabulary_size = source.format.words if self.format == "uci" else word_ids
        bags = bags.take(bags.counts > 0)
        self.documents = len(range(ps.rank, self.all_documents, ps.size))
        self._require_memory(tokens_read := int(bags.counts.sum()))
        bags.documents[:] //= ps.size
        self.bags = bags.take(np.argsort(bags.words * _SCATTER, kind="stable"))
        if self.format in FIRST_WORD_ID and self.vocabulary is not None:
            self._name_ids(self.vocabulary)
        limits = settings.stop_words, settings.min_documents, settings.max_share
        if self.format not in FIRST_WORD_ID or any(limits):
            self._filter()
        bags = self.bags
        self.tokens = int(bags.counts.sum())
        self.lengths = np.bincount(bags.documents, bags.counts, self.documents).astype(np.int64)
        own_sum = int((bags.words * bags.counts.view(np.uint64)).sum()) % 2**32
        sums = ps.allreduce(np.array([self.tokens, tokens_read, own_sum])).tolist()
        self.all_tokens, self.kept_share = sums[0], sums[0] / max(sums[1], 1)
        self.checksum = sums[2] % 2**32
        """Tells whether a resumed run has the same words, whatever its number of workers."""

    def _name_words(self, words: Any, keys: Keys) -> None:
        self._run.ps.name_keys(words, keys=keys)
        if not self._sample:
            words = words if isinstance(words, list) else words.to_pylist()
            self._sample = words[:: len(words) // _SAMPLED_WORDS + 1]

    def _filter(self) -> None:
        """Drop words from ``bags``, and count those that are left. Collective."""
        found = word_filter.DocumentCounts(self._run.ps, self.bags, self.all_documents)
        listed = self._listed_words()
        # A list of words is the user's own choice, which no default narrows.
        if self.format in RAW_FORMATS and listed is None:
            self._run.choose(**word_limits(self.all_documents, *found.histogram()))
        stop_words = self._stop_words()
        kept, size = word_filter.choose(found, self._settings, listed, stop_words, self._sample)
        self.bags = self.bags.take(found.of_entries(kept))
        if self.format not in FIRST_WORD_ID:
            self.vocabulary_size = size if listed is None else len(np.unique(listed))

    def _listed_words(self) -> Keys | None:
        """Return the words to which --vocab limits a text."""
        if self.vocabulary is None or self.format in FIRST_WORD_ID:
            return None
        words = list(filter(None, self.vocabulary))
        return hash_strings(split_words(words)[1] if self.format in RAW_FORMATS else words)

    def _stop_words(self) -> Keys:
        if not self._settings.stop_words:
            return np.empty(0, np.uint64)
        hashes = word_filter.read_stop_words(self._settings.stop_words)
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
                f"{needed / 2**30:,.0f} GiB, more than its node has; check the counts in the "
                "input, or use more nodes"
            )

    def _name_ids(self, words: list[str]) -> None:
        ids, first = self.vocabulary_size, FIRST_WORD_ID[self.format]
        if len(words) > ids and "" in words[:ids]:
            words[:] = filter(None, words)
        sizes = f"{self._settings.vocab} has {len(words)} words, and the documents use {ids} ids"
        if len(words) < ids:
            raise InputError(f"{sizes}; give the vocabulary that was made with them")
        if self._run.ps.rank:
            return
        if len(words) > ids:
            log.warning("%s; its first line, %r, is taken as word %d", sizes, words[0][:40], first)
        self._run.ps.name_keys(words, keys=first + np.arange(len(words)))

    def restore_topics(self, saved: Any) -> NDArray[np.uint16]:
        """Return the tokens' topics, from the workers that had them before. Collective."""
        ps, topics = self._run.ps, np.empty(self.tokens, np.uint16)
        # One more document, with no tokens, stands for all that this worker does not have.
        lengths, starts = np.append(self.lengths, 0), np.append(0, np.cumsum(self.lengths))
        rounds, missing = self._saved_tokens(len(saved.states)), self.tokens
        fits = saved.state.get("checksum", self.checksum) == self.checksum
        dtypes = np.int64, np.int64, np.uint16
        for numbers, places, old in send_to_owners(ps.comm, rounds, dtypes, lambda d: d % ps.size):
            documents = np.minimum(numbers // ps.size, self.documents)
            if fits := fits and bool((places < lengths[documents]).all()):
                topics[starts[documents] + places] = old
                missing -= len(old)
        if ps.allreduce(int(bool(missing) or not fits)):
            raise InputError(
                "the words are not those of the saved run; repeat its command, with the same "
                "--vocab and --format, or give a new --out"
            )
        return topics

    def _saved_tokens(self, old_workers: int) -> Iterator[tuple[Any, Any, Any]]:
        """Yield the document of each saved token, its place in that, and its topic."""
        ps = self._run.ps
        for old, state in zip(count(ps.rank, ps.size), self._run.own_states()):
            starts = np.cumsum(state["lengths"]) - state["lengths"]
            for first in range(0, len(state["topics"]), ENTRIES_A_ROUND):
                topics = state["topics"][first : first + ENTRIES_A_ROUND]
                tokens = first + np.arange(len(topics))
                documents = starts.searchsorted(tokens, "right") - 1
                yield documents * old_workers + old, tokens - starts[documents], topics


def _read_vocabulary(path: str) -> list[str]:
    """Return the words of a file that has one a line. Blank lines at either end are not words."""
    text = "\n".join(map(str.strip, word_filter.read_list(path)))
    if not text.strip():
        raise InputError(f"the vocabulary {path} is empty; give a file with one word a line")
    return text.strip().split("\n")
