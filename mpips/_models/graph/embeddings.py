"""Scores of edges, from live or saved tables. Training has the same formulas in its kernel."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpips._models.graph.edges import Triples

Floats = NDArray[np.float32]
TABLES = ("entities", "relations", "inverse_relations")


def table_names(model: str) -> tuple[str, ...]:
    return TABLES[:1] if model == "dot" else TABLES


class Embeddings(NamedTuple):
    """``tables`` are those of ``table_names``.

    Side 0 of an edge asks for its tail. Side 1 asks for its head, by the inverse relation.
    """

    model: str
    tables: list[Any]

    @property
    def entities(self) -> Any:
        return self.tables[0]

    def known(self, edges: Triples) -> NDArray[np.bool_]:
        """Return for each head, relation and tail whether the model has what it needs of it."""
        known = np.ones(edges.shape, bool)
        known[:, ::2] = self.entities.contains(edges[:, ::2])
        if self.model != "dot":
            known[:, 1] = self.tables[1].contains(edges[:, 1])
        return known

    def queries(self, side: int, edges: Triples) -> Floats:
        """Return rows whose dot products with ``candidates`` rank the answers."""
        queries = self._combined(side, edges)
        if self.model == "transe":
            return np.column_stack([queries, np.ones(len(queries), np.float32)])
        return queries

    def candidates(self, rows: Floats) -> Floats:
        if self.model == "transe":
            return np.column_stack([rows, np.einsum("ij,ij->i", rows, rows) / -2])
        return rows

    def scores(self, edges: Triples) -> NDArray[np.float64]:
        """Return the mean of each edge's scores from both sides."""
        total = np.zeros(len(edges))
        for side in range(2):
            queries = self._combined(side, edges)
            answers = self.entities.pull(edges[:, 2 - 2 * side])
            if self.model == "transe":
                queries, answers = queries - answers, (answers - queries) / 2
            total += np.einsum("ij,ij->i", queries, answers, dtype=np.float64)
        return total / 2

    def _combined(self, side: int, edges: Triples) -> Floats:
        rows = self.entities.pull(edges[:, 2 * side])
        if self.model == "dot":
            return rows
        by = self.tables[1 + side].pull(edges[:, 1])
        if self.model == "complex":
            (a, b), (c, d) = np.hsplit(rows, 2), np.hsplit(by, 2)
            return np.hstack([a * c - b * d, a * d + b * c])
        return rows * by if self.model == "distmult" else rows + by
