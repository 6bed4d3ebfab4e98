"""Collectives that move data between the workers that have not retired."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mpi4py import MPI

from mpips._tables import rebalance
from mpips._tables.access import ShardAccess
from mpips._transport.group_calls import broadcast, complete, gather, reducing
from mpips._transport.messages import Allreduce, BeginRebalance, EndRebalance
from mpips._worker.session import Session
from mpips.keys import KeyRange

_OPERATIONS = ("sum", "min", "max")


class Group:
    """The scheduler only says who takes part; the data goes from worker to worker."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._everyone = session.job.role_comm
        self._remaining: MPI.Intracomm | None = None

    def _comm(self, members: list[int] | None) -> MPI.Intracomm:
        if members is None:
            return self._everyone
        # Workers only ever leave, so their number identifies the group.
        if self._remaining is None or self._remaining.size != len(members):
            self.free()
            everyone = self._everyone.Get_group()
            group = everyone.Incl(members)
            self._remaining = self._everyone.Create_group(group)
            group.Free()
            everyone.Free()
        return self._remaining

    def free(self) -> None:
        if self._remaining is not None:
            self._remaining.Free()
            self._remaining = None

    def allreduce(self, value: Any, op: str) -> Any:
        if op not in _OPERATIONS:
            raise ValueError(f"allreduce: op is {op!r}; use 'sum', 'min' or 'max'")
        array = np.asarray(value)
        if array.dtype.kind not in "biuf":
            raise TypeError(f"allreduce takes real numbers of up to 64 bits, not {array.dtype}")
        members, dtypes = self._session.meet(Allreduce(op, array.shape, array.dtype.str))
        result = np.array(array, _common_type(set(map(np.dtype, dtypes))), order="C")
        comm, flat = self._comm(members), result.reshape(-1)
        # Some libraries compare unsigned numbers as signed, so those are shifted and sent so.
        shift = np.uint64(1 << 63) if result.dtype == np.uint64 and op != "sum" else None
        if shift:
            flat ^= shift
        complete(reducing(comm, flat.view(np.int64) if shift else flat, op=op))
        if shift:
            flat ^= shift
        return result if result.ndim or isinstance(value, np.ndarray) else result.item()

    def rebalance(self, access: ShardAccess, given: Sequence[KeyRange] | None) -> None:
        spec, servers = access.spec, len(access.maintenance)
        ranges = None if given is None else rebalance.checked_ranges(spec, given, servers)
        comm = self._comm(self._session.meet(BeginRebalance(spec.name, ranges)).workers)
        own_servers = range(comm.rank, servers, comm.size)
        if ranges is None:
            samples = rebalance.sample_stored(access, own_servers), rebalance.sample_traffic(access)
            chosen = None
            if gathered := gather(comm, samples, root=0):
                chosen = rebalance.even_ranges(spec.axis, servers, *zip(*gathered, strict=True))
            ranges = list(broadcast(comm, chosen, root=0))
        for server in own_servers:
            rebalance.move_rows(access, server, ranges)
        self._session.meet(EndRebalance(spec.name, ranges))
        access.use_ranges(ranges)


def _common_type(dtypes: set[np.dtype[Any]]) -> np.dtype[Any]:
    """Return a type that holds all of ``dtypes``, that MPI reduces, and whose sums seldom wrap."""
    common = np.result_type(*dtypes)
    if common.kind == "f" and all(dtype.kind != "f" for dtype in dtypes):
        raise TypeError("allreduce cannot join signed integers and uint64 exactly; use one type")
    if common.kind == "f":
        return np.promote_types(common, np.float32)
    return np.dtype(np.uint64 if common == np.uint64 else np.int64)
