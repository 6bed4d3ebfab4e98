"""Click logs drawn from a planted logistic model."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

_FIRST_KEY = 100_000  # every key has six digits, so that rows are alike in length
_KEYS = 900_000
_ROWS_AT_ONCE = 1 << 14


class ClickLog:
    """Each row has one value of each field. A field has few or many, of which a few are common."""

    def __init__(self, fields: int, seed: int = 0) -> None:
        self._random = np.random.default_rng(seed)
        self._starts = np.arange(fields) * (_KEYS // fields)
        self._sizes = np.geomspace(4, _KEYS // fields, fields)
        self._weights = self._random.normal(0, 1.8 / np.sqrt(fields), _KEYS)
        self._bias = -1.5 - self._weights[self._draw(1000)].sum(axis=1).mean()
        digits = (_FIRST_KEY + np.arange(_KEYS)[:, None]) // 10 ** np.arange(5, -1, -1) % 10
        self._entries = np.tile(np.frombuffer(b" 000000:1", np.uint8), (_KEYS, 1))
        self._entries[:, 1:7] += digits.astype(np.uint8)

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
