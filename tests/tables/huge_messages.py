"""Moves more than 2**31 bytes in single calls, between two nodes. Needs about 16 GB.

Run it with `make test-huge`.
"""

import sys

import numpy as np

import mpips

ROWS, DIM = 33_000, 16_384


def work(ps):
    keys = np.arange(ROWS)
    rows = np.empty((ROWS, DIM), np.float32) if ps.rank == 0 else None
    # The keys all lie in the last server's range, on the other node.
    table = ps.table("t", DIM, key_range=mpips.KeyRange(0, 2 * ROWS))
    if ps.rank == 0:
        rows[:] = keys[:, None]
        table.push(keys + ROWS, rows)
        rows[:] = -1
        table.pull(keys + ROWS, out=rows)
        assert (rows.min(axis=1) == keys).all() and (rows.max(axis=1) == keys).all()
    del rows
    total = ps.allreduce(np.full(ROWS * DIM, ps.rank + 1, np.float32))
    assert total.min() == total.max() == 3


if sys.argv[1:] == ["--launched"]:
    mpips.run(work, servers="colocated", server_memory="4G")
else:
    from launcher import run_python

    run_python(__file__, "--launched", ranks=2, nodes=2, timeout=600)
    print(f"{4 * ROWS * DIM:,} bytes were pushed, pulled and reduced")
