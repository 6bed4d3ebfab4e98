"""Decides which words to leave out: stop words, rare words, and those that are everywhere."""

from __future__ import annotations

import logging
import math
from collections import Counter
from itertools import chain, compress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpips.data import hash_strings, read
from mpips.data._documents import Bags, DocumentReader
from mpips.data._words import split_words
from mpips.errors import InputError
from mpips.training._leaders import printable

if TYPE_CHECKING:
    import mpips
    from mpips._models.lda.training import Settings
    from mpips.keys import Keys

log = logging.getLogger("mpips")

_EXAMPLES = 30
_LARGEST_SHARE = 0.5
_TIMES_TYPICAL = 2
_FEW_DOCUMENTS = 10  # a word in no more than these is not called common, unless they are half
_SMALL_CORPUS = 100  # documents; in fewer, a word that occurs once is kept


class DocumentCounts:
    """In how many documents each word occurs, over all workers. Collective.

    Each worker sums up a share of the vocabulary, so that none needs all of it.
    """

    def __init__(self, ps: mpips.Worker, bags: Bags, documents: int) -> None:
        """``bags`` has each word's entries together, and numbers ``documents`` from 0."""
        self.ps = ps
        is_first = np.ones(len(bags.words), bool)
        is_first[1:] = bags.words[1:] != bags.words[:-1]
        words, self._word_of_entry = bags.words[is_first], np.cumsum(is_first) - 1
        pairs = np.sort(self._word_of_entry * documents + bags.documents)
        own = np.bincount(pairs[np.diff(pairs, prepend=-1) > 0] // max(documents, 1))

        owners = words % np.uint64(ps.size)
        self._order = np.argsort(owners, kind="stable")
        cuts = owners[self._order].searchsorted(np.arange(1, ps.size, dtype=np.uint64))
        shares = np.split(self._order, cuts)
        received = ps.comm.alltoall([(words[share], own[share]) for share in shares])
        asked, counts = map(np.concatenate, zip(*received, strict=True))
        self._cuts = np.cumsum([len(keys) for keys, _ in received])[:-1]
        self.words, self._asked = np.unique(asked, return_inverse=True)
        """This worker's share of the vocabulary."""
        self.counts = np.bincount(self._asked, counts, len(self.words)).astype(np.int64)
        """The documents that each of ``words`` occurs in."""

    def of_entries(self, flags: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Given a flag for each of ``words``, return that of each entry's word. Collective."""
        answers = self.ps.comm.alltoall(np.split(flags[self._asked], self._cuts))
        own = np.empty(len(self._order), bool)
        own[self._order] = np.concatenate(answers)
        return own[self._word_of_entry]


class Limits(NamedTuple):
    """The fewest and the most documents that a word may be in."""

    fewest: int
    most: int


def limits_for(found: DocumentCounts, documents: int, asked: Settings, defaults: bool) -> Limits:
    """Return the limits that were ``asked`` for, or else the ``defaults`` or none. Collective."""
    # One document says nothing of a word's topic.
    fewest = asked.min_documents or (2 if defaults and documents >= _SMALL_CORPUS else 1)
    if asked.max_share is not None:
        return Limits(fewest, math.floor(asked.max_share * documents + 1e-9))
    if defaults:
        return Limits(fewest, _default_most(found.ps, found.counts[found.counts > 1], documents))
    return Limits(fewest, documents)


def choose(
    found: DocumentCounts,
    limits: Limits,
    listed: Keys | None,
    stop_words: Keys,
    reader: DocumentReader,
) -> tuple[NDArray[np.bool_], int]:
    """Return which of ``found.words`` to keep, and how many all workers keep. Collective."""
    ps, documents = found.ps, reader.documents
    kept = np.ones(len(found.words), bool) if listed is None else np.isin(found.words, listed)
    stopped = kept & np.isin(found.words, stop_words)
    common = kept & ~stopped & (found.counts > limits.most)
    rare = kept & ~stopped & ~common & (found.counts < limits.fewest)
    kept &= ~(stopped | common | rare)
    sizes = ps.allreduce(np.count_nonzero([kept, common, rare, stopped], axis=1)).tolist()
    if not any(sizes[1:]):
        return kept, sizes[0]
    examples = _examples(ps, found.words[common], reader.sampled_words)[:_EXAMPLES]
    shown = f": {' '.join(examples)}{' ...' * (len(examples) < sizes[1])}" if examples else ""
    rules = [
        f"that are in over {limits.most:,} of the {documents:,} documents (--max-share "
        f"{limits.most / documents:.3g}){shown}",
        f"that are in fewer than {limits.fewest} documents (--min-documents)",
        "stop words",
    ]
    counted = zip(sizes[1:], rules, strict=True)
    dropped = "; ".join(f"{size:,} {rule}" for size, rule in counted if size)
    if not sizes[0]:
        raise InputError(
            f"no words are left after dropping {dropped}. To keep more, give --max-share 1, "
            "--min-documents 1 or fewer stop words"
        )
    if ps.rank == 0:
        log.info("kept %s words, and dropped %s", f"{sizes[0]:,}", dropped)
    return kept, sizes[0]


def _examples(ps: mpips.Worker, keys: Keys, sample: list[str]) -> list[str]:
    """Return the words of ``sample`` that are among any worker's ``keys``. Collective."""
    words = [word for word, _ in Counter(sample).most_common()]
    among = ps.allreduce(np.isin(hash_strings(words), keys).astype(np.int64)) if words else []
    return list(map(printable, compress(words, among)))


def _default_most(ps: mpips.Worker, counts: NDArray[np.int64], documents: int) -> int:
    """Return the most documents that a word may be in without --max-share. Collective.

    No fixed share suits all texts: "the" is in every article, but in a fifth of short messages.
    So the limit is a multiple of the count of the typical word, the median over all occurrences.
    """
    half = max(1, int(_LARGEST_SHARE * documents))
    histograms = ps.comm.allgather(np.unique(counts[counts <= half], return_counts=True))
    sizes, words = map(np.concatenate, zip(*histograms, strict=True))
    if not len(sizes):
        return half
    order = np.argsort(sizes)
    occurrences = np.cumsum((sizes * words)[order])
    typical = int(sizes[order][occurrences.searchsorted(occurrences[-1] / 2)])
    return min(half, max(_TIMES_TYPICAL * typical, _FEW_DOCUMENTS))


def read_stop_words(path: str) -> Keys:
    """Return the keys of a file's words, both as written and as prose would have them."""
    every_line = chain.from_iterable(read(path, format="lines"))
    lines = [line for line in every_line if not line.lstrip().startswith("#")]
    as_written = " ".join(lines).replace(",", " ").split()
    return np.union1d(hash_strings(as_written), hash_strings(split_words(lines)[1]))


def describe_stop_words(path: str) -> str:
    """Return a short text that differs between files only if their words do."""
    return f"a list with checksum {int(read_stop_words(path).sum()) >> 32:08x}"
