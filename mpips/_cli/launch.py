"""Keeps the ranks of one launch speaking with one voice before the job starts."""

import logging
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import click

if TYPE_CHECKING:
    from mpi4py import MPI

T = TypeVar("T")

BAD_INPUT = 2
_RANK_VARIABLES = ("PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK")
_ranks_agreed = False


def world() -> "MPI.Intracomm | None":
    """Return the world if a launcher started this process; otherwise leave MPI alone."""
    if not any(name in os.environ for name in _RANK_VARIABLES):
        return None
    from mpi4py import MPI

    return MPI.COMM_WORLD


def is_first() -> bool:
    comm = world()
    return comm is None or comm.rank == 0


def on_first(check: Callable[[], T], last: bool = True) -> T:
    """Return on every rank what ``check`` returns on the first. Collective.

    A rank that fails before it gets here calls ``fail``, which ends the ranks that wait here.
    ``last`` says that no such meeting follows.
    """
    global _ranks_agreed
    result = _agree(None, check() if is_first() else None)
    _ranks_agreed = last
    return result


def abort_others(status: int) -> None:
    """End the ranks that would otherwise wait for this one."""
    if (comm := world()) and comm.size > 1:
        sys.stderr.flush()
        comm.Abort(status)


def fail(message: str) -> NoReturn:
    """End with status 2, having printed ``message`` once however many ranks found the fault."""
    if _ranks_agreed:
        click.echo(message, err=True)
    else:
        _agree(message, None)
    sys.exit(BAD_INPUT)


def _agree(error: str | None, result: Any) -> Any:
    comm = world()
    reports = comm.allgather(error) if comm else [error]
    if errors := [report for report in reports if report is not None]:
        if is_first():
            click.echo(errors[0], err=True)
        if comm:
            comm.Barrier()  # a launcher may kill the rest as soon as one rank exits
        sys.exit(BAD_INPUT)
    return comm.bcast(result) if comm else result


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        level = "warning: " if record.levelno == logging.WARNING else ""
        return f"mpips: {level}{super().format(record)}"


def start_logging(quiet: bool = False) -> None:
    """Send the package's log to standard error."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    logger = logging.getLogger("mpips")
    logger.handlers = [handler]
    logger.setLevel(logging.WARNING if quiet else logging.INFO)
