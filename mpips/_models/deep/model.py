"""A deep model's margins, from live or saved tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.models.deep_scorer import DeepScorer
from mpips._kernels.models.sparse_model import SparseRows
from mpips._models.deep.blending import Blend
from mpips._models.deep.network import Floats, Pass, layer_shapes
from mpips._models.linear.model import LinearModel
from mpips._models.linear.parameters import Doubles
from mpips.data import Batch
from mpips.errors import InputError
from mpips.pooling import Bags
from mpips.training import Stored


class DeepModel(LinearModel):
    """Layers are tables, with a key for each input, so that they combine as the vectors do."""

    slots: int
    """How many pooled vectors a row has."""
    slot_of: dict[str, int]
    """For each column of a table. Other input has none, and its keys are dealt out to the slots."""
    blend: Blend
    layers: list[NDArray[Any]]
    """A copy of their tables. In training it is that of the last epoch's end."""

    def open(self, stored: Stored) -> None:
        super().open(stored)
        self.take_state(stored.state)
        # In float32 the BLAS rounds a row differently alone than in a batch.
        self.layers = [layer.astype(np.float64) for layer in self.pull_layers()]

    def take_state(self, state: dict[str, Any]) -> None:
        self.slots, self.slot_of = state["slots"], dict(state["slot_of"])
        self.blend = Blend(*state["blend"])

    def state_dict(self) -> dict[str, Any]:
        own = {"slots": self.slots, "slot_of": self.slot_of, "blend": list(self.blend)}
        return super().state_dict() | own

    @property
    def shapes(self) -> dict[str, tuple[int, int]]:
        settings = self.settings
        return layer_shapes((self.slots + 1) * settings.dim, settings.layers, self.loss.outputs)

    def pull_layers(self) -> list[Floats]:
        return [self.tables[name].pull(np.arange(rows)) for name, (rows, _) in self.shapes.items()]

    def entries(self, batch: Batch, rows: SparseRows) -> tuple[NDArray[Any], ...]:
        """Return each entry's position among ``rows.keys``, its value and its slot."""
        values = np.asarray(rows.values)[: rows.offsets[len(batch)]]
        positions = np.asarray(rows.columns)[: len(values)]
        if batch.fields is None:
            # These values have no bound, and the product of two large ones would swamp the rest.
            slots = (rows.keys % self.slots).astype(np.uint16)
            return positions, np.arcsinh(values), slots.take(positions)
        return positions, values, self._slots(batch.columns).take(batch.fields)

    def _slots(self, columns: Sequence[str]) -> NDArray[np.uint16]:
        return np.array([self.slot_of[name] for name in columns], np.uint16)

    def bags(self, batch: Batch, rows: SparseRows) -> Bags:
        """Return how the vectors of ``rows.keys`` are pooled, with an empty slot at the end."""
        positions, values, slots = self.entries(batch, rows)
        return Bags(positions, rows.offsets, values, fields=slots, field_count=self.slots + 1)

    def parts(self, batch: Batch) -> tuple[Doubles, Floats]:
        """Return the linear part's margins and the network's outputs."""
        rows = self.features(batch)
        pooled = self.bags(batch, rows).pool(self.tables["vectors"].pull(rows.keys, default=0))
        return super().margins(batch), Pass(self.layers, pooled).outputs

    def margins(self, batch: Batch) -> Doubles:
        return self.blend.margins(*self.parts(batch))

    def dict_scorer(self, columns: Sequence[str]) -> Any:
        linear = super().dict_scorer(columns)
        slots = self._slots(columns)
        return linear and DeepScorer(linear, self.tables["vectors"], slots, self.layers, self.blend)

    @property
    def keyed_tables(self) -> list[Any]:
        return [*super().keyed_tables, self.tables["vectors"]]

    def graph_margins(self, graph: Any, entries: Any) -> Any:
        linear = super().graph_margins(graph, entries)
        if entries.fields is None:
            raise InputError("a deep model goes to ONNX only from named columns; export to .npz")
        terms = graph.Mul(entries.rows(self.tables["vectors"]), entries.values)
        slots = graph.Gather(self._slots(entries.columns).astype(np.int64), entries.fields)
        shape = graph.Concat(graph.Shape(terms, end=1), [self.slots, self.settings.dim], axis=0)
        places = graph.Expand(graph.Unsqueeze(slots, [1]), graph.Shape(terms))
        zeros = graph.ConstantOfShape(shape)
        pooled = graph.ScatterElements(zeros, places, terms, axis=1, reduction="add")
        pooled = graph.cast(pooled, float)
        signals = inputs = graph.Concat(graph.Flatten(pooled), graph.pair_products(pooled), axis=1)
        *hidden, last = self.layers
        for layer in hidden:
            signals = graph.Relu(graph.Add(graph.MatMul(signals, layer[:-1]), layer[-1]))
        signals = graph.Concat(inputs, signals, axis=1)
        outputs = graph.Add(graph.MatMul(signals, last[:-1]), last[-1])
        of_linear, of_network, shift = map(float, self.blend)
        outputs = graph.Mul(graph.cast(graph.cast(outputs, np.float32), float), of_network)
        return graph.Add(graph.Add(graph.Mul(linear, of_linear), outputs), shift)

    def legends(self) -> dict[str, dict[str, list[float]]]:
        """Return what exports hold besides the tables."""
        slots = {name: [float(slot)] for name, slot in self.slot_of.items()}
        return {"blend": {name: [it] for name, it in self.blend._asdict().items()}, "slots": slots}
