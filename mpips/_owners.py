"""Sends rows to the ranks that own them, so that all rows of one key meet."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from mpips._kernels.transport.slicing import mix
from mpips._waiting import wait_until
from mpips.keys import Keys

if TYPE_CHECKING:
    from mpi4py import MPI

Array = NDArray[Any]


def owners_of(keys: Keys, ranks: int) -> Array:
    """Return a rank for each key, spread evenly whatever the keys' pattern."""
    return (mix(np.ascontiguousarray(keys)) >> np.uint64(32)) * np.uint64(ranks) >> np.uint64(32)


class Route:
    """The way of this rank's rows to their ``owners``, and back. Every call is collective.

    A rank gives ``owners=None`` when it has no more rows. The route ``is_over`` if all do.
    """

    def __init__(self, comm: MPI.Intracomm, owners: Array | None) -> None:
        # NumPy sorts narrow integers in linear time.
        ranks = np.asarray(() if owners is None else owners, np.min_scalar_type(comm.size))
        self._comm, self._order = comm, np.argsort(ranks, kind="stable")
        self._sent = np.bincount(ranks, minlength=comm.size)
        announced, counts = self._sent - (owners is None), np.empty_like(self._sent)
        wait_until(comm.Ialltoall(announced, counts).Test)
        self._received, self.is_over = np.maximum(counts, 0), bool((counts < 0).all())

    def send(self, rows: Array) -> Array:
        """Return the rows that this rank owns: rank 0's first, and each rank's in their order."""
        return self._swap(rows[self._order], self._sent, self._received)

    def reply(self, answers: Array) -> Array:
        """Take an answer to each row that ``send`` returned; return those to this rank's rows."""
        arrived = self._swap(answers, self._received, self._sent)
        in_order = np.empty_like(arrived)
        in_order[self._order] = arrived
        return in_order

    def _swap(self, rows: Array, sent: Array, received: Array) -> Array:
        outgoing, width = np.ascontiguousarray(rows), math.prod(rows.shape[1:])
        incoming = np.empty((received.sum(), *rows.shape[1:]), rows.dtype)
        swap = self._comm.Ialltoallv((outgoing, sent * width), (incoming, received * width))
        wait_until(swap.Test)
        return incoming


def send_to_owners(
    comm: MPI.Intracomm | None,
    rounds: Iterable[Sequence[Array]],
    dtypes: Sequence[DTypeLike],
    owners: Callable[[Keys], Array] | None = None,
) -> Iterator[Sequence[Array]]:
    """Yield the rows that this rank owns, of all ranks' ``rounds``, a round at a time. Collective.

    A round is some columns of these ``dtypes``, the first of them keys. Ranks may have any number
    of rounds. ``owners`` gives each key's rank, by default as ``owners_of`` does.
    """
    if comm is None or comm.size == 1:
        yield from rounds
        return
    rounds, nothing = iter(rounds), [np.empty(0, dtype) for dtype in dtypes]
    while True:
        own = next(rounds, nothing)
        ranks = owners(own[0]) if owners else owners_of(own[0], comm.size)
        route = Route(comm, None if own is nothing else ranks)
        if route.is_over:
            return
        yield [route.send(np.asarray(*column)) for column in zip(own, dtypes, strict=True)]
