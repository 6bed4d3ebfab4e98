"""Running part of a test on fewer ranks than were launched."""

from contextlib import contextmanager

from mpi4py import MPI

from mpips._waiting import wait_until


@contextmanager
def first_ranks(count):
    """Yield a communicator on the first ``count`` ranks; the others get a false one, and sleep."""
    world = MPI.COMM_WORLD
    comm = world.Split(0 if world.rank < count else MPI.UNDEFINED)
    yield comm
    comm.free()
    wait_until(world.Ibarrier().Test)
