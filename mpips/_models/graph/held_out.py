"""Filtered ranking: how highly a model places the ends of held-out edges among all entities."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.store.row_index import RowIndex
from mpips._kernels.transport.slicing import mix
from mpips._models.graph.edges import NO_EDGES, Edges, read_edges
from mpips.errors import InputError
from mpips.keys import Keys
from mpips.training._ranking import Candidates, KeyLists

if TYPE_CHECKING:
    import mpips
    from mpips._models.graph.embeddings import Embeddings
    from mpips.training._application import Metrics
    from mpips.training._source import Source

MOST_TESTED, MOST_VALIDATED, FEWEST_SAMPLED = 100_000, 5_000, 1_000
MOST_PAIRS = 10**10
"""Of a ranked edge and an entity, unless that leaves fewer than ``FEWEST_SAMPLED`` edges."""

_QUERY_BYTES = _EXCLUDED_BYTES = 64 << 20  # at once


class HeldOut:
    """The edges of ``source``, or a sample of them, and the other true answers to their queries.

    With ``ps`` all methods are collective, and ``true_edges`` is this worker's share.
    """

    def __init__(
        self,
        source: Source,
        width: int,
        most: int,
        true_edges: Iterable[Edges],
        ps: mpips.Worker | None = None,
    ) -> None:
        self._ps, self._part = ps, (ps.rank, ps.size) if ps else None
        own, self.rows = NO_EDGES, 0
        for edges in read_edges(source, width, self._part):
            own, self.rows = _sample(np.concatenate([own, edges]), most), self.rows + len(edges)
        self.rows = int(self._sum(self.rows))
        if not self.rows:
            raise InputError(f"there are no edges to score in {source}")
        self.edges = _sample(self._joined(own), most)
        if self.rows > most:
            true_edges = chain(true_edges, read_edges(source, width, self._part))
        self._true_answers = self._find_answers(chain([own], true_edges))

    def metrics(self, embeddings: Embeddings) -> Metrics:
        """Return the MRR and the hits. An edge with an unknown id counts as two misses."""
        known = embeddings.known(self.edges).all(axis=1)
        edges = self.edges[known]
        ranks = self._ranks(embeddings, edges)
        queries = 2 * len(self.edges)
        metrics: dict[str, Any] = {
            "mrr": float((1 / ranks).sum() / queries),
            "hits_at_1": np.count_nonzero(ranks <= 1) / queries,
            "hits_at_10": np.count_nonzero(ranks <= 10) / queries,
        }
        if not known.all():
            metrics["unknown_edges"] = len(self.edges) - len(edges)
        if len(self.edges) < self.rows:
            metrics |= {"sampled": True, "ranked_edges": len(self.edges)}
        return metrics

    def _ranks(self, embeddings: Embeddings, edges: Edges) -> NDArray[np.float64]:
        """Each worker counts the entities of its share of the table that come first."""
        candidates = Candidates(embeddings.entities, embeddings.candidates, self._part)
        asked, answers = _queries_and_answers(edges)
        true_queries, true_answers = self._true_answers.T
        starts = true_queries.searchsorted(asked)
        counts = true_queries.searchsorted(asked, "right") - starts
        ahead = np.zeros(len(asked))
        for some in _groups(counts, _QUERY_BYTES // (4 * embeddings.entities.dim)):
            sides = some[some < len(edges)], some[some >= len(edges)] - len(edges)
            queries = [
                embeddings.queries(side, edges[rows, 2 * side], edges[rows, 1])
                for side, rows in enumerate(sides)
            ]
            offsets = np.append(0, np.cumsum(counts[some]))
            places = np.repeat(starts[some] - offsets[:-1], counts[some]) + np.arange(offsets[-1])
            rows = embeddings.candidates(embeddings.entities.pull(answers[some]))
            excluded = KeyLists(offsets, true_answers[places])
            ahead[some] = candidates.ranks(np.concatenate(queries), rows, excluded) - 1
        return 1 + self._sum(ahead)

    def _find_answers(self, true_edges: Iterable[Edges]) -> NDArray[np.uint64]:
        """Return the pairs of a query and a true answer, in the order of the queries."""
        wanted = _queries_and_answers(self.edges)[0]
        index = RowIndex(len(wanted), 1)
        index.add(wanted, np.zeros((len(wanted), 1), np.uint8))
        pairs = [np.empty((0, 2), np.uint64)]
        for edges in true_edges:
            asked, answers = _queries_and_answers(edges)
            found = index.contains(asked)
            pairs.append(np.column_stack([asked[found], answers[found]]))
        joined = self._joined(np.concatenate(pairs))
        return np.asfortranarray(joined[np.argsort(joined[:, 0])])

    def _joined(self, own: NDArray[np.uint64]) -> NDArray[np.uint64]:
        return np.concatenate(self._ps.comm.allgather(own)) if self._ps else own

    def _sum(self, own: Any) -> Any:
        return self._ps.allreduce(own) if self._ps else own


def edges_to_rank(most: int, entities: int) -> int:
    return min(most, max(MOST_PAIRS // max(entities, 1), FEWEST_SAMPLED))


def _queries_and_answers(edges: Edges) -> tuple[Keys, Keys]:
    """Return a key for each query, those for tails and then those for heads, and its answer."""
    heads, relations, tails = edges.T
    forward = mix(np.ascontiguousarray(relations))
    return np.concatenate([heads + forward, tails + mix(~forward)]), np.concatenate([tails, heads])


def _sample(edges: Edges, most: int) -> Edges:
    """Return the edges with the lowest hashes, which do not depend on who read which."""
    if len(edges) <= most:
        return edges
    hashes = mix(mix(edges[:, 0] + mix(edges[:, 1].copy())) + edges[:, 2])
    return edges[np.argpartition(hashes, most)[:most]]


def _groups(counts: NDArray[np.intp], most: int) -> Iterator[NDArray[np.intp]]:
    """Yield runs of up to ``most`` queries, whose ``counts`` of true answers fit in memory."""
    sizes, start = 8 * np.cumsum(counts), 0
    while start < len(counts):
        stop = min(int(sizes.searchsorted(sizes[start] + _EXCLUDED_BYTES)), start + most)
        yield np.arange(start, stop)
        start = stop
