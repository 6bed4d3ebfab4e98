"""Putting a model's graph together, and writing it."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import mpips
from mpips._checkpoint import SavedModel
from mpips._files import companion_file, output_file
from mpips._onnx.columns import OUTPUTS, TableInputs
from mpips._onnx.graph import Graph, Value
from mpips._onnx.vocabulary import Vocabulary
from mpips.data import Columns
from mpips.errors import InputError
from mpips.training._losses import _LARGEST_LOG_COUNT
from mpips.training._record import Record

_OPERATOR_SETS = {"": 20, "ai.onnx.ml": 4}  # the first to split and match strings
_IR_VERSION = 9
_DATA_MARK = b"The tables of an ONNX graph, written by mpips.\n"
_ALIGNMENT = 1 << 16  # so that any system can map a table into memory


class Entries:
    """What a model's ``graph_margins`` is given: the entries of each row, padded to one count.

    ``values`` is [N, K, 1]. For a table, ``fields`` has the place of each among the ``columns``.
    """

    fields: Value | None = None
    columns: Sequence[str] = ()

    def __init__(self, graph: Graph, model: SavedModel, record: Record, tables: Any) -> None:
        self._graph, self._vocabulary = graph, Vocabulary(model, tables)
        schema = Columns.from_json(record.columns)._decided if record.columns else None
        self.unread: list[Value] = []
        if schema and record.format == "table":
            inputs = TableInputs(graph, schema, self._vocabulary)
            self._places, values, self.fields = inputs.entries()
            self.columns, self.unread = inputs.columns, inputs.unread
        elif schema:
            width = schema.features[0].width
            values = graph.input("X", float, ("N", width))
            values = graph.Where(graph.IsNaN(values), 0.0, values)
            places = self._vocabulary.places(np.arange(width, dtype=np.uint64))
            self._places = graph.Expand(places, graph.Shape(values))
        else:
            keys = graph.input("keys", np.int64, ("N", "K"), "each row's features, by number")
            values = graph.input("values", float, ("N", "K"), "0 where a row has fewer")
            self._places = self._vocabulary.by_number(graph, keys)
        self.values = graph.Unsqueeze(values, [2])

    def rows(self, table: Any) -> Value:
        """Return each entry's row, [N, K, dim]. An unknown key has zeros."""
        return self._graph.Gather(self._vocabulary.rows(table), self._places)


def write_onnx(saved: SavedModel, model: Any, record: Record, path: Path) -> None:
    """Write a ``model`` that has ``graph_margins``, and beside it any large tables."""
    if record.format == "criteo":
        raise InputError("an ONNX graph cannot read Criteo's format; train on named columns")
    proto = onnx.ModelProto(
        ir_version=_IR_VERSION,
        opset_import=[onnx.helper.make_opsetid(*item) for item in _OPERATOR_SETS.items()],
        producer_name="mpips",
        producer_version=mpips.__version__,
    )
    graph = Graph(proto.graph)
    entries = Entries(graph, saved, record, model.keyed_tables)
    margins = model.graph_margins(graph, entries)
    if entries.unread:
        unread = reduce(graph.Or, entries.unread)
        margins = graph.Where(graph.Unsqueeze(unread, [1]), np.nan, margins)
    _add_outputs(graph, margins, model.loss)
    if model.classes:
        onnx.helper.set_model_props(proto, {"classes": json.dumps(model.classes)})
    with ExitStack() as files:
        partial = files.enter_context(output_file(path, saved._input_files()))
        if graph.large:
            data = path.with_name(f"{path.name}.data")
            _store(graph, data.name, files.enter_context(companion_file(data, _DATA_MARK)))
        partial.write_bytes(proto.SerializeToString())


def _add_outputs(graph: Graph, margins: Value, loss: Any) -> None:
    """Give what ``loss.predictions`` does. NaN stays NaN, or of classes with names gives ""."""
    prediction, probabilities = OUTPUTS
    margin = graph.column(margins, 0)
    if loss.outputs == 1:
        if loss.name == "logistic":
            margin = graph.Reciprocal(graph.Add(graph.Exp(graph.Neg(margin)), 1.0))
        elif loss.name == "poisson":
            most = float(_LARGEST_LOG_COUNT)
            margin = graph.Exp(graph.Where(graph.Greater(margin, most), most, margin))
        graph.output(prediction, margin, float)
        return
    kind, none = (str, "") if loss.words else (float, np.nan)
    likeliest = graph.Gather(
        np.array(loss.classes, kind), graph.ArgMax(margins, axis=1, keepdims=0)
    )
    is_unread = graph.IsNaN(margin)
    graph.output(prediction, graph.Where(is_unread, none, likeliest), kind)
    shares = graph.Where(graph.Unsqueeze(is_unread, [1]), np.nan, graph.Softmax(margins, axis=1))
    graph.output(probabilities, shares, float, ("N", loss.outputs))


def _store(graph: Graph, location: str, path: Path) -> None:
    with path.open("wb") as file:
        file.write(_DATA_MARK)
        for tensor, array in graph.large:
            offset = file.seek(-file.tell() % _ALIGNMENT, 1)
            file.write(np.ascontiguousarray(array).data)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in {
                "location": location,
                "offset": offset,
                "length": array.nbytes,
            }.items():
                tensor.external_data.add(key=key, value=str(value))
