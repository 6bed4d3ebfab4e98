"""Scores of edges, from live or saved tables. Training has the same formulas in its kernel."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._models.graph.edges import EdgeFile, Triples, files_in, triples_of
from mpips.data import Batch, Edges
from mpips.keys import Keys
from mpips.training import Embeddings, Predicted, Source, Stored

Floats = NDArray[np.float32]
_TABLES = ("entities", "relations", "inverse_relations")
_PREDICTED_ROWS = 4096


class GraphModel(Embeddings):
    """Side 0 of an edge asks for its tail. Side 1 asks for its head, by the inverse relation."""

    format: Any = Edges(keeps_names=False)
    saved_fields = ("width", "version", "by_identity")
    criterion, maximizes = "mrr", True

    folder: Path
    true_edges: dict[str, list[EdgeFile]]
    """By their role: train, valid and test, and the same after "earlier " for earlier days'."""

    def open(self, stored: Stored) -> None:
        self.name_tables()
        super().open(stored)
        self.folder, self.true_edges = stored.folder, files_in(stored)

    def name_tables(self) -> None:
        self.table_names = _TABLES[:1] if self.settings.model == "dot" else _TABLES
        self.id_tables = self.vector_tables = self.table_names[:2]

    @property
    def entities(self) -> Any:
        return self.tables["entities"]

    def ids_in(self, batch: Batch) -> list[Keys]:
        edges = triples_of(batch)
        return [edges[:, ::2].ravel(), edges[:, 1]]

    def known(self, edges: Triples) -> NDArray[np.bool_]:
        """Return for each head, relation and tail whether the model has what it needs of it."""
        known = np.ones(edges.shape, bool)
        known[:, ::2] = self.entities.contains(edges[:, ::2])
        if self.settings.model != "dot":
            known[:, 1] = self.tables["relations"].contains(edges[:, 1])
        return known

    def queries(self, side: int, edges: Triples) -> Floats:
        """Return rows whose dot products with ``candidates`` rank the answers."""
        rows = self._combined(side, edges)
        return np.insert(rows, rows.shape[1], 1, 1) if self.settings.model == "transe" else rows

    def candidates(self, rows: Floats) -> Floats:
        if self.settings.model == "transe":
            return np.column_stack([rows, np.einsum("ij,ij->i", rows, rows) / -2])
        return rows

    def _combined(self, side: int, edges: Triples) -> Floats:
        rows, model = self.entities.pull(edges[:, 2 * side]), self.settings.model
        if model == "dot":
            return rows
        by = self.tables[_TABLES[1 + side]].pull(edges[:, 1])
        if model == "complex":
            (a, b), (c, d) = np.hsplit(rows, 2), np.hsplit(by, 2)
            return np.hstack([a * c - b * d, a * d + b * c])
        return rows * by if model == "distmult" else rows + by

    def _scores(self, side: int, edges: Triples) -> NDArray[np.float64]:
        queries, answers = self._combined(side, edges), self.entities.pull(edges[:, 2 - 2 * side])
        if self.settings.model == "transe":
            queries, answers = queries - answers, (answers - queries) / 2
        return np.einsum("ij,ij->i", queries, answers, dtype=np.float64)

    def predictions(self, source: Source, part: tuple[int, int] | None) -> Iterator[Predicted]:
        """An edge with an unknown name gets NaN, since any number could pass for a score."""
        unknown, example = 0, None
        named = source.read_as(replace(self.format, keeps_names=True))
        for batch in named.read(_PREDICTED_ROWS, part):
            known = self.known(edges := triples_of(batch))
            is_whole = known.all(axis=1)
            if example is None and not is_whole.all():
                row, role = np.argwhere(~known)[0]
                example = batch.kept[("head", "relation", "tail")[role]][int(row)].as_py()
            unknown += int(np.count_nonzero(~is_whole))
            scores = (self._scores(0, edges) + self._scores(1, edges)) / 2
            yield Predicted(np.where(is_whole, scores, np.nan))
        if unknown:
            text = "%d edges score nan, since they have a name that was not trained on, such as %r"
            self.log.warning(text, unknown, example)
