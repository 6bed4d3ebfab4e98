import numpy as np
from mpi4py import MPI

import mpips
from mpips.filters import Compress, KeyCache, Quantize

KEYS = np.arange(4000)


def total(ps, counter):
    return sum(server[counter] for server in ps.stats()["servers"])


def test_lossless_filters_give_exact_sums_from_fewer_bytes():
    def work(ps):
        table = ps.table("t", 2, "int64", filters=[KeyCache(), Compress()])

        def add(thread):
            for _ in range(10):
                table.push(KEYS + thread * 2**62, np.full((len(KEYS), 2), 2**40 + 1))
                table.pull(KEYS)

        ps.threads(add, 2)
        ps.barrier()
        counters = "bytes_sent", "raw_bytes_sent", "bytes_received", "raw_bytes_received"
        return table.pull([KEYS, KEYS + 2**62]), ps.size, [total(ps, name) for name in counters]

    rows, workers, (sent, raw_sent, received, raw_received) = mpips.run(work)
    assert (rows == 10 * workers * (2**40 + 1)).all()
    assert sent * 10 <= raw_sent
    assert received * 10 <= raw_received
    assert (sent > 0) == (MPI.COMM_WORLD.Split_type(MPI.COMM_TYPE_SHARED).size < workers)


def test_quantizing_leaves_puts_scans_and_defaults_exact():
    values = np.random.default_rng(0).normal(size=(len(KEYS), 16)).astype(np.float32)

    def work(ps):
        table = ps.table("t", 16, filters=[Quantize(8)])
        table.put(KEYS, values)
        ps.barrier()
        keys, rows = map(np.concatenate, zip(*table.scan(), strict=True))
        return rows[np.argsort(keys)], table.pull(KEYS), table.pull(KEYS + 10**6, default=0.3)

    scanned, pulled, missing = mpips.run(work)
    assert np.array_equal(scanned, values)
    assert abs(pulled - values).max() < abs(values).max() / 120
    assert (missing == np.float32(0.3)).all()
