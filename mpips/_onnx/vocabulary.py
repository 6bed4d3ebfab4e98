"""The keys that a model knows, each with its place in the graph's tables."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._checkpoint import SavedModel
from mpips._onnx.graph import Graph, Value
from mpips.data.tables.arrow import pa, pc
from mpips.errors import InputError
from mpips.keys import Keys

_MOST_BYTES = 1_900_000_000  # ONNX keeps strings in the graph, which must stay below 2 GiB
_BYTES_BESIDE_A_NAME = 8


class Vocabulary:
    """Place 0 is for every unknown key, and has zeros in each table."""

    def __init__(self, model: SavedModel, tables: Sequence[Any]) -> None:
        scanned = (keys for table in tables for keys, _ in table.scan())
        keys = np.sort(np.concatenate([np.empty(0, np.uint64), *scanned]))
        self._model, self._keys = model, keys[np.append(True, keys[1:] != keys[:-1])[: len(keys)]]

    def places(self, keys: Keys) -> NDArray[np.int64]:
        places = self._keys.searchsorted(keys, "right")
        return np.where(places > self._keys.searchsorted(keys), places, 0)

    def rows(self, table: Any) -> NDArray[Any]:
        rows = np.zeros((len(self._keys) + 1, table.dim), table.dtype)
        table.pull(self._keys, rows[1:], default=0)
        return rows

    def by_number(self, graph: Graph, keys: Value) -> Value:
        self._require_room(10 * len(self._keys))
        return graph.places(keys, self._keys.view(np.int64).tolist(), are_text=False)

    def by_name(self, graph: Graph, names: Value) -> Value:
        self._require_room(self._names.buffers()[2].size)
        return graph.places(names, self._names.to_pylist(), are_text=True)

    @cached_property
    def alphabet(self) -> set[str]:
        """The characters of the names that are not ASCII."""
        text = np.frombuffer(self._names.buffers()[2], np.uint8)
        return set(text[text > 127].tobytes().decode(errors="ignore"))

    def has_long_number(self, prefix: str) -> bool:
        """Say whether a column has a whole number that a double may not hold."""
        return bool(pc.any(pc.starts_with(self._long_numbers, prefix)).as_py())

    @cached_property
    def _long_numbers(self) -> Any:
        return self._names.filter(pc.match_substring_regex(self._names, r"=-?(9|\d\d+)\d{15}$"))

    @cached_property
    def _names(self) -> Any:
        strings, named = self._model._names.look_up(self._keys)
        if not named.all():
            raise InputError(
                f"{np.count_nonzero(~named):,} keys of {self._model.path.parent} have no names, by "
                "which alone a graph could find them; export to .npz or .parquet"
            )
        buffers = [None, pa.py_buffer(strings.offsets), pa.py_buffer(strings.text)]
        return pa.Array.from_buffers(pa.large_binary(), len(strings), buffers)

    def _require_room(self, size: int) -> None:
        if size + _BYTES_BESIDE_A_NAME * len(self._keys) > _MOST_BYTES:
            raise InputError(
                f"the {len(self._keys):,} keys of this model do not fit in the 2 GiB of an ONNX "
                "graph; train with --admit-after or --max-rows, or export to .parquet"
            )
