"""Predicting and ranking edges with a saved graph model."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from mpips._models.graph.edges import EdgeFile, edges_of, read_files
from mpips._models.graph.embeddings import Embeddings, table_names
from mpips._models.graph.held_out import MOST_TESTED, HeldOut, edges_to_rank
from mpips.errors import InputError
from mpips.training._application import Metrics, Predicted, Scorer

if TYPE_CHECKING:
    from mpips._checkpoint import SavedModel
    from mpips.training._source import Source

log = logging.getLogger("mpips")

_PREDICTED_ROWS = 4096


class Model(Scorer):
    def __init__(self, saved: SavedModel, settings: dict[str, Any], state: dict[str, Any]) -> None:
        super().__init__(saved, settings, state)
        self.vector_tables = table_names(state["model"])[:2]  # type: ignore[misc]
        self._embeddings = Embeddings(
            state["model"], [saved[n] for n in table_names(state["model"])]
        )

    def predict(self, source: Source, part: tuple[int, int] | None) -> Iterator[Predicted]:
        # Nothing speaks for or against an unknown edge. But under TransE, 0 is the best score.
        neutral = -np.inf if self._embeddings.model == "transe" else 0
        unknown, example = 0, None
        for batch in _as_edges(source).read(_PREDICTED_ROWS, part):
            edges = edges_of(batch, self.state["width"], source)
            known = self._embeddings.known(edges)
            is_whole = known.all(axis=1)
            if example is None and not is_whole.all():
                row, role = np.argwhere(~known)[0]
                example = batch.kept[("head", "relation", "tail")[role]][int(row)].as_py()
            unknown += int(np.count_nonzero(~is_whole))
            yield Predicted(np.where(is_whole, self._embeddings.scores(edges), neutral))
        if unknown:
            log.warning(
                "%d edges score %g, since they have a name that was not trained on, such as %r",
                *(unknown, neutral, example),
            )

    def evaluate(self, source: Source) -> Metrics:
        run, lists = self.saved.path.parent, self.state["true_edges"]
        if "train" not in lists:
            raise InputError(f"the run in {run} stopped before it had read its edges; resume it")
        files = [EdgeFile(*file) for file in chain(*lists.values())]
        most = edges_to_rank(MOST_TESTED, len(self._embeddings.entities))
        held_out = HeldOut(_as_edges(source), self.state["width"], most, read_files(files, run))
        return told(held_out.metrics(self._embeddings), held_out, source)


def told(metrics: Metrics, held_out: HeldOut, source: Source) -> Metrics:
    """Return ``metrics``, having said in the log what a reader of them should know."""
    ranked = len(held_out.edges)
    if ranked < held_out.rows:
        log.info("ranking a sample of %d of the %d edges of %s", ranked, held_out.rows, source)
    if unknown := metrics.get("unknown_edges"):
        log.warning(
            "%d of %d edges of %s count as misses, since they have a name that was not trained on",
            *(unknown, ranked, source),
        )
    return metrics


def _as_edges(source: Source) -> Source:
    if source.format not in (None, "edges"):
        raise InputError(f"a graph model reads --format edges, not {source.format}")
    source.format = "edges"
    return source
