"""A bounded, even sample of the keys that a worker uses, for rebalancing."""

import random

import numpy as np

from mpips.keys import Keys

SAMPLE_KEYS = 4096


class KeySample:
    """Keeps about one key in ``stride``, and doubles that whenever the sample is full."""

    def __init__(self) -> None:
        self.skip = 0
        """How many keys to pass over; callers lower it and ``take`` once it is negative."""
        self.stride = 64
        self._batches: list[Keys] = []
        self._count = 0
        self._random = random.Random(0)

    def take(self, keys: Keys) -> None:
        taken = keys[max(0, len(keys) + self.skip) :: self.stride].copy()
        # An uneven gap keeps the sample from falling in step with the batches.
        self.skip = self._random.randrange(self.stride)
        self._batches.append(taken)
        self._count += len(taken)
        while self._count > SAMPLE_KEYS:
            self._batches = [self.keys()[::2].copy()]
            self._count = len(self._batches[0])
            self.stride *= 2

    def keys(self) -> Keys:
        return np.concatenate([np.empty(0, np.uint64), *self._batches])
