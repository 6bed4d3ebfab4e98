"""How many distinct keys a model's tables get from its data, judged by the first rows."""

import math
from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._checkpoint.strings import Strings
from mpips.data import hash_strings
from mpips.training import Model, Source, number_keys

_MOST_ENTRIES = 1 << 24
_BLOCK_ROWS = 1 << 12


class KeyGrowth:
    """Reads all ``rows``, or else enough of them to extrapolate by Heaps' law."""

    def __init__(self, model: Model, rows: int, batch_size: int, workers_a_node: int) -> None:
        self._all_rows, self._batch_size, self._workers = rows, batch_size, workers_a_node
        blocks: dict[str, list[NDArray[np.uint64]]] = defaultdict(list)
        self.rows = entries = 0
        self.is_whole = True
        for batch, by_table in model.keys_by_table():
            if entries > _MOST_ENTRIES:
                self.is_whole = False
                break
            self.rows, entries = self.rows + len(batch), entries + len(batch.keys)
            for name, keys in by_table.items():
                blocks[name].append(keys)
        self.entries_a_row = entries / max(self.rows, 1)
        self._keys = {name: np.concatenate(keys) for name, keys in blocks.items()}

    def distinct(self, table: str) -> int:
        return self._among(table, self.rows if self.is_whole else self._all_rows)

    def in_a_step(self, table: str, combined: bool) -> int:
        """Return the keys of a worker's batch, or of those of all workers of a node."""
        rows = self._batch_size * (self._workers if combined else 1)
        return self._among(table, min(rows, self._all_rows))

    def step_bytes(self, widths: dict[str, int]) -> int:
        """Return about what a worker holds of two steps' rows and gradients."""
        return 4 * sum(self.in_a_step(name, False) * (8 + width) for name, width in widths.items())

    def _among(self, table: str, rows: float) -> int:
        if (keys := self._keys.get(table)) is None or not len(keys):
            return 0
        if rows <= self.rows:
            return len(number_keys(keys[: math.ceil(len(keys) * rows / self.rows)])[0])
        half, whole = self._among(table, self.rows / 2), self._among(table, self.rows)
        return round(whole * (rows / self.rows) ** math.log2(whole / half))


def bytes_a_name(data: Source) -> float:
    """Return the mean length of the names of the first rows' keys; 0 if they have none."""
    names: list[Any] = []

    def note(strings: Any, keys: Any = None) -> Any:
        spelled = strings(np.arange(len(keys))) if callable(strings) else strings
        names.extend(Strings.of(spelled).to_list())
        return hash_strings(spelled) if keys is None else keys

    next(data.read(_BLOCK_ROWS, name_keys=note), None)
    return len("".join(set(names)).encode()) / max(len(set(names)), 1)
