"""LIBLINEAR's side of darlin.py: ROWS.npz TOLERANCE. Only the solver is timed."""

import json
import sys
import time

import numpy as np
from liblinear.liblinearutil import parameter, problem, train
from scipy.sparse import csr_matrix

rows = np.load(sys.argv[1])
labels, matrix = rows["labels"], csr_matrix((rows["values"], rows["keys"], rows["offsets"]))
loaded = problem(labels, matrix)
start = time.perf_counter()
model = train(loaded, parameter(f"-s 6 -c 1 -B -1 -q -e {sys.argv[2]}"))
seconds = time.perf_counter() - start
weights = np.ctypeslib.as_array(model.w, [matrix.shape[1]]) * model.get_labels()[0]
loss = np.logaddexp(0, -labels * (matrix @ weights)).sum()
print(json.dumps({"seconds": seconds, "objective": loss + np.abs(weights).sum()}))
