"""Launches the tests of ``mpips.train`` and of validation, which hold on any number of ranks."""

from pathlib import Path

import pytest
from launcher import run_pytest

RANKS = Path(__file__).parent / "ranks"


def test_from_python():
    run_pytest(RANKS, "-k", "not test_validation or best_epoch_is_kept and linear", ranks=None)


@pytest.mark.slow
def test_validation():
    run_pytest(RANKS / "test_validation.py", ranks=None)


@pytest.mark.slow
def test_under_a_launcher(tmp_path):
    """Two ranks share a node, and the third reaches them by TCP."""
    run_pytest(RANKS, "-k", "not one_rank", ranks=3, nodes=2, cwd=tmp_path)
    assert not list(tmp_path.iterdir())
