"""How the ranks of a command begin, and how they end: together, and with one message."""

import os
import sys
from contextlib import ExitStack
from typing import NoReturn

import click

from mpips._guard.journal import Event, tell_guard
from mpips.training._ranks import is_first, world

BAD_INPUT = 2


def share_work() -> None:
    """Prepare the ranks of a command that runs no job. Collective.

    It raises if a launcher started the command several times over, and not as one job.
    """
    if comm := world():
        from mpi4py import MPI

        from mpips._launch.cores import limit_threads, share_of_cores
        from mpips._launch.refusals import refuse_separate_jobs

        refuse_separate_jobs()
        node, own = comm.Split_type(MPI.COMM_TYPE_SHARED), os.sched_getaffinity(0)
        threads = share_of_cores(own, node.allgather(own))
        node.Free()
        limit_threads(threads, click.get_current_context().with_resource(ExitStack()))


def fail(message: str) -> NoReturn:
    """Print ``message`` once, and end with status 2. Collective."""
    if is_first():
        click.echo(message, err=True)
        tell_guard(Event.REFUSED)
    if comm := world():
        comm.Barrier()  # a launcher may kill the rest as soon as one rank exits
    sys.exit(BAD_INPUT)


def end_all(status: int) -> NoReturn:
    """Exit, and end the ranks that would otherwise wait for this one."""
    if (comm := world()) and comm.size > 1:
        sys.stderr.flush()
        comm.Abort(status)
    sys.exit(status)
