"""The peers' side of gowalla.py: PEER DATA TEST RANK ALPHA L2 THREADS SECONDS.

Prints the recall@20 of the last epoch that ends within SECONDS, or else of the first.
"""

import json
import sys
import time
from collections.abc import Iterator

import numpy as np
from pyarrow import csv
from scipy import sparse
from threadpoolctl import threadpool_limits

TOP, USERS_AT_ONCE = 20, 1000
start, (peer, data, test) = time.perf_counter(), sys.argv[1:4]
rank, threads = int(sys.argv[4]), int(sys.argv[7])
alpha, l2, limit = (float(sys.argv[place]) for place in (5, 6, 8))
Factors = tuple[np.ndarray, np.ndarray]


def read(path: str) -> sparse.csr_matrix:
    users, items = map(np.asarray, csv.read_csv(path).columns)
    return sparse.csr_matrix((np.ones(len(users), np.float32), (users, items)))


def implicit_epochs() -> Iterator[Factors]:
    from implicit.cpu.als import AlternatingLeastSquares

    model = AlternatingLeastSquares(
        rank, l2, alpha, iterations=1, num_threads=threads, random_state=1
    )
    while True:
        with threadpool_limits(1, "blas"):  # as its manual advises
            model.fit(seen, show_progress=False)  # goes on from the factors that it has
        yield model.user_factors, model.item_factors


def irspack_epochs() -> Iterator[Factors]:
    from irspack import IALSRecommender

    # Its loss is ours over alpha, and its penalty grows with a row's weight, seen or not.
    mean_weight = sum(seen.shape) / 2 / alpha + 2 * seen.nnz / sum(seen.shape)
    options = {"solver_type": peer.partition("-")[2], "n_threads": threads}
    model = IALSRecommender(seen, rank, alpha0=1 / alpha, reg=l2 / alpha / mean_weight, **options)
    model.start_learning()
    while True:
        model.run_epoch()
        yield model.get_user_embedding(), model.get_item_embedding()


def recall(users: np.ndarray, items: np.ndarray, test: sparse.csr_matrix) -> float:
    test.resize(seen.shape)
    shares = []
    for first in range(0, len(users), USERS_AT_ONCE):
        block = slice(first, first + USERS_AT_ONCE)
        scores = users[block] @ items.T
        scores[seen[block].nonzero()] = -np.inf
        best = np.argpartition(scores, -TOP)[:, -TOP:]
        hits, held = np.take_along_axis(test[block].toarray(), best, 1), test[block].getnnz(axis=1)
        shares.append(hits.sum(axis=1)[held > 0] / held[held > 0])
    return float(np.concatenate(shares).mean())


seen = read(data)
trained = implicit_epochs() if peer == "implicit" else irspack_epochs()
for epochs, factors in enumerate(trained, 1):
    if (seconds := time.perf_counter() - start) > limit and epochs > 1:
        break
    kept = [rows.copy() for rows in factors]
    found = {"epochs": epochs, "seconds": round(seconds, 1)}
print(json.dumps(found | {"recall": recall(*kept, read(test))}))
