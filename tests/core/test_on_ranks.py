"""Launches the suites in ranks/."""

from pathlib import Path

import pytest
from launcher import run_pytest

SUITE = Path(__file__).parent / "ranks"


def test_the_suite(nodes):
    run_pytest(SUITE, ranks=8, nodes=nodes, timeout=600)


def test_the_suite_with_messages_cut_into_kibibytes():
    chosen = "random_operations or any_shape or formulas or allreduce_returns or rows_move or scan"
    run_pytest(SUITE, "-k", chosen, ranks=5, nodes=2, env={"MPIPS_CHUNK_BYTES": 1024})


@pytest.mark.slow
def test_more_histories(nodes):
    run_pytest(SUITE / "test_histories.py", ranks=5, nodes=nodes, env={"HISTORY_SEEDS": 4})
