"""Writing ONNX's operators as calls: ``graph.Add(x, 1.0)`` adds a node and names its result."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

OWN_NAMES = "mpips/"  # how those of the values within a graph begin
_LARGE_BYTES = 1 << 23  # a constant of this size is stored beside the graph


class Value(str):
    """The name of a tensor. Any other string that is given to an operator is a constant."""


class Graph:
    """A Python int is an int64 in it, and a float a double."""

    def __init__(self, proto: onnx.GraphProto, numbers: Iterator[int] | None = None) -> None:
        self.proto, self._numbers = proto, numbers or count()
        self._constants: dict[Any, Value] = {}
        self.large: list[tuple[onnx.TensorProto, NDArray[Any]]] = []
        """The constants whose contents are still to be stored."""
        proto.name = self._new()

    def __getattr__(self, operator: str) -> Callable[..., Any]:
        def add(*inputs: Any, outputs: int | None = None, **attributes: Any) -> Any:
            """With ``outputs``, return a list of so many."""
            names = [self._new() for _ in range(outputs or 1)]
            given = list(map(self.value, inputs))
            self.proto.node.append(helper.make_node(operator, given, names, **attributes))
            return names if outputs else names[0]

        return add

    def value(self, given: Any) -> Value:
        if isinstance(given, Value):
            return given
        array = np.asarray(given)
        key = repr(given) if array.size < 8 and not isinstance(given, np.ndarray) else self._new()
        if key not in self._constants:
            name = self._constants[key] = self._new()
            if array.nbytes < _LARGE_BYTES or array.dtype.kind == "U":
                array = array.astype(object) if array.dtype.kind == "U" else array
                self.proto.initializer.append(numpy_helper.from_array(array, name))
            else:
                kind = _type_of(array.dtype)
                tensor = self.proto.initializer.add(name=name, dims=array.shape, data_type=kind)
                self.large.append((tensor, array))
        return self._constants[key]

    def input(self, name: str, dtype: Any, shape: Any = ("N",), meaning: str = "") -> Value:
        self.proto.input.append(
            helper.make_tensor_value_info(name, _type_of(dtype), shape, meaning)
        )
        return Value(name)

    def output(self, name: str, value: Value, dtype: Any, shape: Any = ("N",)) -> None:
        self.proto.node.append(helper.make_node("Identity", [value], [name]))
        self.proto.output.append(helper.make_tensor_value_info(name, _type_of(dtype), shape))

    def cast(self, value: Value, dtype: Any) -> Value:
        return self.Cast(value, to=_type_of(dtype))

    def sum(self, value: Value, axis: int) -> Value:
        return self.ReduceSum(value, [axis], keepdims=0)

    def count(self, flags: Value, axis: int) -> Value:
        return self.sum(self.cast(flags, np.int64), axis)

    def column(self, matrix: Value, place: int) -> Value:
        return self.Reshape(self.Slice(matrix, [place], [place + 1], [1]), [-1])

    def sum_in_order(self, terms: Value) -> Value:
        """Add along axis 1 from first to last, which rounds as the kernels do."""
        return self.Gather(self.CumSum(terms, 1), -1, axis=1)

    def pair_products(self, vectors: Value) -> Value:
        """Return the sum of the elementwise products of all pairs along axis 1."""
        return self.sum_in_order(self.Mul(vectors, self.CumSum(vectors, 1, exclusive=1)))

    def places(self, wanted: Value, keys: list[bytes] | list[int], are_text: bool) -> Value:
        """Return the place of each of ``wanted`` among ``keys`` from 1, or else 0."""
        found = self.LabelEncoder(wanted, domain="ai.onnx.ml", default_int64=0)
        attributes, kinds = self.proto.node[-1].attribute, onnx.AttributeProto
        # Filled in place, since the helpers would check and copy each of millions.
        if are_text:
            attributes.add(name="keys_strings", type=kinds.STRINGS).strings.extend(keys or [b""])
        else:
            attributes.add(name="keys_int64s", type=kinds.INTS).ints.extend(keys or [0])
        attributes.add(name="values_int64s", type=kinds.INTS).ints.extend(
            range(1, len(keys) + 1) or [0]
        )
        return found

    def repeat(self, texts: Value, pattern: str, step: Callable[["Graph", Value], Value]) -> Value:
        """Take a ``step`` on flat ``texts`` for as long as any of them matches ``pattern``."""

        def any_matches(graph: Graph, current: Value) -> Value:
            return graph.Greater(graph.count(graph.matches(current, pattern), 0), 0)

        body = Graph(onnx.GraphProto(), self._numbers)
        body.input(self._new(), np.int64, ())
        body.input(self._new(), np.bool_, ())
        stepped = step(body, body.input(self._new(), str, [None]))
        body.output(self._new(), any_matches(body, stepped), np.bool_, ())
        body.output(self._new(), stepped, str, [None])
        return self.Loop(Value(), any_matches(self, texts), texts, body=body.proto)

    def matches(self, texts: Value, pattern: str) -> Value:
        return self.RegexFullMatch(texts, pattern=f"(?s){pattern}")

    def split(self, texts: Value, delimiter: str = "", **options: Any) -> Value:
        """Return the pieces along a new axis, padded with empty ones. By default blanks divide."""
        options = options | {"delimiter": delimiter} if delimiter else options
        return self.StringSplit(texts, outputs=2, **options)[0]

    def join(self, first: Any, *others: Any) -> Value:
        for other in others:
            first = self.StringConcat(first, other)
        return first

    def _new(self) -> Value:
        return Value(f"{OWN_NAMES}{next(self._numbers)}")


def _type_of(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(object if dtype is str else dtype))
