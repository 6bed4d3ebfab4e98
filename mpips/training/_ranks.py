"""Keeps the ranks of one launch in agreement before and after ``mpips.run``."""

from collections.abc import Callable
from typing import TypeVar, cast

from mpips._launcher import world
from mpips.errors import InputError

T = TypeVar("T")


class AgreedError(InputError):
    """One rank's error, which every rank of the launch now raises."""


def is_first() -> bool:
    comm = world()
    return comm is None or comm.rank == 0


def first_fault(fault: str | None) -> str | None:
    """Return the ``fault`` of the lowest rank that brings one. Collective."""
    comm = world()
    return comm.allreduce(fault, lambda first, second: first or second) if comm else fault


def on_all(work: Callable[[], T]) -> T:
    """Return what ``work`` returns on this rank; if it fails on any, raise on all. Collective."""
    if world() is None:
        return work()
    try:
        result = work()
    except InputError as error:
        raise AgreedError(first_fault(str(error))) from None
    except Exception as error:
        first_fault(repr(error))
        raise
    if fault := first_fault(None):
        raise AgreedError(fault)
    return result


def on_first(work: Callable[[], T]) -> T:
    """Return on every rank what ``work`` returns on the first. Collective."""
    result = on_all(lambda: work() if is_first() else None)
    return cast(T, comm.bcast(result) if (comm := world()) else result)
