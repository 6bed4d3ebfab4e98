"""Exact sums on 64 ranks and on 8 hosts, and the messages and bytes of a step as ranks grow.

A step is a pull, a push and a clock on an SSP table. Each count is held against the model in
docs/internals/scaling.md. The hosts are network namespaces, which need root.
"""

import sys

import numpy as np
from harness import ROOT, Report, emit, on_ranks, read_answer, run
from launcher import mpi_name, mpiexec

import mpips
from mpips._transport.mailbox import Topic

KEYS, STEPS = 4096, 30
HEAD_BYTES = 80
"""What goes before the keys of each shard in a request."""


def count_steps(ps: mpips.Worker) -> None:
    table = ps.table("t", dtype="int32", consistency=mpips.SSP(0))
    keys, ones = np.arange(KEYS), np.ones(KEYS, np.int32)

    def counters() -> np.ndarray:
        servers, sent = ps.stats()["servers"], ps._session.job.mailbox.sent_by_topic
        sizes = sum(server["bytes_sent"] + server["bytes_received"] for server in servers)
        clocks = sum(sent[topic] for topic in (Topic.CLOCK, Topic.VIEW, Topic.CALL))
        return np.array([sent[Topic.ROWS], sizes, ps.size * clocks])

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
    crowded = on_ranks(__file__, "--on-rank", ranks=64)
    report.figure("64 ranks on one node: wrong sums", crowded["wrong"], at_most=0)
    per_host = ["-ppn", 2] if mpi_name() == "mpich" else ["--map-by", "ppr:2:node:oversubscribe"]
    hosts = [ROOT / "tests" / "support" / "netns-hosts.sh", 8, mpiexec(), "-n", 16, *per_host]
    spread = read_answer(run([*hosts, sys.executable, __file__, "--on-rank"], timeout=900).stdout)
    report.figure("16 ranks on 8 hosts: wrong sums", spread["wrong"], at_most=0)

    for nodes, each in (2, 1), (2, 8), (4, 4), (8, 4):
        found = on_ranks(__file__, "--on-rank", ranks=nodes * each, nodes=nodes)
        others = nodes - 1
        size = 2 * KEYS * (8 + 4) * others // nodes + others * each * (2 * HEAD_BYTES + 8)
        for label, counted, predicted in [
            ("requests that a worker sends", found["sent"], 2 * others),
            ("bytes of a worker's requests and replies", found["bytes"], size),
            ("messages to and from the scheduler", found["scheduler"], 2 * others),
        ]:
            title = f"{nodes} nodes of {each}: {label}"
            report.figure(title, counted, "a step", at_most=1.1 * predicted, model=predicted)
    report.finish()


if __name__ == "__main__":
    if sys.argv[1:] == ["--on-rank"]:
        mpips.run(count_steps, servers="colocated")
    else:
        main()
