"""A linear model or a factorization machine, whichever solver trains it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mpips._kernels.models.linear_scorer import LinearScorer
from mpips._kernels.models.sparse_model import SparseRows
from mpips._models.linear.parameters import BIAS_KEY, Doubles, Parameters, rows_of
from mpips._models.linear.scaling import StandardUnits
from mpips.data import Batch
from mpips.errors import InputError
from mpips.training import Ranking, Stored, Supervised, rankings

if TYPE_CHECKING:
    from mpips._onnx.export import Entries
    from mpips._onnx.graph import Graph, Value

PREFIX = "standard_"
"""Of the names of the tables that are in standard units."""


class LinearModel(Supervised):
    units: StandardUnits | None = None
    per_feature = False
    """Whether the solver steps in each feature's own units."""
    is_precise = True
    """Whether values are then read exactly, and not rounded to float32."""
    is_converted = True
    """Whether the tables in the input's units are filled, which first happens after an epoch."""
    importance: dict[str, float] | None = None
    """How much each column of a table matters, for ``mpips inspect``."""

    def open(self, stored: Stored) -> None:
        super().open(stored)
        self.restore(stored.state)

    def restore(self, state: dict[str, Any]) -> None:
        saved = state["scaling"]
        self.units = StandardUnits(**saved["units"]) if saved["units"] else None
        self.per_feature, self.is_precise = saved["per_feature"], saved["is_precise"]
        self.is_converted, self.importance = state.get("converted", True), state.get("importance")

    def state_dict(self) -> dict[str, Any]:
        units = self.units and self.units._asdict()
        scaling = {"units": units, "per_feature": self.per_feature, "is_precise": self.is_precise}
        own = {"scaling": scaling, "converted": self.is_converted, "importance": self.importance}
        return super().state_dict() | own

    @property
    def reader_options(self) -> dict[str, Any]:
        return {"exact": True} if self.is_precise and (self.units or self.per_feature) else {}

    def features(self, batch: Batch) -> SparseRows:
        """Return the rows as the solver sees them."""
        return self.units.apply(batch) if self.units else rows_of(batch)

    def margins(self, batch: Batch) -> Doubles:
        if self.units and (self.is_precise or not self.is_converted):
            return Parameters.among(self.tables, PREFIX).margins(self.features(batch))
        return Parameters.among(self.tables).margins(rows_of(batch))

    def dict_scorer(self, columns: Sequence[str]) -> Any:
        """Return any kernel that gives a saved model's ``margins`` for rows with these columns."""
        weights, bias, factors = Parameters.among(self.tables)
        if self.units or (factors is not None and factors.dtype != np.float32):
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
        values = entries.values if self.units else graph.cast(entries.values, np.float32)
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


def _biases(weights: Any, bias: Any) -> Doubles:
    return np.zeros(weights.dim) if bias is None else bias.pull(BIAS_KEY)[0].astype(float)
