import os

import pytest
from mpi4py import MPI


@pytest.mark.mpi(min_size=4)
def test_ranks_are_dealt_to_nodes_in_blocks():
    world = MPI.COMM_WORLD
    neighbours = world.Split_type(MPI.COMM_TYPE_SHARED).allgather(world.rank)
    each = world.size // int(os.environ["EXPECTED_NODES"])

    first = world.rank // each * each
    assert neighbours == list(range(first, first + each))
