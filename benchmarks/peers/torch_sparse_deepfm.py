"""Prints the rows a second of plain PyTorch, with sparse embeddings and the layers of `train deep`.

Only its steps are timed, on the first part of the log: reading and numbering the ids are free.
Its tables have a row for each id of the whole log.
"""

import sys
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from pyarrow import compute, parquet
from torch import nn

BATCH = 4096

folder, dim, widths, threads = sys.argv[1:]
dim, widths = int(dim), list(map(int, widths.split(",")))
torch.set_num_threads(int(threads))
first = parquet.read_table(Path(folder, "0.parquet"))
clicks, codes, keys = torch.tensor(first["click"].to_numpy()).float(), [], 0
for name in first.column_names[1:]:
    known = parquet.read_table(folder, columns=[name])[name].unique()
    codes.append(keys + compute.index_in(first[name], known).to_numpy().astype(np.int64))
    keys += len(known)
ids = torch.from_numpy(np.stack(codes, axis=1))

vectors, weights = (nn.Embedding(keys, width, sparse=True) for width in (dim, 1))
nn.init.normal_(vectors.weight, std=0.01)
nn.init.zeros_(weights.weight)
inputs, hidden = (len(codes) + 1) * dim, nn.Sequential()
for shape in pairwise([inputs, *widths]):
    hidden.extend([nn.Linear(*shape), nn.ReLU()])
direct, output = nn.Linear(inputs, 1), nn.Linear(widths[-1], 1)
optimizers = (
    torch.optim.Adagrad([vectors.weight, weights.weight], lr=0.05),
    torch.optim.Adam(nn.ModuleList([hidden, direct, output]).parameters(), fused=True),
)

began = time.perf_counter()
for rows in torch.randperm(len(ids)).split(BATCH):
    found = vectors(batch := ids[rows])
    signals = torch.cat([found.flatten(1), (found.sum(1) ** 2 - (found**2).sum(1)) / 2], dim=1)
    margins = weights(batch).sum(1) + direct(signals) + output(hidden(signals))
    nn.functional.binary_cross_entropy_with_logits(margins[:, 0], clicks[rows]).backward()
    for optimizer in optimizers:
        optimizer.step()
        optimizer.zero_grad()
print(len(ids) / (time.perf_counter() - began))
