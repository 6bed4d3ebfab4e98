"""Dividing the work of looking at an input among the workers, so that each file is read once."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from mpips.errors import InputError

Task = TypeVar("Task")
Result = TypeVar("Result")


def share_out(ps: Any, work: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """Return ``work(task)`` for each task. Collective, unless ``ps`` is None.

    Each worker does some neighbouring tasks. If one meets bad input, all raise its error.
    """
    if ps is None or ps.size == 1 or not tasks:
        return list(map(work, tasks))
    begin, end = (-(-len(tasks) * rank // ps.size) for rank in (ps.rank, ps.rank + 1))
    try:
        mine: list[Result] | InputError = list(map(work, tasks[begin:end]))
    except InputError as error:
        mine = error
    if not all_are_running(ps):  # this also sleeps until all have come, where MPI would spin
        return list(map(work, tasks))
    results: list[Result] = []
    for share in ps.comm.allgather(mine):
        if isinstance(share, InputError):
            raise share
        results += share
    return results


def all_are_running(ps: Any) -> bool:
    """Say whether no worker's function has returned. Collective."""
    return bool(ps.size == 1 or ps.allreduce(1) == ps.size)


def all_have(ps: Any, have: bool) -> bool:
    """Say whether every worker has something already. Collective, unless ``ps`` is None."""
    return have if ps is None or ps.size == 1 else bool(ps.allreduce(int(have), "min"))
