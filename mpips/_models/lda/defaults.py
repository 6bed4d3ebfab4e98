"""The settings of a topic model that follow from its corpus and from the job's size."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SMALL_CORPUS = 100  # documents; in fewer, a word that occurs once is kept
_FEW_DOCUMENTS = 10  # a word in no more than these is not called common, unless they are half
_SLICE_BYTES = 1 << 20  # of counts pulled at one clock, so that they stay in the processor's cache
_FEWEST_CLOCKS, _MOST_CLOCKS, _FEWEST_TOKENS_A_CLOCK = 4, 256, 500


def word_limits(documents: int, sizes: NDArray[np.int64], sums: NDArray[np.int64]) -> Any:
    """Return the options for raw text, given the sum of the words' ``sizes`` at each size.

    A word's size is its number of documents. No fixed limit suits all texts: "the" is in every
    article, but in a fifth of short messages. So it is twice the median over all occurrences.
    """
    most = max(1, documents // 2)
    order = np.argsort(sizes)
    order = order[(sizes[order] > 1) & (sizes[order] <= most)]
    if len(order):
        occurrences = np.cumsum(sums[order])
        typical = int(sizes[order][occurrences.searchsorted(occurrences[-1] / 2)])
        most = min(most, max(2 * typical, _FEW_DOCUMENTS))
    # One document says nothing of a word's topic.
    fewest = 2 if documents >= _SMALL_CORPUS else 1
    return {"min_documents": fewest, "max_share": most / max(documents, 1)}


def clocks(tokens: int, row_bytes: int, workers: int, delay: int) -> int:
    """Return enough clocks a sweep for a slice's counts to arrive before its next visitor.

    A worker pulls ``row_bytes`` in a sweep, and a read may trail by ``delay`` clocks.
    """
    apart = min(2 * workers * (delay + 1), tokens // workers // _FEWEST_TOKENS_A_CLOCK)
    apart = min(apart, _MOST_CLOCKS) if workers > 1 else 1
    return max(apart, math.ceil(row_bytes / _SLICE_BYTES), _FEWEST_CLOCKS)
