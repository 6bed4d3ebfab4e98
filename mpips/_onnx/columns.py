"""From a table's raw columns to each row's entries, in the order that a ``Batch`` has them."""

from collections import defaultdict
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from mpips._onnx import ids, times
from mpips._onnx.graph import OWN_NAMES, Graph, Value
from mpips._onnx.rewriting import rewritten
from mpips._onnx.vocabulary import Vocabulary
from mpips.data import hash_strings
from mpips.data.columns.encoded import Codebook, bins_of, cross_keys
from mpips.data.columns.encoding import middle_bins
from mpips.data.columns.schema import BINNED, Feature, Schema
from mpips.data.columns.times import CYCLES
from mpips.errors import InputError

OUTPUTS = "prediction", "probabilities"


class _Part(NamedTuple):
    """Some entries of each row, all of one field: [N, K] ``names``, or else ``places``."""

    field: int
    values: Any
    names: Value | None = None
    places: Value | None = None


class TableInputs:
    """Gives a graph an input for each column. ``unread`` marks rows with a cell beyond it."""

    def __init__(self, graph: Graph, schema: Schema, vocabulary: Vocabulary) -> None:
        self._graph, self._vocabulary, self._book = graph, vocabulary, Codebook(schema)
        book, self.columns = self._book, self._book.columns
        self._refuse_inexact(schema)
        self._inputs = {it.name: self._input(it) for it in schema.features}
        self.unread: list[Value] = []
        self._own_names: dict[str, Value] = {}
        self._bins: dict[tuple[str, str], Value] = {}
        self._spell_categories()
        self._parts: list[_Part] = []
        fields = iter(range(len(book.columns)))
        for feature in book.coded:
            self._add_column(feature, next(fields) if feature.used else None)
        for cross in book.crosses:
            self._add_cross(cross, next(fields))
        for feature in book.bags:
            self._add_list(feature, next(fields))

    def entries(self) -> tuple[Value, Value, Value]:
        """Return the places and the values of the entries, [N, K], and their fields, [K]."""
        graph, found = self._graph, iter(())
        if names := [part.names for part in self._parts if part.names]:
            widths = graph.Concat(*(graph.Shape(it, start=1) for it in names), axis=0)
            looked_up = self._vocabulary.by_name(graph, graph.Concat(*names, axis=1))
            found = iter(graph.Split(looked_up, widths, axis=1, outputs=len(names)))
        places, values, fields = [], [], []
        for part in self._parts:
            places.append(part.places or next(found))
            values.append(graph.Expand(part.values, graph.Shape(places[-1])))
            fields.append(graph.Expand(part.field, graph.Shape(places[-1], start=1)))
        return (
            graph.Concat(*places, axis=1),
            graph.Concat(*values, axis=1),
            graph.Concat(*fields, axis=0),
        )

    def _refuse_inexact(self, schema: Schema) -> None:
        faults = [f"column {it.name!r} {why}" for it in schema.features if (why := self._fault(it))]
        if faults:
            raise InputError(f"an ONNX graph cannot give this model's answers: {'; '.join(faults)}")

    def _fault(self, feature: Feature) -> str | None:
        name, spelling = feature.name, feature.spelling
        if name in OUTPUTS or name.startswith(OWN_NAMES):
            return "has a name that the graph needs itself (rename it)"
        if feature.kind == "text":
            return f"is text (split it into words yourself, and train with --list {name})"
        if spelling and spelling.clock:
            return f"has times as ids (train without --categorical {name})"
        if not (spelling and feature.kind == "number"):
            return None
        if spelling.needs_text or self._vocabulary.has_long_number(feature.prefix):
            return (
                "has ids that a double cannot tell apart "
                f"(train with --categorical {name} or --numeric {name})"
            )
        return None

    def _input(self, feature: Feature) -> Value:
        meaning = f"a list, divided by {feature.separator}" if feature.separator else feature.kind
        return self._graph.input(
            feature.name, float if feature.kind == "number" else str, meaning=meaning
        )

    def _spelled(self, cells: Value, feature: Feature) -> Value:
        """Spell [N, K] cells."""
        graph, alphabet = self._graph, self._vocabulary.alphabet
        assert feature.spelling
        flat, shape = graph.Reshape(cells, [-1]), graph.Shape(cells)
        found = ids.spelled(graph, flat, feature.spelling, feature.version, alphabet)
        cells, unread = (graph.Reshape(it, shape, allowzero=1) for it in found)
        self.unread.append(graph.Greater(graph.count(unread, 1), 0))
        return cells

    def _spell_categories(self) -> None:
        """Those with the same rules go together, since the rules take many nodes."""
        graph, alike = self._graph, defaultdict(list)
        for feature in self._book.coded:
            if feature.kind == "category":
                alike[feature.spelling, feature.version].append(feature)
        for features in alike.values():
            cells = graph.Concat(
                *(graph.Unsqueeze(self._inputs[it.name], [1]) for it in features), axis=1
            )
            names = graph.join([it.prefix for it in features], self._spelled(cells, features[0]))
            self._own_names |= {it.name: graph.column(names, at) for at, it in enumerate(features)}

    def _add_column(self, feature: Feature, field: int | None) -> None:
        """A column without a ``field`` is read only to be crossed."""
        graph, name, (own_value, bin_value) = (
            self._graph,
            feature.name,
            map(np.float32, feature.key_values),
        )
        numbers = self._numbers(feature) if feature.kind in BINNED else None
        parts = []
        if feature.spelling:
            parts.append(_Part(0, own_value, graph.Unsqueeze(self._own_names[name], [1])))
        for part, names in bins_of(feature).items():
            assert numbers
            bins = self._bins[name, part] = self._bin(feature, part, numbers)
            keys = self._book.bin_keys[self._book.bins[name, part][1] :][: len(names)]
            is_used = np.arange(keys.shape[1] - 1) < keys[:, -1:]
            places = self._vocabulary.places(keys[:, :-1]) * is_used
            parts.append(_Part(0, bin_value, places=graph.Gather(places, bins)))
            if part == "bin" and feature.scale:
                parts.append(self._standardised(feature, numbers))
        if field is not None:
            self._parts += [part._replace(field=field) for part in parts]

    def _numbers(self, feature: Feature) -> Value:
        """Return a column's numbers or seconds, and note the names of any own keys."""
        graph, given = self._graph, self._inputs[feature.name]
        if feature.kind != "number":
            is_time = feature.kind == "time"
            seconds, unread = (
                times.time_seconds(graph, given, feature.date_order)
                if is_time
                else times.duration_seconds(graph, given)
            )
            self.unread.append(unread)
            return graph.Floor(seconds) if feature.version == 1 else seconds
        size = graph.Abs(given)
        if feature.spelling:
            is_exact = graph.Less(size, 2.0**53)
            self.unread.append(graph.And(graph.Not(is_exact), graph.LessOrEqual(size, 2.0**64)))
            digits = graph.cast(graph.cast(graph.Where(is_exact, given, 0.0), np.int64), str)
            if feature.spelling.digits > 1:
                digits = rewritten(graph, digits, ids.numeral_rules(feature.spelling))
            self._own_names[feature.name] = graph.join(
                feature.prefix, graph.Where(is_exact, digits, "")
            )
        if not feature.span:
            return given
        units = graph.Gather([1, 1e3, 1e6, 1e9], self._edges_below(size, (1e11, 1e14, 1e17)))
        return graph.Div(given, units)

    def _edges_below(self, numbers: Value, edges: tuple[float, ...]) -> Value:
        graph = self._graph  # NaN is added as an edge that nothing reaches, since there may be none
        return graph.count(
            graph.GreaterOrEqual(graph.Unsqueeze(numbers, [1]), np.array([*edges, np.nan])), 1
        )

    def _bin(self, feature: Feature, part: str, numbers: Value) -> Value:
        """Return each row's bin, or part of a cycle. The last is for an empty cell."""
        graph = self._graph
        if part == "bin":
            edges = feature.edges
            return graph.Where(
                graph.IsNaN(numbers), len(edges) + 1, self._edges_below(numbers, edges)
            )
        step, names = CYCLES[part]
        is_time = graph.Less(graph.Abs(numbers), 2.0**53)
        steps = graph.Floor(graph.Div(graph.Where(is_time, numbers, 0.0), float(step)))
        return graph.Where(is_time, graph.Mod(graph.cast(steps, np.int64), len(names)), len(names))

    def _standardised(self, feature: Feature, numbers: Value) -> _Part:
        graph, (mean, deviation, low, high) = self._graph, map(float, feature.scale)
        filled = graph.Where(graph.IsNaN(numbers), mean, graph.Clip(numbers, low, high))
        values = graph.Unsqueeze(graph.Div(graph.Sub(filled, mean), deviation), [1])
        places = graph.Expand(
            self._vocabulary.places(hash_strings([feature.name])), graph.Shape(values)
        )
        return _Part(0, graph.cast(values, np.float32), places=places)

    def _add_cross(self, cross: list[Feature], field: int) -> None:
        graph = self._graph
        for by_bins in range(cross_keys(cross)):
            names = []
            for feature in cross:
                if feature.spelling and not (by_bins and feature.has_edges):
                    names.append(self._own_names[feature.name])
                else:
                    part, of_bins = middle_bins(feature)
                    names.append(graph.Gather(of_bins, self._bins[feature.name, part]))
            joined = reduce(lambda left, right: graph.join(left, " & ", right), names)
            self._parts.append(_Part(field, np.float32(1), graph.Unsqueeze(joined, [1])))

    def _add_list(self, feature: Feature, field: int) -> None:
        graph = self._graph
        items, unread = ids.items(graph, self._inputs[feature.name], feature.separator)
        self.unread.append(unread)
        items = self._spelled(items, feature)
        is_item = graph.cast(graph.Not(graph.Equal(items, "")), float)
        counts = graph.ReduceSum(is_item, [1])
        values = graph.cast(graph.Div(is_item, graph.Sqrt(graph.Max(counts, 1.0))), np.float32)
        self._parts.append(_Part(field, values, graph.join(feature.prefix, items)))
        is_empty = graph.cast(graph.Equal(counts, 0.0), np.float32)
        self._parts.append(
            _Part(field, is_empty, graph.Expand(feature.prefix, graph.Shape(counts)))
        )
