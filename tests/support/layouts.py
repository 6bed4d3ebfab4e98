"""Runs jobs of any layout inside one launch, on as many of its ranks as they need."""

import functools
import time

from mpi4py import MPI

import mpips

WORLD = MPI.COMM_WORLD


def meet(comm):
    """Wait for every rank of ``comm`` without taking a core, and without telling mpips."""
    request = comm.Ibarrier()
    while not request.Test():
        time.sleep(0.002)


@functools.cache
def some_ranks(count):
    """Return a communicator of ``count`` ranks taken from both halves, so from both nodes."""
    assert count <= WORLD.size, f"this test needs {count} ranks"
    chosen = WORLD.rank < count // 2 or WORLD.rank >= WORLD.size - (count + 1) // 2
    return WORLD.Split(0 if chosen else MPI.UNDEFINED)


@functools.cache
def node_count():
    node = WORLD.Split_type(MPI.COMM_TYPE_SHARED)
    return WORLD.allreduce(int(node.rank == 0))


def run_job(fn, *, workers, servers="colocated", **options):
    """Return what ``fn`` returned on each worker, to every rank of the launch. Collective."""
    node_count()
    comm = some_ranks(workers if servers == "colocated" else 1 + servers + workers)
    result = None
    if comm != MPI.COMM_NULL:
        result = mpips.run(lambda ps: (ps.rank, fn(ps)), servers=servers, comm=comm, **options)
    meet(WORLD)
    results = dict(filter(None, WORLD.allgather(result)))
    return [results[rank] for rank in range(workers)]
