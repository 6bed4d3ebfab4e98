"""tomotopy's side of lda.py: DOCWORD TOPICS WORKERS SEED. Only the 200 sweeps are timed."""

import json
import sys
import time

import numpy as np
import tomotopy
from scipy.special import gammaln

ALPHA, BETA = 0.1, 0.01


def log_dirichlet(rows: np.ndarray, columns: np.ndarray, width: int, prior: float) -> float:
    counts = np.unique(rows * width + columns, return_counts=True)[1]
    sizes = np.bincount(rows)
    rises = (gammaln(counts + prior) - gammaln(prior)).sum()
    return rises + (gammaln(width * prior) - gammaln(sizes + width * prior)).sum()


topics, workers, seed = map(int, sys.argv[2:])
document, word, count = np.loadtxt(sys.argv[1], np.int64, skiprows=3).T
model = tomotopy.LDAModel(k=topics, alpha=ALPHA, eta=BETA, seed=seed)
model.optim_interval = 0
lengths = np.bincount(document, count)[1:].astype(int)
for words in np.split(word.repeat(count).astype(str), np.cumsum(lengths)[:-1]):
    model.add_doc(words.tolist())
start = time.perf_counter()
model.train(200, workers=workers)
seconds = time.perf_counter() - start

words = np.concatenate([each.words for each in model.docs]).astype(np.int64)
drawn = np.concatenate([each.topics for each in model.docs]).astype(np.int64)
documents = np.arange(len(lengths)).repeat(lengths)
likelihood = log_dirichlet(drawn, words, len(model.used_vocabs), BETA)
likelihood += log_dirichlet(documents, drawn, topics, ALPHA)
print(json.dumps({"seconds": seconds, "likelihood": likelihood / len(words)}))
