from pathlib import Path

import pytest
from launcher import run_pytest, run_python

RANKS = Path(__file__).parent / "ranks"


def test_on_ranks(nodes):
    run_pytest(RANKS, ranks=3, nodes=nodes)


@pytest.mark.slow
def test_on_up_to_eight_ranks():
    run_pytest(RANKS, ranks=8)


def test_import_needs_neither_torch_nor_mpi():
    run_python(
        "-c", "import sys, mpips.collectives; assert not {'torch', 'mpi4py.MPI'} & set(sys.modules)"
    )
