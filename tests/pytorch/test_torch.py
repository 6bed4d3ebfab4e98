from pathlib import Path

import pytest
from launcher import run_pytest

pytestmark = [pytest.mark.torch, pytest.mark.slow]
RANKS = Path(__file__).parent / "ranks"


def test_on_ranks(nodes):
    run_pytest(RANKS, ranks=3, nodes=nodes)
