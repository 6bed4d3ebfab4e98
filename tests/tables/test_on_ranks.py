"""Launches the suites in ranks/."""

import os
import sys
from pathlib import Path

import pytest
from launcher import SUPPORT, mpi_name, mpiexec, run, run_pytest

SUITE = Path(__file__).parent / "ranks"


def test_the_suite(nodes):
    run_pytest(SUITE, "-m", "not slow", ranks=8, nodes=nodes)


@pytest.mark.slow
def test_combining_in_more_layouts():
    """On four nodes, each of a node's servers combines the traffic with some of the others."""
    run_pytest(SUITE, "-m", "slow", ranks=6, nodes=2)
    chosen = "(uneven or ssp or own_order) and colocated"
    run_pytest(SUITE / "test_combine.py", "-k", chosen, ranks=8, nodes=4, env={"COLOCATED": 8})


def test_the_suite_with_messages_cut_into_kibibytes():
    chosen = "random_operations or any_shape or formulas or allreduce_returns or rows_move or scan"
    chosen += " or pull_and_a_push or (own_order and colocated)"
    run_pytest(SUITE, "-k", chosen, ranks=5, nodes=2, env={"MPIPS_CHUNK_BYTES": 1024})


@pytest.mark.slow
def test_more_histories(nodes):
    """The suite has already run seed 0."""
    seeded = f"{SUITE}/test_histories.py::test_no_read_breaks_the_guarantee"
    run_pytest(seeded, ranks=5, nodes=nodes, env={"HISTORY_SEEDS": "1 2 3"})


@pytest.mark.slow
def test_hosts_with_several_ranks_on_the_librarys_default_network():
    if os.geteuid() != 0:
        pytest.skip("network namespaces need root")
    per_host = ["-ppn", 2] if mpi_name() == "mpich" else ["--map-by", "ppr:2:node:oversubscribe"]
    launch = [SUPPORT / "netns-hosts.sh", 2, mpiexec(), "-n", 4, *per_host]
    assert "FAILED" not in run([*launch, sys.executable, "-m", "mpips", "doctor"]).stdout
