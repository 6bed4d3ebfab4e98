"""Sends pairs to the ranks that own their first keys."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mpips._models.mf.pairs import Collector, Pairs
from mpips.keys import Keys
from mpips.training._owners import send_to_owners
from mpips.training._ranking import Floats

if TYPE_CHECKING:
    from mpi4py import MPI

    from mpips.data import Batch

ROUND_PAIRS = 1 << 18
"""The most that a rank should send at once."""

Listed = tuple[Keys, Keys, Floats]


def listed(batch: Batch) -> Listed:
    return batch.keys[::2], batch.keys[1::2], batch.labels


def exchange(
    comm: MPI.Intracomm | None,
    rounds: Iterable[Listed],
    owners: Callable[[Keys], NDArray[Any]] | None = None,
) -> Pairs:
    """Return the pairs that this rank owns, of those in all ranks' ``rounds``. Collective.

    Without ``owners``, keys are spread evenly.
    """
    collector = Collector()
    for arrays in send_to_owners(comm, rounds, (np.uint64, np.uint64, np.float32), owners):
        collector.add(*arrays)
    return collector.pairs()
