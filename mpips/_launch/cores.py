"""Keeps a rank's numerical libraries to its share of the node's cores."""

import os
import sys
from collections import Counter
from contextlib import ExitStack
from functools import lru_cache
from typing import Any

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# A serving thread gives up the GIL at each MPI call and waits this long to get it back.
_SWITCH_SECONDS = 200e-6


def share_of_cores(own: set[int], workers: list[set[int]]) -> int:
    """Return how many of the cores in ``own`` are this rank's, given those of each worker."""
    users = Counter(core for cores in workers for core in cores)
    return max(1, int(sum(1 / max(1, users[core]) for core in own) + 1e-9))


def limit_threads(threads: int, cleanup: ExitStack) -> None:
    """Lower the thread pools of BLAS and OpenMP, loaded or yet to be, until ``cleanup``."""
    for pool in _thread_pools(len(sys.modules)):
        if (before := pool.num_threads) and before > threads:
            pool.set_num_threads(threads)
            cleanup.callback(pool.set_num_threads, before)
    for variable in _THREAD_VARIABLES:
        if variable not in os.environ:
            os.environ[variable] = str(threads)
            cleanup.callback(os.environ.pop, variable, None)


@lru_cache(1)
def _thread_pools(modules: int) -> list[Any]:
    """Looking for them takes milliseconds, and only an import brings a new one."""
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().lib_controllers)


def favour_serving_thread(cleanup: ExitStack) -> None:
    cleanup.callback(sys.setswitchinterval, sys.getswitchinterval())
    sys.setswitchinterval(min(_SWITCH_SECONDS, sys.getswitchinterval()))
