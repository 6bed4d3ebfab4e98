"""Collectives on NumPy arrays, for any MPI communicator.

They wait without holding a core, and cut arrays of any size into bounded messages.
"""

from __future__ import annotations

import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice, pairwise
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from mpips._waiting import wait_until

if TYPE_CHECKING:
    from mpi4py import MPI

__all__ = ["allreduce", "average"]

# A chunk is still in the cache when it is summed and sent on.
_CHUNK_BYTES = 512 << 10
# Slabs in flight at once: while one is summed, the others travel.
_LANES = 3
# The highest tag that every MPI has.
_RING_TAG = 32767

# An operation in progress. It yields requests, and is resumed once they have completed.
_Transfers = Iterator[list["MPI.Request"]]


def allreduce(
    comm: MPI.Intracomm, array: NDArray[Any], algorithm: Literal["mpi", "ring"] = "mpi"
) -> None:
    """Replace ``array`` by its sum over all ranks. Collective.

    ``"mpi"`` calls the library. ``"ring"`` is a scatter-reduce and an all-gather between
    neighbours, by messages with tag 32767. Ranks that disagree on the size, the dtype or the
    algorithm all raise ``ValueError``.
    """
    _require_algorithm(algorithm)
    _require_writable(array, kinds="iufc", what="numbers")
    _require_same(comm, f"{array.size} elements of {array.dtype} by {algorithm!r}")
    work = np.require(array, _wire_type(array.dtype), ["C", "ALIGNED"])
    _complete(_sum(comm, work.reshape(-1), algorithm))
    if work is not array:
        array[...] = work


def average(comm: MPI.Intracomm, arrays: Iterable[NDArray[Any]], weight: float = 1.0) -> None:
    """Replace each array by its mean over all ranks, weighted by each rank's ``weight``.

    Collective. The values of a rank with weight 0 are ignored, even if they are NaN.
    """
    arrays = [arrays] if isinstance(arrays, np.ndarray) else list(arrays)
    for array in arrays:
        _require_writable(array, kinds="fc", what="floats")
    _require_same(comm, ", ".join(f"{array.dtype}{list(array.shape)}" for array in arrays))
    weights = _gather(comm, np.array(weight, np.float64))
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.sum() > 0):
        raise ValueError(
            f"weights must be finite, not negative and not all 0; the ranks gave {weights}"
        )
    share = float(weight / weights.sum())
    for dtype in dict.fromkeys(array.dtype for array in arrays):
        group = [array for array in arrays if array.dtype == dtype]
        ends = np.cumsum([array.size for array in group])
        packed = np.zeros(ends[-1], _wire_type(dtype))
        parts = np.split(packed, ends[:-1])
        if share:
            for array, part in zip(group, parts, strict=True):
                np.multiply(array, share, out=part.reshape(array.shape), dtype=packed.dtype)
        _complete(_sum(comm, packed, "mpi"))
        for array, part in zip(group, parts, strict=True):
            array[...] = part.reshape(array.shape)


def _require_algorithm(algorithm: str) -> None:
    if algorithm not in ("mpi", "ring"):
        raise ValueError(f"algorithm must be 'mpi' or 'ring', not {algorithm!r}")


def _require_writable(array: object, kinds: str, what: str) -> None:
    if not isinstance(array, np.ndarray) or array.dtype.kind not in kinds:
        found = array.dtype if isinstance(array, np.ndarray) else type(array).__name__
        raise TypeError(f"expected a NumPy array of {what}, not {found}")
    if not array.flags.writeable:
        raise ValueError("the array is read-only, but the result is written in place; pass a copy")


def _require_same(comm: MPI.Intracomm, description: str) -> None:
    """Raise on all ranks unless they give one description. Collective."""
    digests = _gather(comm, np.array(zlib.crc32(description.encode()), np.int64))
    if (others := np.flatnonzero(digests != digests[comm.rank])).size:
        raise ValueError(
            f"all ranks must pass the same, but rank {others[0]} differs from rank {comm.rank}, "
            f"which has {description}"
        )


def _wire_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """MPI has no portable half precision, and sums in native byte order only."""
    native = dtype.newbyteorder("=")
    return np.dtype(np.float32) if native == np.float16 else native


def _wait(requests: list[MPI.Request]) -> None:
    from mpi4py import MPI

    wait_until(partial(MPI.Request.Testall, requests))


def _complete(transfers: _Transfers) -> None:
    for requests in transfers:
        _wait(requests)


def _gather(comm: MPI.Intracomm, record: NDArray[Any]) -> NDArray[Any]:
    """Return every rank's small ``record``, stacked. Collective."""
    records = np.empty((comm.size, *record.shape), record.dtype)
    _wait([comm.Iallgather(record, records)])
    return records


def _sum(comm: MPI.Intracomm, flat: NDArray[Any], algorithm: str) -> _Transfers:
    """Sum a contiguous vector over the ranks, a slab of one chunk per rank at a time.

    The lanes take turns in a fixed order, so all ranks post their messages in the same order.
    """
    if comm.size == 1:
        return
    length = comm.size * max(1, _CHUNK_BYTES // flat.itemsize)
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


def _sum_by_library(comm: MPI.Intracomm, slab: NDArray[Any]) -> _Transfers:
    from mpi4py import MPI

    yield [comm.Iallreduce(MPI.IN_PLACE, slab)]


def _sum_by_ring(comm: MPI.Intracomm, slab: NDArray[Any]) -> _Transfers:
    rank, size = comm.rank, comm.size
    chunks = [slab[lo:hi] for lo, hi in pairwise(slab.size * i // size for i in range(size + 1))]
    scratch = np.empty_like(chunks[-1])
    # After size - 1 hops a chunk has met every rank's term; as many more carry the sum round.
    for hop in range(2 * (size - 1)):
        outgoing, incoming = chunks[(rank - hop) % size], chunks[(rank - hop - 1) % size]
        summing = hop < size - 1
        landing = scratch[: incoming.size] if summing else incoming
        yield [
            comm.Irecv(landing, (rank - 1) % size, _RING_TAG),
            comm.Isend(outgoing, (rank + 1) % size, _RING_TAG),
        ]
        if summing:
            incoming += landing
