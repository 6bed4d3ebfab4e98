"""Predicting and ranking edges, with live or saved tables."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

import mpips
from mpips._models.graph.edges import EdgeFile, read_files, triples_of
from mpips._models.graph.embeddings import Embeddings, table_names
from mpips._models.graph.held_out import MOST_TESTED, MOST_VALIDATED, HeldOut, edges_to_rank
from mpips.data import Edges, KnownIds
from mpips.errors import InputError
from mpips.training import Metrics, Model, Predicted, Source, Stored, Vectors

log = logging.getLogger("mpips")

_PREDICTED_ROWS = 4096


class GraphModel(Model):
    criterion, maximizes = "mrr", True

    format: Edges
    folder: Path
    true_edges: dict[str, list[EdgeFile]]
    """By their role: train, valid and test, and the same after "earlier " for earlier days'."""

    def open(self, stored: Stored) -> None:
        self.format, self.folder = Edges(**stored.state["format"]), stored.folder
        self.true_edges = self._files_in(stored)

    def _files_in(self, stored: Stored) -> dict[str, list[EdgeFile]]:
        lists = stored.state["true_edges"].items()
        return {role: [EdgeFile(*fields) for fields in files] for role, files in lists}

    @property
    def embeddings(self) -> Embeddings:
        model = self.settings.model
        return Embeddings(model, [self.tables[name] for name in table_names(model)])

    @property
    def vector_tables(self) -> tuple[str, ...]:
        return table_names(self.settings.model)[:2]

    def vectors(self, table: str) -> Vectors:
        keys_of = replace(self.format, known=KnownIds(self.tables, [table])).keys_of
        return Vectors(self.tables, table, keys_of=keys_of)

    def predictions(self, source: Source, part: tuple[int, int] | None) -> Iterator[Predicted]:
        """An edge with an unknown name gets NaN, since any number could pass for a score."""
        embeddings, unknown, example = self.embeddings, 0, None
        for batch in self._edges_in(source, keeps_names=True).read(_PREDICTED_ROWS, part):
            edges = triples_of(batch)
            known = embeddings.known(edges)
            is_whole = known.all(axis=1)
            if example is None and not is_whole.all():
                row, role = np.argwhere(~known)[0]
                example = batch.kept[("head", "relation", "tail")[role]][int(row)].as_py()
            unknown += int(np.count_nonzero(~is_whole))
            yield Predicted(np.where(is_whole, embeddings.scores(edges), np.nan))
        if unknown:
            log.warning(
                "%d edges score nan, since they have a name that was not trained on, such as %r",
                *(unknown, example),
            )

    def evaluate(self, source: Source, ps: mpips.Worker | None = None) -> Metrics:
        if "train" not in self.true_edges:
            raise InputError(
                f"the run in {self.folder} stopped before it had read its edges; resume it"
            )
        return self._first_ranking(source, ps, is_test=True)[1]

    def _first_ranking(
        self, source: Source, ps: mpips.Worker | None, is_test: bool
    ) -> tuple[HeldOut, Metrics]:
        """Rank ``source``, and say in the log what a reader of the scores should know."""
        # The test edges never steer, so validation does not filter them out.
        roles = [role for role in self.true_edges if is_test or not role.endswith("test")]
        files = [file for role in roles for file in self.true_edges[role]]
        true_edges = read_files(self.folder, files, (ps.rank, ps.size) if ps else None)
        most = MOST_TESTED if is_test else MOST_VALIDATED
        most = edges_to_rank(most, len(self.embeddings.entities))
        held_out = HeldOut(self._edges_in(source), most, true_edges, ps)
        metrics, ranked = held_out.metrics(self.embeddings), len(held_out.edges)
        tells = ps is None or ps.rank == 0
        if tells and ranked < held_out.rows:
            log.info("ranking a sample of %d of the %d edges of %s", ranked, held_out.rows, source)
        if tells and (unknown := metrics.get("unknown_edges")):
            log.warning(
                "%d of %d edges of %s count as misses: they have a name that was not trained on",
                *(unknown, ranked, source),
            )
        return held_out, metrics

    def _edges_in(self, source: Source, keeps_names: bool = False) -> Source:
        known = KnownIds(self.tables, self.vector_tables)
        return source.read_as(replace(self.format, keeps_names=keeps_names, known=known))
