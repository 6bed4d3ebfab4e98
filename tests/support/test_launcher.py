import sys
from pathlib import Path

import pytest
from launcher import Job, run_pytest

SUITE = Path(__file__).parent / "ranks"


def test_nodes_share_no_memory(nodes):
    run_pytest(SUITE, ranks=4, nodes=nodes, env={"EXPECTED_NODES": nodes})


def test_a_skip_on_the_ranks_fails_in_ci():
    with pytest.raises(AssertionError, match="a skipped test is a failure"):
        run_pytest(SUITE, ranks=1, env={"CI": "true"})


def is_running(pid):
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


def test_a_hang_fails_and_leaves_no_rank_behind():
    hang = "import time; print('up', flush=True); time.sleep(600)"
    with Job([sys.executable, "-c", hang], ranks=2) as job:
        job.wait_until(lambda: job.stdout.count("up") == 2)
        pids = job.rank_pids()
        with pytest.raises(AssertionError, match="still ran after"):
            job.wait(timeout=0.01)

    assert sorted(pids) == [0, 1]
    assert not any(map(is_running, pids.values()))
