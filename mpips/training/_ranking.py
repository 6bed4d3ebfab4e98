"""Ranks all rows of a table by their dot product with each query: exactly, and in blocks.

Rows are taken longest first. A row cannot score more than its length times the query's, so a query
drops out as soon as no later row could matter to it.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.models.ranking import Queries, Tile
from mpips.keys import Keys

Floats = NDArray[np.float32]
_Chunk = tuple[Keys, Floats, NDArray[np.float64]]  # rows, longest first, and their lengths

CHUNK_BYTES = 256 << 20
"""Of the table, in memory at once. A smaller table is read only once."""
# The scores of a tile stay in a core's own cache.
_TILE_QUERIES, _TILE_ROWS = 256, 768
_EPSILON = float(np.finfo(np.float32).eps)
_NO_KEY = np.uint64(2**64 - 1)


class KeyLists(NamedTuple):
    """List ``i`` is ``keys[offsets[i] : offsets[i + 1]]``; the offsets start at 0."""

    offsets: NDArray[np.int64]
    keys: Keys


class Best(NamedTuple):
    """A row for each query, best first. Places that no candidate fills score minus infinity."""

    keys: Keys
    scores: Floats

    def joined(self, other: Self) -> "Best":
        """Return the best of two sets of candidates for the same queries."""
        both = Best(np.hstack([self.keys, other.keys]), np.hstack([self.scores, other.scores]))
        return both.cut(self.keys.shape[1])

    def cut(self, top: int) -> "Best":
        """Return the ``top`` of each row in order, where the lower key wins a tie."""
        order = np.arange(len(self.keys))[:, None], np.lexsort((self.keys, -self.scores))[:, :top]
        return Best(self.keys[order], self.scores[order])


class Candidates:
    """The rows of a live or saved ``table``, or of its share ``part``, after ``prepare``."""

    def __init__(
        self, table: Any, prepare: Callable | None = None, part: tuple[int, int] | None = None
    ) -> None:
        self._table, self._prepare, self._part = table, prepare, part
        self._whole: _Chunk | None = None

    def top(self, queries: Floats, top: int, excluded: KeyLists | None = None) -> Best:
        """Return the ``top`` best candidates of each query, without those that it excludes."""
        shape = len(queries), top
        best = Best(np.full(shape, _NO_KEY), np.full(shape, -np.inf, np.float32))
        for block, some, tile in self._tiles(queries, excluded, best.scores[:, 0]):
            some.keep_best(tile, best.scores[block], best.keys[block])
        return best.cut(top)

    def count_ahead(self, queries: Floats, scores: Floats) -> NDArray[np.float64]:
        """Return how many candidates beat each query's exact score. A tie counts as a half."""
        counts = np.zeros(len(queries))
        for block, some, tile in self._tiles(queries, None, scores):
            some.count_ahead(tile, scores[block], counts[block])
        return counts

    def _tiles(
        self, queries: Floats, excluded: KeyLists | None, floors: Floats
    ) -> Iterator[tuple[slice, Queries, Tile]]:
        """Yield the tiles that may have scores from ``floors`` up. Those may rise meanwhile."""
        offsets, hidden = excluded or (np.zeros(len(queries) + 1, np.int64), np.empty(0, np.uint64))
        queries = np.ascontiguousarray(queries, np.float32)
        error = (queries.shape[1] + 4) * _EPSILON  # of a dot product, as a share of its bound
        scratch = np.empty(_TILE_QUERIES * _TILE_ROWS, np.float32)
        for keys, rows, lengths in self._chunks() if len(queries) else ():
            for first in range(0, len(queries), _TILE_QUERIES):
                block = slice(first, first + _TILE_QUERIES)
                own, ends = queries[block], offsets[first : block.stop + 1]
                some = Queries(own, ends - ends[0], hidden[ends[0] : ends[-1]])
                own_lengths, width = _lengths(own), len(scratch) // len(own)
                for start in range(0, len(keys), width):
                    bounds = own_lengths * lengths[start]
                    if not len(active := np.flatnonzero(bounds * (1 + error) >= floors[block])):
                        break
                    tile = rows[start : start + width]
                    rough = scratch[: len(active) * len(tile)].reshape(len(active), len(tile))
                    np.matmul(own[active], tile.T, out=rough)
                    slack = (bounds[active] * error).astype(np.float32)
                    yield block, some, Tile(keys[start : start + width], tile, active, rough, slack)

    def _chunks(self) -> Iterator[_Chunk]:
        if self._whole is not None:
            yield self._whole
            return
        batches: list[tuple[Keys, Floats]] = []
        size, is_whole = 0, True
        for keys, rows in self._table.scan(self._part):
            if size >= CHUNK_BYTES:
                yield _longest_first(batches)
                size, is_whole = 0, False
            batches.append((keys, np.asarray(self._prepare(rows) if self._prepare else rows, "f4")))
            size += keys.nbytes + batches[-1][1].nbytes
        if batches:
            last = _longest_first(batches)
            self._whole = last if is_whole else None
            yield last


def _longest_first(batches: list[tuple[Keys, Floats]]) -> _Chunk:
    """Empties ``batches``, to free their memory."""
    keys, rows = map(np.concatenate, zip(*batches, strict=True))
    batches.clear()
    lengths = _lengths(rows)
    order = np.argsort(-lengths)
    return keys[order], rows[order], lengths[order]


def _lengths(rows: Floats) -> NDArray[np.float64]:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))
