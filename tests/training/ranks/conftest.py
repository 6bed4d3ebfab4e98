from functools import partial

import pytest
from mpi4py import MPI

import mpips


@pytest.fixture
def train():
    """``mpips.train`` with small servers, which start quickly."""
    return partial(mpips.train, server_memory="32M")


@pytest.fixture
def folder(tmp_path):
    """An empty folder that all ranks share."""
    yield MPI.COMM_WORLD.bcast(tmp_path)
    MPI.COMM_WORLD.Barrier()
