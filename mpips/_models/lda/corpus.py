"""One worker's share of the documents, without the words that are left out."""

import math
import os
from collections import Counter
from itertools import chain, compress
from typing import Any

import numpy as np

from mpips._models.lda.bags import FIRST_WORD_ID, RAW_FORMATS, own_documents
from mpips._models.lda.defaults import word_limits
from mpips.data import hash_strings, read, split_words
from mpips.errors import InputError
from mpips.keys import Keys
from mpips.training import Run, Settings, Source, printable, totals_by_key

_BYTES_PER_TOKEN, _BYTES_PER_DOCUMENT = 16, 48
_SAMPLED_WORDS, _EXAMPLES = 5000, 30
# Odd, so it permutes the keys. It spreads the frequent words, which often have the lowest ids.
_SCATTER = np.uint64(0x9E3779B97F4A7C15)


class Corpus:
    """The documents d with ``d % workers == rank``, renumbered from 0. Every call is collective.

    ``bags`` is sorted by word, in an order that is the same on every worker.
    """

    def __init__(self, run: Run, source: Source, settings: Settings) -> None:
        self._run, self._settings, ps = run, settings, run.ps
        self.format, self._has_ids = source.format.name, source.format.name in FIRST_WORD_ID
        self.vocabulary = _read_vocabulary(settings.vocab) if settings.vocab else []
        self._sample: list[str] = []
        bags, self.all_documents, self.empty_texts = own_documents(ps, source, self._name_words)
        word_ids = int(ps.allreduce(int(bags.words.max(initial=0)) % 2**63, "max")) + 1
        self.vocabulary_size = source.format.words if self.format == "uci" else word_ids
        bags = bags.take(bags.counts > 0)
        self.documents = len(range(ps.rank, self.all_documents, ps.size))
        self._require_memory(tokens_read := int(bags.counts.sum()))
        bags.documents[:] //= ps.size
        self.bags = bags.take(np.argsort(bags.words * _SCATTER, kind="stable"))
        if self._has_ids and self.vocabulary:
            self._name_ids(self.vocabulary)
        if not self._has_ids or settings.stop_words or settings.min_documents or settings.max_share:
            self._filter()
        bags = self.bags
        self.tokens = int(bags.counts.sum())
        self.lengths = np.bincount(bags.documents, bags.counts, self.documents).astype(np.int64)
        own_sum = int((bags.words * bags.counts.view(np.uint64)).sum()) % 2**32
        sums = ps.allreduce(np.array([self.tokens, tokens_read, own_sum])).tolist()
        self.all_tokens, self.kept_share = sums[0], sums[0] / max(sums[1], 1)
        self.checksum = sums[2] % 2**32
        """Tells whether a resumed run has the same words, whatever its number of workers."""

    def _require_memory(self, tokens: int) -> None:
        needed = tokens * _BYTES_PER_TOKEN + self.documents * _BYTES_PER_DOCUMENT
        if needed > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
            raise InputError(
                f"a worker's {self.documents:,} documents with {tokens:,} tokens need "
                f"{needed / 2**30:,.0f} GiB, more than its node has; check the counts in the "
                "input, or use more nodes"
            )

    def _name_words(self, words: Any, keys: Keys) -> None:
        self._run.ps.name_keys(words, keys=keys)
        if not self._sample:
            words = words if isinstance(words, list) else words.to_pylist()
            self._sample = words[:: len(words) // _SAMPLED_WORDS + 1]

    def _name_ids(self, words: list[str]) -> None:
        ids, first = self.vocabulary_size, FIRST_WORD_ID[self.format]
        if len(words) > ids and "" in words[:ids]:
            words[:] = filter(None, words)
        sizes = f"{self._settings.vocab} has {len(words)} words, and the documents use {ids} ids"
        if len(words) < ids:
            raise InputError(f"{sizes}; give the vocabulary that was made with them")
        if len(words) > ids:
            text = "%s; its first line, %r, is taken as word %d"
            self._run.log.warning(text, sizes, words[0][:40], first)
        if self._run.ps.rank == 0:
            self._run.ps.name_keys(words, keys=first + np.arange(len(words)))

    def _filter(self) -> None:
        """Drop words from ``bags``, and count those that are left."""
        ps, documents, settings = self._run.ps, self.all_documents, self._settings
        words, starts = self.bags.runs()
        word_of_entry = np.arange(len(words)).repeat(np.diff(starts))
        pairs = np.sort(word_of_entry * documents + self.bags.documents)
        own = np.bincount(pairs[np.diff(pairs, prepend=-1) > 0] // max(documents, 1))
        counts = totals_by_key(ps.comm, words, own)  # of the documents that each word is in
        kept, listed = np.ones(len(words), bool), None
        if self.vocabulary and not self._has_ids:  # the user's own choice, which no default narrows
            lines = list(filter(None, self.vocabulary))
            listed = hash_strings(split_words(lines)[1] if self.format in RAW_FORMATS else lines)
            kept = np.isin(words, listed)
        elif self.format in RAW_FORMATS:
            sizes, places = np.unique(counts, return_inverse=True)
            shares = ps.comm.allgather(np.array([sizes, np.bincount(places, own)], np.int64))
            self._run.choose(**word_limits(documents, *np.hstack(shares)))
        fewest, share = settings.min_documents or 1, settings.max_share or 1
        most = math.floor(share * documents * (1 + 1e-12))
        stopped = kept & np.isin(words, self._stop_words())
        common = kept & ~stopped & (counts > most)
        rare = kept & ~stopped & ~common & (counts < fewest)
        kept &= ~(stopped | common | rare)
        # Each worker counts a word by its own share of the word's documents.
        totals = ps.allreduce(np.array([kept, common, rare, stopped]) @ (own / counts))
        left, *dropped = totals.round().astype(int).tolist()
        rules = [
            f"that are in over {most:,} of the {documents:,} documents (--max-share {share:.3g})"
            + self._examples(words[common], dropped[0]),
            f"that are in fewer than {fewest} documents (--min-documents)",
            "stop words",
        ]
        reasons = "; ".join(f"{n:,} {rule}" for n, rule in zip(dropped, rules, strict=True) if n)
        if reasons and not left:
            raise InputError(
                f"no words are left after dropping {reasons}. To keep more, give --max-share 1, "
                "--min-documents 1 or fewer stop words"
            )
        if reasons:
            self._run.log.info("kept %s words, and dropped %s", f"{left:,}", reasons)
        self.bags = self.bags.take(kept[word_of_entry])
        if not self._has_ids:
            self.vocabulary_size = left if listed is None else len(np.unique(listed))

    def _examples(self, own: Keys, count: int) -> str:
        """Return some of ``count`` words, of which this worker has its ``own``, for the log."""
        ps, sample = self._run.ps, [word for word, _ in Counter(self._sample).most_common()]
        if not (count and (words := ps.comm.allreduce(sample, lambda one, other: one or other))):
            return ""
        among = ps.allreduce(np.isin(hash_strings(words), own).astype(np.int64))
        shown = list(map(printable, compress(words, among)))[:_EXAMPLES]
        return f": {' '.join(shown)}{' ...' * (len(shown) < count)}" if shown else ""

    def _stop_words(self) -> Keys:
        path = self._settings.stop_words
        hashes = read_stop_words(path) if path else np.empty(0, np.uint64)
        if not (path and self._has_ids):
            return hashes
        if not self.vocabulary:
            raise InputError(f"--stop-words needs --vocab, since {self.format} input has only ids")
        lines = np.flatnonzero(np.isin(hash_strings(self.vocabulary), hashes))
        return (lines + FIRST_WORD_ID[self.format]).astype(np.uint64)


def read_stop_words(path: str) -> Keys:
    """Return the keys of a file's words, both as written and as prose would have them."""
    lines = [line for line in _read_list(path) if not line.lstrip().startswith("#")]
    as_written = " ".join(lines).replace(",", " ").split()
    return np.union1d(hash_strings(as_written), hash_strings(split_words(lines)[1]))


def _read_vocabulary(path: str) -> list[str]:
    """Return the words of a file that has one a line. Blank lines at either end are not words."""
    if not (text := "\n".join(map(str.strip, _read_list(path))).strip()):
        raise InputError(f"the vocabulary {path} is empty; give a file with one word a line")
    return text.split("\n")


def _read_list(path: str) -> list[str]:
    """Return the lines of a list of words, to which the options for reading DATA do not apply."""
    batches = read(path, format="lines", skip_bad_lines=True)
    lines = list(chain.from_iterable(batches))
    if batches.skipped_lines:
        raise InputError(f"the list of words {path} is not UTF-8; save it so")
    return lines
