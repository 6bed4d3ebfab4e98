"""A linear model or a factorization machine, whichever solver trains it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mpips._kernels.models.linear_scorer import LinearScorer
from mpips._models.linear.parameters import BIAS_KEY, Doubles, Parameters, rows_of
from mpips._models.linear.releases import VERSION
from mpips._models.linear.scaling import PREFIX, Scaling
from mpips.data import Batch
from mpips.errors import InputError
from mpips.training import Ranking, Stored, Supervised, rankings

if TYPE_CHECKING:
    from mpips._onnx.export import Entries
    from mpips._onnx.graph import Graph, Value


class LinearModel(Supervised):
    scaling = Scaling()
    is_converted = True
    """Whether the tables in the input's units are filled, which first happens after an epoch."""
    importance: dict[str, float] | None = None
    """How much each column of a table matters, for ``mpips inspect``."""

    def open(self, stored: Stored) -> None:
        super().open(stored)
        self.scaling = Scaling.saved_as(stored.state.get("scaling", {}))
        self.is_converted = stored.state.get("converted", True)
        self.importance = stored.state.get("importance")

    def start(self, old: Stored | None) -> None:
        if old:
            if not old.state.get("converted", True):
                raise InputError(
                    f"{old.folder} stopped in its first epoch; resume it before --init-from"
                )
            self.require_same_classes(old)

    @property
    def reader_options(self) -> dict[str, Any]:
        return self.scaling.reader_options

    def margins(self, batch: Batch) -> Doubles:
        if self.scaling.units and (self.scaling.is_precise or not self.is_converted):
            return Parameters.among(self.tables, PREFIX).margins(self.scaling.features(batch))
        return Parameters.among(self.tables).margins(rows_of(batch))

    def dict_scorer(self, columns: Sequence[str]) -> Any:
        """Return any kernel that gives a saved model's ``margins`` for rows with these columns."""
        weights, bias, factors = Parameters.among(self.tables)
        if self.scaling.units or (factors is not None and factors.dtype != np.float32):
            return None
        return LinearScorer(_biases(weights, bias), weights, factors)

    @property
    def keyed_tables(self) -> list[Any]:
        """Those whose keys are the rows' features."""
        return [self.tables[name] for name in ("weights", "factors") if name in self.tables]

    def graph_margins(self, graph: Graph, entries: Entries) -> Value:
        """Add a saved model's ``margins`` to an ONNX graph, with the same roundings."""
        if not self.is_converted:
            raise InputError("the run stopped in its first epoch; resume it before it is exported")
        weights, bias, factors = Parameters.among(self.tables)
        values = entries.values if self.scaling.units else graph.cast(entries.values, np.float32)
        terms = graph.Mul(graph.cast(entries.rows(weights), float), graph.cast(values, float))
        margins = graph.Add(graph.sum(terms, 1), _biases(weights, bias))
        if factors is None:
            return margins
        pairs = graph.pair_products(
            graph.Mul(entries.rows(factors), graph.cast(values, factors.dtype))
        )
        by_output = graph.Reshape(pairs, [0, weights.dim, factors.dim // weights.dim])
        return graph.Add(margins, graph.sum(graph.cast(by_output, float), 2))

    def strongest(self, count: int) -> Iterable[Ranking]:
        """Rank the weights; with one for each class, those that speak for the class."""
        batches, classes = self.tables["weights"].scan(), self.classes
        if classes and self.loss.outputs > 1:
            positive = ((keys, rows.clip(0)) for keys, rows in batches)
            return rankings(self.tables, positive, [f"class {label}" for label in classes], count)
        sign = f" (a positive one speaks for {classes[1]})" if classes else ""
        return rankings(self.tables, batches, [f"strongest weights{sign}"], count)

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "version": VERSION, "importance": self.importance}


def _biases(weights: Any, bias: Any) -> Doubles:
    return np.zeros(weights.dim) if bias is None else bias.pull(BIAS_KEY)[0].astype(float)
