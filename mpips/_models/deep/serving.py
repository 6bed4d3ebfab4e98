"""A saved deep model's formula once more: as one kernel for dicts, and as an ONNX graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mpips._kernels.models.deep_scorer import DeepScorer
from mpips._kernels.models.linear_scorer import LinearScorer
from mpips.errors import InputError

if TYPE_CHECKING:
    from mpips._models.deep.model import DeepModel
    from mpips._onnx.export import Entries
    from mpips._onnx.graph import Graph, Value


def scorer_of(model: DeepModel, linear: LinearScorer, columns: Sequence[str]) -> DeepScorer:
    slots = np.array([model.slot_of[name] for name in columns], np.uint16)
    return DeepScorer(linear, model.tables["vectors"], slots, model.layers, model.blend)


def graph_margins(model: DeepModel, graph: Graph, entries: Entries, linear: Value) -> Value:
    if entries.fields is None:
        raise InputError("a deep model goes to ONNX only from named columns; export to .npz")
    terms = graph.Mul(entries.rows(model.tables["vectors"]), entries.values)
    slots = graph.Gather(np.array([model.slot_of[it] for it in entries.columns]), entries.fields)
    shape = graph.Concat(graph.Shape(terms, end=1), [model.slots, model.settings.dim], axis=0)
    places = graph.Expand(graph.Unsqueeze(slots, [1]), graph.Shape(terms))
    pooled = graph.ScatterElements(
        graph.ConstantOfShape(shape), places, terms, axis=1, reduction="add"
    )
    pooled = graph.cast(pooled, float)
    signals = inputs = graph.Concat(graph.Flatten(pooled), graph.pair_products(pooled), axis=1)

    def through(layer: Any, given: Value) -> Value:
        return graph.Add(graph.MatMul(given, layer[:-1]), layer[-1])

    for layer in model.layers[:-1]:
        signals = graph.Relu(through(layer, signals))
    outputs = through(model.layers[-1], graph.Concat(inputs, signals, axis=1))
    of_linear, of_network, shift = map(float, model.blend)
    outputs = graph.Mul(graph.cast(graph.cast(outputs, np.float32), float), of_network)
    return graph.Add(graph.Add(graph.Mul(linear, of_linear), outputs), shift)
