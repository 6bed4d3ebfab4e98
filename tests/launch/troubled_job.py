"""A job that goes wrong: troubled_job.py TROUBLE SERVERS. The last worker is the culprit."""

import os
import signal
import sys
import time
from functools import partial

import numpy as np

import mpips

KEYS = np.arange(100)


class BrokenRule(mpips.optim.Rule):
    push_dim, state_dim = 1, 0

    def __init__(self, die):
        self.die = die

    def step(self, values, state, pushed):
        if self.die:  # with the rows locked
            os.kill(os.getpid(), signal.SIGKILL)
        raise ArithmeticError("the rule broke")


def fill_the_servers(ps):
    table, rows = ps.table("large", 256), np.ones((1000, 256), np.float32)
    for start in range(0, 1_000_000, 1000):
        table.push(start + np.arange(1000), rows)


def overflow(ps, trouble):
    """Two writes that each fit an int32, to an array, its BSP step or a cached table's rows."""
    large = np.full(100, 2**31 - 1)
    if trouble == "array-overflow":
        push = ps.array("counts", 100, "int32").push
    elif trouble == "step-overflow":
        push = ps.array("counts", 100, "int32", consistency=mpips.BSP()).push
    else:
        options = {"consistency": mpips.SSP(1), "key_range": mpips.KeyRange(0, 200)}
        push = partial(ps.table("counts", 1, "int32", cache_rows=100, **options).push, KEYS)
    if ps.rank == ps.size - 1:
        push(large)
        push(large)


def make_trouble(ps, trouble, table):
    match trouble:
        case "raise":
            raise ZeroDivisionError("the worker broke")
        case "exit":
            sys.exit(3)
        case "exit-0":
            sys.exit(0)
        case "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        case "input":
            raise mpips.errors.InputError("a.svm, line 3: no label")
        case "rule" | "rule-kill":
            table.push(KEYS, np.ones(100))
        case "stall":
            time.sleep(2)
        case "other-collective":
            ps.allreduce(1)


def work(ps):
    trouble = sys.argv[1]
    if trouble == "full":
        fill_the_servers(ps)
    if trouble.endswith("overflow"):
        overflow(ps, trouble)
    rule = BrokenRule(die=trouble == "rule-kill")
    table = ps.table("t", optimizer=rule, consistency=mpips.SSP(0))
    if trouble == "other-collective" and ps.rank < ps.size - 1:
        ps.barrier()
    if ps.rank == ps.size - 1:
        make_trouble(ps, trouble, table)
    ps.clock()
    table.pull(KEYS)
    ps.barrier()
    print("finished")


servers = int(sys.argv[2]) if sys.argv[2].isdigit() else sys.argv[2]
mpips.run(work, servers=servers, server_memory=os.environ.get("SERVER_MEMORY"))
