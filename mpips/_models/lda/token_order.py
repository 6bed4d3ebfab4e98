"""The order in which a worker samples its tokens."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from mpips._models.lda.bags import Bags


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
