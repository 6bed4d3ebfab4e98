"""Exact sums on 64 ranks and on 8 hosts, and the messages and bytes of a step as ranks grow.

A step is a pull, a push and a clock on an SSP table. Each count is held against the model in
docs/scaling.md. The hosts are network namespaces, which need root.
"""

import sys

import numpy as np
from harness import ROOT, Report, emit, on_ranks, read_answer, run
from launcher import mpi_name, mpiexec

import mpips

KEYS, STEPS = 4096, 30
ENVELOPE_BYTES = 104


def count_steps(ps: mpips.Worker) -> None:
    table = ps.table("t", dtype="int32", consistency=mpips.SSP(0))
    keys, ones = np.arange(KEYS), np.ones(KEYS, np.int32)

    def counters() -> np.ndarray:
        stats = ps.stats()
        requests = sum(server["messages"] for server in stats["servers"])
        sizes = sum(server["bytes_sent"] + server["bytes_received"] for server in stats["servers"])
        # What a worker receives is a server's reply, or else comes from the scheduler.
        told, heard = stats["scheduler_messages"], ps._session.job.mailbox.received - requests
        return np.array([requests + told, sizes, ps.size * (told + heard)])

    ps.barrier()
    before = counters()
    for _ in range(STEPS):
        table.pull(keys)
        table.push(keys, ones)
        ps.clock()
    sent, sizes, scheduler = ps.allreduce((counters() - before) / STEPS) / ps.size
    ps.barrier()
    wrong = int(ps.allreduce(np.count_nonzero(table.pull(keys) != STEPS * ps.size)))
    if ps.rank == 0:
        emit({"sent": sent, "bytes": sizes, "scheduler": scheduler, "wrong": wrong})


def main() -> None:
    report = Report("scaling")
    crowded = on_ranks(__file__, "colocated", ranks=64)
    report.figure("64 ranks on one node: wrong sums", crowded["wrong"], at_most=0)
    per_host = ["-ppn", 2] if mpi_name() == "mpich" else ["--map-by", "ppr:2:node:oversubscribe"]
    hosts = [ROOT / "tests" / "netns-hosts.sh", 8, mpiexec(), "-n", 16, *per_host]
    spread = read_answer(run([*hosts, sys.executable, __file__, "colocated"], timeout=900).stdout)
    report.figure("16 ranks on 8 hosts: wrong sums", spread["wrong"], at_most=0)

    for servers, workers in (1, 2), (2, 5), (4, 11), (8, 23):
        ranks = 1 + servers + workers
        found = on_ranks(__file__, servers, ranks=ranks, nodes=ranks)
        size = 2 * KEYS * (8 + 4) + 2 * servers * ENVELOPE_BYTES
        for label, counted, predicted in [
            ("messages that a worker sends", found["sent"], 2 * servers + 1),
            ("bytes of a worker's requests and replies", found["bytes"], size),
            ("messages to and from the scheduler", found["scheduler"], 2 * workers),
        ]:
            title = f"{servers} servers, {workers} workers: {label}"
            report.figure(title, counted, "a step", at_most=1.1 * predicted, model=predicted)
    report.finish()


if __name__ == "__main__":
    if layout := "".join(sys.argv[1:]):
        mpips.run(count_steps, servers=int(layout) if layout.isdigit() else layout)
    else:
        main()
