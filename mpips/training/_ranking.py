"""Ranks all rows of a table by their dot product with each query: exactly, and in blocks.

Rows are taken longest first. A row cannot score more than its length times the query's, so a query
drops out as soon as no later row could matter to it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.models.ranking import Queries, Tile, exact_scores
from mpips.keys import Keys

Floats = NDArray[np.float32]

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

    @staticmethod
    def empty(count: int) -> KeyLists:
        return KeyLists(np.zeros(count + 1, np.int64), np.empty(0, np.uint64))

    def between(self, start: int, stop: int) -> KeyLists:
        """Return the lists from ``start`` up to ``stop``."""
        offsets = self.offsets[start : stop + 1]
        return KeyLists(offsets - offsets[0], self.keys[offsets[0] : offsets[-1]])


class Best(NamedTuple):
    """A row for each query, best first. Places that no candidate fills score minus infinity."""

    keys: Keys
    scores: Floats

    def joined(self, other: Best) -> Best:
        """Return the best of two sets of candidates for the same queries."""
        both = Best(np.hstack([self.keys, other.keys]), np.hstack([self.scores, other.scores]))
        return both.cut(self.keys.shape[1])

    def cut(self, top: int) -> Best:
        """Return the ``top`` of each row in order, where the lower key wins a tie."""
        order = np.lexsort((self.keys, -self.scores))[:, :top]
        return Best(
            np.take_along_axis(self.keys, order, 1), np.take_along_axis(self.scores, order, 1)
        )


class _Chunk(NamedTuple):
    keys: Keys
    rows: Floats
    lengths: NDArray[np.float64]


class Candidates:
    """The rows of a live or saved ``table``, or of its share ``part``, after ``prepare``."""

    def __init__(
        self,
        table: Any,
        prepare: Callable[[Any], Any] | None = None,
        part: tuple[int, int] | None = None,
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

    def ranks(self, queries: Floats, answers: Floats, excluded: KeyLists) -> NDArray[np.float64]:
        """Return the rank of each query's answer, from 1, with ties at their mean rank.

        ``answers`` are prepared rows. Each query must exclude the key of its own answer.
        """
        targets = exact_scores(_floats(queries), _floats(answers))
        ranks = np.ones(len(queries))
        for block, some, tile in self._tiles(queries, excluded, targets):
            some.count_ahead(tile, targets[block], ranks[block])
        return ranks

    def _tiles(
        self, queries: Floats, excluded: KeyLists | None, floors: Floats
    ) -> Iterator[tuple[slice, Queries, Tile]]:
        """Yield the tiles that may have scores from ``floors`` up. Those may rise meanwhile."""
        queries, excluded = _floats(queries), excluded or KeyLists.empty(len(queries))
        lengths = _lengths(queries)
        error = (queries.shape[1] + 4) * _EPSILON  # of a dot product, as a share of its bound
        scratch = np.empty(_TILE_QUERIES * _TILE_ROWS, np.float32)
        for chunk in self._chunks() if len(queries) else ():
            for first in range(0, len(queries), _TILE_QUERIES):
                block = slice(first, min(first + _TILE_QUERIES, len(queries)))
                some = Queries(queries[block], *excluded.between(block.start, block.stop))
                own, own_lengths, own_floors = queries[block], lengths[block], floors[block]
                width = len(scratch) // len(own)
                for start in range(0, len(chunk.keys), width):
                    bounds = own_lengths * chunk.lengths[start]
                    active = np.flatnonzero(bounds * (1 + error) >= own_floors)
                    if not len(active):
                        break
                    keys, rows = chunk.keys[start:][:width], chunk.rows[start:][:width]
                    rough = scratch[: len(active) * len(rows)].reshape(len(active), len(rows))
                    np.matmul(own[active], rows.T, out=rough)
                    slack = (bounds[active] * error).astype(np.float32)
                    yield block, some, Tile(keys, rows, active, rough, slack)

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
            batches.append((keys, _floats(self._prepare(rows) if self._prepare else rows)))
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
    return _Chunk(keys[order], rows[order], lengths[order])


def _lengths(rows: Floats) -> NDArray[np.float64]:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))


def _floats(rows: Any) -> Floats:
    return np.ascontiguousarray(rows, np.float32)
