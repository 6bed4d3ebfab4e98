"""A click log whose values follow Zipf's law, and whose clicks depend on pairs of them too."""

import math
from pathlib import Path

import numpy as np

_KEYS, _RANK = 900_000, 4
_PAIRED_EVERY = 4  # of the fields, as in real logs only some interact
_CHUNK = 1 << 14
_FIRST_KEY = 100_000  # so that all have six digits


class PairLog:
    """Each row has a value of each field. Chunks are drawn from their numbers, and so repeat."""

    def __init__(self, fields: int = 39, largest: int | None = None) -> None:
        """Given the values of the ``largest`` field, keys may be too long for ``write``."""
        random, self.fields, largest = np.random.default_rng(0), fields, largest or _KEYS // fields
        self._starts = np.arange(fields) * largest
        self._log_sizes = np.log(np.geomspace(4, largest, fields), dtype=np.float32)
        self._weights = random.normal(0, fields**-0.5, _KEYS).astype(np.float32)
        pairs = math.comb(len(self._starts[::_PAIRED_EVERY]), 2)
        self._factors = random.normal(0, (pairs * _RANK) ** -0.25, (_KEYS, _RANK)).astype("f4")
        self._bias = -1.5 - self._margins(self._values(0)).mean()
        self._clicks: dict[int, np.ndarray] = {}

    def _values(self, chunk: int) -> np.ndarray:
        """A log-uniform rank follows Zipf's law."""
        draws = np.random.default_rng([1, chunk]).random((_CHUNK, self.fields), np.float32)
        return self._starts + np.exp(draws * self._log_sizes).astype(np.int64) - 1

    def _margins(self, values: np.ndarray) -> np.ndarray:
        values = values % _KEYS
        factors = self._factors.take(values.T[::_PAIRED_EVERY], axis=0)
        pairs = np.square(factors.sum(axis=0)) - np.square(factors).sum(axis=0)
        return self._weights.take(values).sum(axis=1) + pairs.sum(axis=1) / 2

    def chunk(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the keys of some rows, and their clicks."""
        values = self._values(number)
        if number not in self._clicks:
            noise = np.random.default_rng([2, number]).logistic(size=_CHUNK)
            self._clicks[number] = self._bias + self._margins(values) > noise
        return (values + _FIRST_KEY).view(np.uint64), self._clicks[number]

    @staticmethod
    def chunks(rows: int, held_out: bool = False) -> range:
        """Return the numbers of the chunks that make at least so many rows."""
        first = held_out << 30
        return range(first, first + -(-rows // _CHUNK))

    def write(self, path: Path, rows: int, held_out: bool = False) -> int:
        """Write at least ``rows`` as LIBSVM, and return how many."""
        with open(path, "wb") as file:
            for number in self.chunks(rows, held_out):
                keys, clicks = self.chunk(number)
                entries = np.tile(np.frombuffer(b" 000000:1", np.uint8), (*keys.shape, 1))
                for place in range(6):
                    entries[..., 6 - place] += (keys // 10**place % 10).astype(np.uint8)
                labels = clicks.view(np.uint8) + ord("0")
                ends = np.full_like(labels, ord("\n"))
                file.write(np.column_stack([labels, entries.reshape(_CHUNK, -1), ends]).data)
        return _CHUNK * len(self.chunks(rows))
