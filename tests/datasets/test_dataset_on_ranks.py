from pathlib import Path

import pytest
from launcher import run_pytest


@pytest.mark.slow_on_one_node
def test_on_ranks(nodes):
    run_pytest(Path(__file__).parent / "ranks", ranks=4, nodes=nodes)
