"""Exact sums on 64 ranks and on 8 hosts, and the messages and bytes of a step as ranks grow.

A step is a pull, a push and a clock on an SSP table. Each count is held against the model in
docs/scaling.md. The hosts are network namespaces, which need root.
"""

import sys

import numpy as np
from harness import ROOT, Report, emit, on_ranks, read_answer, run
from launcher import mpi_name, mpiexec

import mpips

KEYS, STEPS = 4096, 10
ENVELOPE_BYTES = 104


def count_steps(ps: mpips.Worker) -> dict[str, float]:
    table = ps.table("t", dtype="int32", consistency=mpips.SSP(0))
    keys, ones = np.arange(KEYS), np.ones(KEYS, np.int32)
    mailbox = ps._session.job.mailbox

    def counters() -> np.ndarray:
        servers = ps.stats()["servers"]
        sizes = sum(server["bytes_sent"] + server["bytes_received"] for server in servers)
        return np.array([sum(mailbox.sent), mailbox.received, sizes])

    ps.barrier()
    before = counters()
    for _ in range(STEPS):
        table.pull(keys)
        table.push(keys, ones)
        ps.clock()
    table.pull([])
    sent, received, sizes = ps.allreduce((counters() - before) / STEPS) / ps.size
    ps.barrier()
    wrong = ps.allreduce(np.count_nonzero(table.pull(keys) != STEPS * ps.size))
    return {"sent": sent, "bytes": sizes, "wrong": wrong, "workers": ps.size, "received": received}


def on_rank(servers: str) -> None:
    from mpi4py import MPI

    from mpips._transport.mailbox import Mailbox

    closing, handled = Mailbox.close, []

    def close(mailbox: Mailbox) -> None:
        handled.append(sum(mailbox.sent) + mailbox.received)
        closing(mailbox)

    Mailbox.close = close
    layout = int(servers) if servers.isdigit() else servers
    global STEPS
    found = mpips.run(count_steps, servers=layout)
    # A second job of twice the steps: the difference leaves out starting and ending.
    STEPS *= 2
    mpips.run(count_steps, servers=layout)
    results = MPI.COMM_WORLD.gather(found)
    if results:
        emit(results[-1] | {"scheduler": (handled[1] - handled[0]) / (STEPS / 2)})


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
    on_rank(sys.argv[1]) if sys.argv[1:] else main()
