"""Non-blocking collectives and quiet waits on a bare communicator. Importing starts no MPI."""

from __future__ import annotations

import zlib
from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import islice, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mpips._transport import limits
from mpips._waiting import wait_until

if TYPE_CHECKING:
    from mpi4py import MPI

# A chunk is still in the cache when it is summed and sent on.
_CACHED_BYTES = 512 << 10
# Slabs in flight at once: while one is summed, the others travel.
_LANES = 3
# The highest tag that every MPI has.
_RING_TAG = 32767

# An operation in progress. It yields requests, and is resumed once they have completed.
Transfers = Iterator[list["MPI.Request"]]


def require_algorithm(algorithm: str) -> None:
    if algorithm not in ("mpi", "ring"):
        raise ValueError(f"algorithm must be 'mpi' or 'ring', not {algorithm!r}")


def require_same(comm: MPI.Intracomm, description: str) -> None:
    """Raise on all ranks unless they give one description. Collective."""
    digests = allgather(comm, np.array(zlib.crc32(description.encode()), np.int64))
    if (others := np.flatnonzero(digests != digests[comm.rank])).size:
        raise ValueError(
            f"all ranks must pass the same, but rank {others[0]} differs from rank {comm.rank}, "
            f"which has {description}"
        )


def wait_for(requests: list[MPI.Request]) -> None:
    from mpi4py import MPI

    wait_until(partial(MPI.Request.Testall, requests))


def complete(transfers: Transfers) -> None:
    for requests in transfers:
        wait_for(requests)


def allgather(comm: MPI.Intracomm, record: NDArray[Any]) -> NDArray[Any]:
    """Return every rank's small ``record``, stacked. Collective."""
    records = np.empty((comm.size, *record.shape), record.dtype)
    wait_for([comm.Iallgather(record, records)])
    return records


def summing(comm: MPI.Intracomm, flat: NDArray[Any], algorithm: str) -> Transfers:
    """Sum a contiguous vector over the ranks, a slab of one chunk per rank at a time.

    The lanes take turns in a fixed order, so all ranks post their messages in the same order.
    """
    if comm.size == 1:
        return
    chunk_bytes = min(_CACHED_BYTES, limits.CHUNK_BYTES // comm.size)
    length = comm.size * max(1, chunk_bytes // flat.itemsize)
    sum_slab = _sum_by_ring if algorithm == "ring" else _sum_by_library
    waiting = (sum_slab(comm, flat[at : at + length]) for at in range(0, flat.size, length))
    lanes = deque((slab, next(slab)) for slab in islice(waiting, _LANES))
    while lanes:
        slab, requests = lanes.popleft()
        yield requests
        if following := next(slab, None):
            lanes.append((slab, following))
        elif fresh := next(waiting, None):
            lanes.append((fresh, next(fresh)))


def _sum_by_library(comm: MPI.Intracomm, slab: NDArray[Any]) -> Transfers:
    from mpi4py import MPI

    yield [comm.Iallreduce(MPI.IN_PLACE, slab)]


def _sum_by_ring(comm: MPI.Intracomm, slab: NDArray[Any]) -> Transfers:
    rank, size = comm.rank, comm.size
    chunks = [slab[lo:hi] for lo, hi in pairwise(slab.size * i // size for i in range(size + 1))]
    scratch = np.empty_like(chunks[-1])
    # After size - 1 hops a chunk has met every rank's term; as many more carry the sum round.
    for hop in range(2 * (size - 1)):
        outgoing, incoming = chunks[(rank - hop) % size], chunks[(rank - hop - 1) % size]
        adding = hop < size - 1
        landing = scratch[: incoming.size] if adding else incoming
        yield [
            comm.Irecv(landing, (rank - 1) % size, _RING_TAG),
            comm.Isend(outgoing, (rank + 1) % size, _RING_TAG),
        ]
        if adding:
            incoming += landing
