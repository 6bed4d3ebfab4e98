"""Click logs drawn from a planted logistic model."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

_KEYS = 900_000
_ROWS_AT_ONCE = 1 << 14


class ClickLog:
    """Each row has one value of each field, of whose values a few are common.

    A field has so many ``values``, if that is given. Otherwise they range from few to many.
    """

    def __init__(self, fields: int, seed: int = 0, values: int | None = None) -> None:
        keys = fields * values if values else _KEYS
        self._random = np.random.default_rng(seed)
        self._starts = np.arange(fields) * (keys // fields)
        self._sizes = np.geomspace(values or 4, keys // fields, fields)
        self._weights = self._random.normal(0, 1.8 / np.sqrt(fields), keys)
        self._bias = -1.5 - self._weights[self._draw(1000)].sum(axis=1).mean()
        # Every key has as many digits, so that rows are alike in length.
        width = len(str(keys * 10 // 9 - 1))
        numbers = 10 ** (width - 1) + np.arange(keys, dtype=np.uint32)
        self._entries = np.tile(np.frombuffer(b" %s:1" % (b"0" * width), np.uint8), (keys, 1))
        for place in range(width):
            self._entries[:, width - place] += (numbers // 10**place % 10).astype(np.uint8)

    def write(self, path: Path, rows: int) -> tuple[NDArray[np.bool_], NDArray[np.float64]]:
        """Write new rows as LIBSVM; return their clicks, and the planted model's margins."""
        clicks, margins = np.empty(rows, np.bool_), np.empty(rows)
        with open(path, "wb") as file:
            for start in range(0, rows, _ROWS_AT_ONCE):
                count = min(_ROWS_AT_ONCE, rows - start)
                here, features = slice(start, start + count), self._draw(count)
                margins[here] = self._bias + self._weights[features].sum(axis=1)
                clicks[here] = margins[here] > self._random.logistic(size=count)
                labels = clicks[here].view(np.uint8) + ord("0")
                entries = self._entries.take(features, axis=0).reshape(count, -1)
                file.write(np.column_stack([labels, entries, np.full_like(labels, ord("\n"))]).data)
        return clicks, margins

    def _draw(self, rows: int) -> NDArray[np.int64]:
        """A log-uniform rank follows Zipf's law."""
        ranks = self._sizes ** self._random.random((rows, len(self._sizes)))
        return self._starts + ranks.astype(np.int64) - 1
