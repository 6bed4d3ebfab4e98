import numpy as np
from mpi4py import MPI

from mpips._owners import Route, owners_of, send_to_owners

COMM = MPI.COMM_WORLD


def test_rows_arrive_in_order_and_their_answers_come_back():
    rows = np.arange(14 * COMM.rank).reshape(-1, 2) + 100 * COMM.rank  # none on rank 0
    route = Route(COMM, rows[:, 0] // 2 % COMM.size)
    received, everything = route.send(rows), np.concatenate(COMM.allgather(rows))
    answers = route.reply(received.sum(axis=1) % 3 == 0)
    assert received.tolist() == everything[everything[:, 0] // 2 % COMM.size == COMM.rank].tolist()
    assert answers.tolist() == (rows.sum(axis=1) % 3 == 0).tolist()


def test_ranks_may_have_any_number_of_rounds():
    keys = np.arange(0, 4000, 4, dtype=np.uint64)
    rounds = [(keys, keys / 2)] * (2 * COMM.rank)
    received = list(send_to_owners(COMM, rounds, (np.uint64, np.float64)))
    own = keys[owners_of(keys, COMM.size) == COMM.rank]
    assert len(own) > 0.8 * len(keys) / COMM.size
    found = sorted((key, half) for columns in received for key, half in zip(*columns, strict=True))
    assert found == sorted([(key, key / 2) for key in own] * COMM.size * (COMM.size - 1))
