"""Every worker adds to two rows, and then all read the same sums.

mpiexec -n 4 python jobs/hello.py
"""

import socket

import mpips


def greet(ps: mpips.Worker) -> None:
    counts = ps.table("counts", dtype="int64")
    counts.push([0, 2**64 - 1], [1, ps.rank + 1])
    ps.barrier()
    workers, total = counts.pull([0, 2**64 - 1])[:, 0]
    where = f"worker {ps.rank} of {ps.size} on {socket.gethostname()}"
    print(f"hello from {where}: {workers} pushed, and 1 + ... + {ps.size} = {total}\n", end="")


mpips.run(greet)
