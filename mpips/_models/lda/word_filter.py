"""Decides which words to leave out: stop words, rare words, and those that are everywhere."""

from __future__ import annotations

import logging
import math
from collections import Counter
from itertools import chain, compress

import numpy as np
from numpy.typing import NDArray

import mpips
from mpips._models.lda.bags import Bags
from mpips.data import hash_strings, read, split_words
from mpips.errors import InputError
from mpips.keys import Keys
from mpips.training import Route, Settings, owners_of, printable

log = logging.getLogger("mpips")

_EXAMPLES = 30


class DocumentCounts:
    """In how many of all ``documents`` each word occurs. Every call is collective.

    Each worker sums up a share of the vocabulary, so that none needs all of it.
    """

    def __init__(self, ps: mpips.Worker, bags: Bags, documents: int) -> None:
        """``bags`` has each word's entries together."""
        self.ps, self.documents = ps, documents
        is_first = np.ones(len(bags.words), bool)
        is_first[1:] = bags.words[1:] != bags.words[:-1]
        words, self._word_of_entry = bags.words[is_first], np.cumsum(is_first) - 1
        pairs = np.sort(self._word_of_entry * documents + bags.documents)
        own = np.bincount(pairs[np.diff(pairs, prepend=-1) > 0] // max(documents, 1))

        self._route = Route(ps.comm, owners_of(words, ps.size))
        self.words, self._asked = np.unique(self._route.send(words), return_inverse=True)
        """This worker's share of the vocabulary."""
        self.counts = np.bincount(self._asked, self._route.send(own)).astype(np.int64)
        """The documents that each of ``words`` occurs in."""

    def histogram(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return numbers of words, and in how many documents each of those occurs."""
        shares = self.ps.comm.allgather(np.unique(self.counts, return_counts=True))
        sizes, words = map(np.concatenate, zip(*shares, strict=True))
        return words, sizes

    def of_entries(self, flags: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Given a flag for each of ``words``, return that of each entry's word."""
        return self._route.reply(flags[self._asked])[self._word_of_entry]


def choose(
    found: DocumentCounts, limits: Settings, listed: Keys | None, stops: Keys, sample: list[str]
) -> tuple[NDArray[np.bool_], int]:
    """Return which of ``found.words`` to keep, and how many all workers keep. Collective."""
    ps, documents = found.ps, found.documents
    fewest, share = limits.min_documents or 1, limits.max_share or 1
    most = math.floor(share * documents * (1 + 1e-12))
    kept = np.ones(len(found.words), bool) if listed is None else np.isin(found.words, listed)
    stopped = kept & np.isin(found.words, stops)
    common = kept & ~stopped & (found.counts > most)
    rare = kept & ~stopped & ~common & (found.counts < fewest)
    kept &= ~(stopped | common | rare)
    sizes = ps.allreduce(np.count_nonzero([kept, common, rare, stopped], axis=1)).tolist()
    if not any(sizes[1:]):
        return kept, sizes[0]
    examples = _examples(ps, found.words[common], sample)[:_EXAMPLES]
    shown = f": {' '.join(examples)}{' ...' * (len(examples) < sizes[1])}" if examples else ""
    rules = [
        f"that are in over {most:,} of the {documents:,} documents (--max-share {share:.3g})"
        + shown,
        f"that are in fewer than {fewest} documents (--min-documents)",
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
    """Return those of ``keys``, of any worker, that the first ``sample`` has. Collective."""
    root = int(ps.allreduce(ps.rank if sample else ps.size, "min")) % ps.size
    words = ps.comm.bcast([word for word, _ in Counter(sample).most_common()], root)
    among = ps.allreduce(np.isin(hash_strings(words), keys).astype(np.int64)) if words else []
    return list(map(printable, compress(words, among)))


def read_list(path: str) -> list[str]:
    """Return the lines of a list of words, to which the options for reading DATA do not apply."""
    batches = read(path, format="lines", skip_bad_lines=True)
    lines = list(chain.from_iterable(batches))
    if batches.skipped_lines:
        raise InputError(f"the list of words {path} is not UTF-8; save it so")
    return lines


def read_stop_words(path: str) -> Keys:
    """Return the keys of a file's words, both as written and as prose would have them."""
    lines = [line for line in read_list(path) if not line.lstrip().startswith("#")]
    as_written = " ".join(lines).replace(",", " ").split()
    return np.union1d(hash_strings(as_written), hash_strings(split_words(lines)[1]))
