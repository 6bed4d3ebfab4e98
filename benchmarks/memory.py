"""Bytes a key of an FTRL table while it grows to 50 million keys, and what an idle rank costs.

Memory is the rise of the process's peak resident set, so it includes the moments of growth.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from harness import Report, emit, megabytes, on_ranks, reset_peak_memory

import mpips

BATCH = 10_000
LEAST_KEYS, MOST_KEYS = 1_000_000, 50_000_000
START_UP_SECONDS, IDLE_SECONDS = 2, 3


def grow(ps: mpips.Worker) -> None:
    keys, gradient = np.arange(BATCH), np.ones(BATCH, np.float32)
    ps.table("warm-up", optimizer=mpips.optim.FTRL(0.1)).push(keys[:100], gradient[:100])
    before, each = reset_peak_memory(), []
    table = ps.table("weights", optimizer=mpips.optim.FTRL(0.1))
    for stored in range(BATCH, MOST_KEYS + 1, BATCH):
        table.push(keys + stored, gradient)
        if stored >= LEAST_KEYS:
            each.append((megabytes("VmHWM") - before) * 2**20 / stored)
    assert len(table) == MOST_KEYS
    emit({"most": max(each), "least": min(each)})


def idle() -> None:
    """All ranks but one worker wait for it: the scheduler, a server, and a worker in a barrier."""
    from mpi4py import MPI

    def work(ps: mpips.Worker) -> None:
        ps.table("t", consistency=mpips.SSP(1))
        time.sleep((START_UP_SECONDS + IDLE_SECONDS) * (ps.rank == 0))
        ps.barrier()

    def watch() -> float:
        time.sleep(START_UP_SECONDS)
        start = time.process_time()
        time.sleep(IDLE_SECONDS)
        return (time.process_time() - start) / IDLE_SECONDS

    MPI.COMM_WORLD.Barrier()
    # The scheduler and the server run no function of ours, so a thread reads their clocks.
    with ThreadPoolExecutor(1) as pool:
        share = pool.submit(watch)
        mpips.run(work, servers=1)
    if shares := MPI.COMM_WORLD.gather(share.result()):
        emit(100 * max(shares))


def main() -> None:
    report = Report("memory")
    each = on_ranks(__file__, "grow")
    label = "FTRL, dim 1: most bytes a key, from 1 to 50 million keys"
    report.figure(label, each["most"], "bytes", at_most=48, least=round(each["least"], 1))
    for place, nodes in ("one node", 1), ("TCP", 2):
        share = on_ranks(__file__, "idle", ranks=4, nodes=nodes)
        report.figure(f"the busiest idle rank, {place}", share, "% of a core", at_most=5)
    report.finish()


if __name__ == "__main__":
    {"grow": lambda: mpips.run(grow), "idle": idle, "main": main}[[*sys.argv, "main"][1]]()
