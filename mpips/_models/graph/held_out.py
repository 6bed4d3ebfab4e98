"""Filtered ranking: how highly a model places the ends of held-out edges among all entities."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

import mpips
from mpips._models.graph.edges import NO_EDGES, Triples, read_triples
from mpips._models.graph.embeddings import Embeddings, Floats
from mpips.errors import InputError
from mpips.keys import Keys
from mpips.training import (
    Candidates,
    KeyLists,
    Metrics,
    Numbering,
    Source,
    exact_scores,
    mix,
    send_to_owners,
)

MOST_TESTED, MOST_VALIDATED = 100_000, 5_000
_MOST_PAIRS, _FEWEST_SAMPLED = 10**10, 1_000  # pairs of a ranked edge and an entity
_BYTES_AT_ONCE = 16 << 20  # of queries, or of their true answers


class HeldOut:
    """The edges of ``source``, or a sample of them, and the true answers to their queries.

    With ``ps`` all methods are collective, and ``true_edges`` is this worker's share.
    """

    def __init__(
        self, source: Source, most: int, true_edges: Iterable[Triples], ps: mpips.Worker | None
    ) -> None:
        self._ps, self._part = ps, (ps.rank, ps.size) if ps else None
        own, rows = NO_EDGES, 0
        for edges in read_triples(source, self._part):
            own, rows = _sample(np.concatenate([own, edges]), most), rows + len(edges)
        self.rows = int(self._sum(rows))
        if not self.rows:
            raise InputError(f"there are no edges to score in {source}")
        self.edges = _sample(np.concatenate(ps.comm.allgather(own)) if ps else own, most)
        held_out = read_triples(source, self._part) if self.rows > most else [own]
        self._true_answers, self._true_queries = self._own_answers(chain(held_out, true_edges))

    def metrics(self, embeddings: Embeddings) -> Metrics:
        """Return the MRR and the hits. An edge with an unknown id counts as two misses."""
        edges = self.edges[embeddings.known(self.edges).all(axis=1)]
        candidates = Candidates(embeddings.entities, embeddings.candidates, self._part)
        ahead = [self._count_ahead(embeddings, candidates, edges, side) for side in range(2)]
        ranks, queries = 1 + self._sum(np.concatenate(ahead)), 2 * len(self.edges)
        metrics: Metrics = {
            "mrr": float((1 / ranks).sum() / queries),
            "hits_at_1": np.count_nonzero(ranks <= 1) / queries,
            "hits_at_10": np.count_nonzero(ranks <= 10) / queries,
        }
        if unknown := len(self.edges) - len(edges):
            metrics["unknown_edges"] = unknown
        if len(self.edges) < self.rows:
            metrics |= {"sampled": True, "ranked_edges": len(self.edges)}
        return metrics

    def _count_ahead(
        self, embeddings: Embeddings, candidates: Candidates, edges: Triples, side: int
    ) -> NDArray[np.float64]:
        """Return this worker's term in the count of false answers that beat each edge's own.

        That is all entities that come first, less the true answers among them. Equal queries
        share the scores of their true answers, so a hub's are computed once and not for each.
        """
        asked, ahead = _queries(edges, side), np.empty(len(edges))
        for some in _pieces(np.argsort(asked), embeddings):
            queries = embeddings.queries(side, edges[some])
            answers = embeddings.candidates(embeddings.entities.pull(edges[some, 2 - 2 * side]))
            ahead[some] = candidates.ranks(queries, answers, KeyLists.empty(len(some))) - 1
            true = self._true_scores(embeddings, asked[some], queries)
            firsts = asked[some].searchsorted(asked[some])
            own = firsts + 1j * exact_scores(queries, answers)
            behind = (true.searchsorted(own) + true.searchsorted(own, "right")) / 2
            ahead[some] -= true.real.searchsorted(firsts, "right") - behind
        return ahead

    def _true_scores(self, embeddings: Embeddings, asked: Keys, queries: Floats) -> NDArray[Any]:
        """Return ``place + 1j * score`` of each true answer, which sorts by both in turn.

        ``asked`` ascends, and the place is that of the first of equal queries in it.
        """
        places = asked.searchsorted(self._true_queries).clip(max=len(asked) - 1)
        found = [np.empty(0, complex)]
        for some in _pieces(np.flatnonzero(asked[places] == self._true_queries), embeddings):
            keys, numbers = np.unique(self._true_answers[some], return_inverse=True)
            rows = embeddings.candidates(embeddings.entities.pull(keys))
            scores = exact_scores(queries[places[some]], rows[numbers])
            found.append((places[some] + 1j * scores)[embeddings.entities.contains(keys)[numbers]])
        return np.sort(np.concatenate(found))

    def _own_answers(self, true_edges: Iterable[Triples]) -> NDArray[np.uint64]:
        """Return this worker's share of the true answers, in order, and a row of their queries."""
        wanted = Numbering()
        wanted.add(np.concatenate([_queries(self.edges, side) for side in range(2)]))

        def found() -> Iterator[tuple[Keys, Keys]]:
            for edges in true_edges:
                for side in range(2):
                    is_wanted = wanted.find(asked := _queries(edges, side)) >= 0
                    yield edges[is_wanted, 2 - 2 * side], asked[is_wanted]

        # The copies of a repeated edge meet at one worker, so that it counts once.
        received = send_to_owners(self._ps.comm if self._ps else None, found(), [np.uint64] * 2)
        pairs = np.hstack([np.empty((2, 0), np.uint64), *map(np.array, received)])
        pairs = pairs[:, np.lexsort(pairs[::-1])]
        return np.delete(pairs, np.flatnonzero(~np.diff(pairs).any(axis=0)), axis=1)

    def _sum(self, own: Any) -> Any:
        return self._ps.allreduce(own) if self._ps else own


def edges_to_rank(most: int, entities: int) -> int:
    return min(most, max(_MOST_PAIRS // max(entities, 1), _FEWEST_SAMPLED))


def _queries(edges: Triples, side: int) -> Keys:
    """Return a key for what each edge asks: from its head on side 0, and from its tail on 1."""
    forward = mix(np.ascontiguousarray(edges[:, 1]))
    return edges[:, 2 * side] + (mix(~forward) if side else forward)


def _sample(edges: Triples, most: int) -> Triples:
    """Return the edges with the lowest hashes, which do not depend on who read which."""
    if len(edges) <= most:
        return edges
    return edges[np.argpartition(mix(mix(_queries(edges, 0)) + edges[:, 2]), most)[:most]]


def _pieces(places: NDArray[np.intp], embeddings: Embeddings) -> Iterator[NDArray[np.intp]]:
    size = _BYTES_AT_ONCE // (4 * embeddings.entities.dim)
    return (places[start : start + size] for start in range(0, len(places), size))
