from pathlib import Path

from launcher import run_pytest


def test_on_ranks(nodes):
    run_pytest(Path(__file__).parent / "ranks", ranks=4, nodes=nodes)
