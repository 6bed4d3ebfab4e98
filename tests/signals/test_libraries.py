"""A stop signal ends in a save, whatever else the program is running."""

from pathlib import Path

import pytest
from launcher import run_python

import mpips

JOB = Path(__file__).with_name("stopped_with_children.py")
QUICK = [("fork", "SIGTERM"), ("forkserver", "SIGUSR1"), ("spawn", "SIGTERM")]
CASES = [
    pytest.param(method, name, marks=() if (method, name) in QUICK else pytest.mark.slow)
    for method in ("fork", "forkserver", "spawn")
    for name in ("SIGUSR1", "SIGTERM", "SIGINT")
]


@pytest.mark.parametrize(("method", "name"), CASES)
def test_children_outlive_the_signal_and_their_pool_still_ends_them(method, name, tmp_path):
    run_python(JOB, tmp_path, method, name, timeout=60, status=130 if name == "SIGINT" else 75)

    assert mpips.load(tmp_path)["t"].pull(0) == 1


@pytest.mark.slow
def test_a_pool_from_before_the_job_does_not_hang_it(tmp_path):
    run_python(JOB, tmp_path, "spawn", "SIGUSR1", "early", timeout=60, status=75)

    assert mpips.load(tmp_path)["t"].pull(0) == 1


READS_CSV = """
import io, os, signal, sys
import mpips

class SignalsAsItIsRead(io.BytesIO):
    def read(self, size=-1):
        os.kill(os.getpid(), signal.SIGTERM)
        return super().read(size)

def work(ps):
    from pyarrow import csv

    table = ps.table("t")
    table.push([0], [0])
    rows = csv.read_csv(SignalsAsItIsRead(b"a\\n" + b"1\\n" * 2_000_000))
    table.push([0], [len(rows)])
    ps.clock()

mpips.run(work, checkpoint_dir=sys.argv[1], server_memory="16M")
"""


def test_pyarrow_reads_on_and_the_step_is_saved(tmp_path):
    run_python("-c", READS_CSV, tmp_path, status=75)

    assert mpips.load(tmp_path)["t"].pull(0) == 2_000_000
