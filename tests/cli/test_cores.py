"""The ranks of a command that runs no job keep to their share of the cores."""

import os

from launcher import run_python

THREADS = """
import click, numpy, threadpoolctl
from mpips.training import _ranks as ranks
from mpips._cli import launch

with click.Context(click.Command("predict")):
    launch.share_work()
    if ranks.is_first():
        print(max(pool["num_threads"] for pool in threadpoolctl.threadpool_info()))
"""


def test_blas_gets_a_share_of_the_cores():
    cores = len(os.sched_getaffinity(0))
    done = run_python("-c", THREADS, ranks=2, env={"OPENBLAS_NUM_THREADS": cores})
    assert int(done.stdout) <= max(1, cores // 2)
