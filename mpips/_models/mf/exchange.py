"""Sends pairs to the ranks that own their first keys."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mpips._answers.ranking import Floats
from mpips._kernels.transport.slicing import mix
from mpips._models.mf.pairs import Collector, Pairs
from mpips._waiting import wait_until
from mpips.keys import Keys

if TYPE_CHECKING:
    from mpi4py import MPI

    from mpips.data import Batch

ROUND_PAIRS = 1 << 18
"""The most that a rank should send at once."""

Listed = tuple[Keys, Keys, Floats]
_NOTHING = np.empty(0, np.uint64), np.empty(0, np.uint64), np.empty(0, np.float32)


def listed(batch: Batch) -> Listed:
    return batch.keys[::2], batch.keys[1::2], batch.labels


def draws(keys: Keys, salt: int) -> NDArray[np.float64]:
    """Return a random number from 0 to 1 for each key; the same on every rank."""
    return (mix(mix(np.ascontiguousarray(keys)) + np.uint64(salt)) >> np.uint64(11)) * 2.0**-53


def exchange(
    comm: MPI.Intracomm | None,
    rounds: Iterable[Listed],
    owners: Callable[[Keys], NDArray[Any]] | None = None,
) -> Pairs:
    """Return the pairs that this rank owns, of those in all ranks' ``rounds``. Collective.

    Without ``owners``, keys are spread evenly.
    """
    collector = Collector()
    if comm is not None and comm.size > 1:
        rounds = _received(comm, iter(rounds), owners or partial(_spread, comm.size))
    for arrays in rounds:
        collector.add(*arrays)
    return collector.pairs()


def _spread(ranks: int, keys: Keys) -> NDArray[Any]:
    return (mix(np.ascontiguousarray(keys)) >> np.uint64(32)) * np.uint64(ranks) >> np.uint64(32)


def _received(
    comm: MPI.Intracomm, rounds: Iterator[Listed], owners: Callable[[Keys], NDArray[Any]]
) -> Iterator[Listed]:
    while True:
        own = next(rounds, None)
        arrays: Sequence[NDArray[Any]] = own or _NOTHING
        targets = owners(arrays[0]).astype(np.min_scalar_type(comm.size))
        order = np.argsort(targets, kind="stable")
        sent = np.bincount(targets, minlength=comm.size)
        # A rank that has no more to send says so with a count of -1.
        announced, counts = sent - (own is None), np.empty_like(sent)
        wait_until(comm.Ialltoall(announced, counts).Test)
        if (counts < 0).all():
            return
        counts = np.maximum(counts, 0)
        first, second, values = (np.empty(counts.sum(), array.dtype) for array in _NOTHING)
        for array, incoming in zip(arrays, (first, second, values), strict=True):
            outgoing = array[order].astype(incoming.dtype, copy=False)
            wait_until(comm.Ialltoallv((outgoing, sent), (incoming, counts)).Test)
        yield first, second, values
