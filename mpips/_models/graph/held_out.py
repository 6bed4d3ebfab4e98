"""Filtered ranking: how highly a model places the ends of held-out edges among all entities."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

import mpips
from mpips._models.graph.edges import NO_EDGES, Triples, read_files, read_triples
from mpips._models.graph.model import Floats, GraphModel
from mpips.errors import InputError
from mpips.keys import Keys
from mpips.training import Candidates, Metrics, Numbering, Source, exact_scores, mix, send_to_owners

MOST_TESTED, MOST_VALIDATED = 100_000, 5_000
_MOST_PAIRS, _FEWEST_SAMPLED = 10**10, 1_000  # pairs of a ranked edge and an entity
_BYTES_AT_ONCE = 16 << 20  # of queries, or of their true answers


class HeldOut:
    """The edges of ``source``, or a sample of them, and the true answers to their queries.

    With ``ps`` all methods are collective.
    """

    def __init__(
        self, model: GraphModel, source: Source, ps: "mpips.Worker | None", is_test: bool
    ) -> None:
        self._model, self._ps, self._part = model, ps, (ps.rank, ps.size) if ps else None
        affordable = max(_MOST_PAIRS // max(len(model.entities), 1), _FEWEST_SAMPLED)
        most = min(MOST_TESTED if is_test else MOST_VALIDATED, affordable)
        source, own, rows = source.read_as(model.format), NO_EDGES, 0
        for edges in read_triples(source, self._part):
            own, rows = _sample(np.concatenate([own, edges]), most), rows + len(edges)
        if not (rows := ps.allreduce(rows) if ps else rows):
            raise InputError(f"there are no edges to score in {source}")
        self._edges = _sample(np.concatenate(ps.comm.allgather(own)) if ps else own, most)
        self._is_sampled = rows > most
        if self._is_sampled:
            model.log.info("ranking a sample of %d of the %d edges of %s", most, rows, source)
        if unknown := np.count_nonzero(~model.known(self._edges).all(axis=1)):
            text = "%d of %d edges of %s count as misses: they have a name that was not trained on"
            model.log.warning(text, unknown, len(self._edges), source)

        # The test edges never steer, so validation does not filter them out.
        roles = [role for role in model.true_edges if is_test or not role.endswith("test")]
        files = [file for role in roles for file in model.true_edges[role]]
        held_out = read_triples(source, self._part) if self._is_sampled else [own]
        true_edges = chain(held_out, read_files(model.folder, files, ps))
        self._true_answers, self._true_queries = self._own_answers(true_edges)

    def metrics(self) -> Metrics:
        """Return the MRR and the hits. An edge with an unknown id counts as two misses."""
        model, count = self._model, len(self._edges)
        edges = self._edges[model.known(self._edges).all(axis=1)]
        candidates = Candidates(model.entities, model.candidates, self._part)
        ahead = np.concatenate([self._count_ahead(candidates, edges, side) for side in range(2)])
        ranks = 1 + (self._ps.allreduce(ahead) if self._ps else ahead)
        return {
            "mrr": float((1 / ranks).sum() / (2 * count)),
            **{f"hits_at_{top}": np.count_nonzero(ranks <= top) / (2 * count) for top in (1, 10)},
            **({"unknown_edges": count - len(edges)} if len(edges) < count else {}),
            **({"sampled": True, "ranked_edges": count} if self._is_sampled else {}),
        }

    def _count_ahead(self, candidates: Candidates, edges: Triples, side: int) -> NDArray[Any]:
        """Return this worker's term in the count of false answers that beat each edge's own.

        That is all entities that come first, less the true answers among them. Equal queries
        share the scores of their true answers, so a hub's are computed once and not for each.
        """
        model, asked, ahead = self._model, _queries(edges, side), np.empty(len(edges))
        for some in self._pieces(np.argsort(asked)):
            queries, answers = model.queries(side, edges[some]), edges[some, 2 - 2 * side]
            scores = exact_scores(queries, model.candidates(model.entities.pull(answers)))
            true = self._true_scores(asked[some], queries)
            firsts = asked[some].searchsorted(asked[some])
            own = firsts + 1j * scores
            behind = (true.searchsorted(own) + true.searchsorted(own, "right")) / 2
            true_ahead = true.real.searchsorted(firsts, "right") - behind
            ahead[some] = candidates.count_ahead(queries, scores) - true_ahead
        return ahead

    def _true_scores(self, asked: Keys, queries: Floats) -> NDArray[Any]:
        """Return ``place + 1j * score`` of each true answer, which sorts by both in turn.

        ``asked`` ascends, and the place is that of the first of equal queries in it.
        """
        places = asked.searchsorted(self._true_queries).clip(max=len(asked) - 1)
        model, found = self._model, [np.empty(0, complex)]
        for some in self._pieces(np.flatnonzero(asked[places] == self._true_queries)):
            keys, numbers = np.unique(self._true_answers[some], return_inverse=True)
            rows = model.candidates(model.entities.pull(keys))
            scores = exact_scores(queries[places[some]], rows[numbers])
            found.append((places[some] + 1j * scores)[model.entities.contains(keys)[numbers]])
        return np.sort(np.concatenate(found))

    def _own_answers(self, true_edges: Iterable[Triples]) -> NDArray[np.uint64]:
        """Return this worker's share of the true answers, in order, and a row of their queries."""
        wanted = Numbering()
        wanted.add(np.concatenate([_queries(self._edges, side) for side in range(2)]))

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

    def _pieces(self, places: NDArray[np.intp]) -> Iterator[NDArray[np.intp]]:
        size = _BYTES_AT_ONCE // (4 * self._model.entities.dim)
        return (places[start : start + size] for start in range(0, len(places), size))


def _queries(edges: Triples, side: int) -> Keys:
    """Return a key for what each edge asks: from its head on side 0, and from its tail on 1."""
    forward = mix(np.ascontiguousarray(edges[:, 1]))
    return edges[:, 2 * side] + (mix(~forward) if side else forward)


def _sample(edges: Triples, most: int) -> Triples:
    """Return the edges with the lowest hashes, which do not depend on who read which."""
    if len(edges) <= most:
        return edges
    return edges[np.argpartition(mix(mix(_queries(edges, 0)) + edges[:, 2]), most)[:most]]
