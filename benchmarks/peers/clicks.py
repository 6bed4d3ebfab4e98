"""Trains LightGBM or a plain PyTorch DeepFM on columns of ids, and prints its test AUC.

Both stop by the validation file. The DeepFM has the usual recipe: vectors of 16, three layers of
256 with batch normalisation and dropout, Adam, and a tenth of the rate once it stops improving.
"""

import sys
from copy import deepcopy

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

peer, *paths, threads = sys.argv[1:]
tables = [pd.read_csv(path, dtype=str) for path in paths]
labels = [table.pop("label").to_numpy(np.float32) for table in tables]
vocabularies = {name: pd.Index(column.unique()) for name, column in tables[0].items()}
# An unknown id gets the code 0.
codes = [
    np.stack([1 + known.get_indexer(table[name]) for name, known in vocabularies.items()], axis=1)
    for table in tables
]
TRAIN, VALID, TEST = range(3)


def lightgbm_scores():
    import lightgbm

    columns = list(range(len(vocabularies)))
    rows = lightgbm.Dataset(codes[TRAIN], labels[TRAIN], categorical_feature=columns)
    booster = lightgbm.train(
        {"objective": "binary", "num_leaves": 127, "num_threads": int(threads), "verbosity": -1},
        rows,
        num_boost_round=2000,
        valid_sets=[rows.create_valid(codes[VALID], labels[VALID])],
        callbacks=[lightgbm.early_stopping(20, verbose=False)],
    )
    return booster.predict(codes[TEST])


def deepfm_scores():
    import torch
    from torch import nn

    torch.set_num_threads(int(threads))
    torch.manual_seed(0)
    starts = np.cumsum([0, *(len(known) + 1 for known in vocabularies.values())])
    ids = [torch.from_numpy(each + starts[:-1]) for each in codes]
    vectors, weights = nn.Embedding(starts[-1], 16), nn.Embedding(starts[-1], 1)
    nn.init.normal_(vectors.weight, std=0.01)
    nn.init.zeros_(weights.weight)
    layers = nn.Sequential()
    for inputs in 16 * len(vocabularies), 256, 256:
        layers.extend([nn.Linear(inputs, 256), nn.BatchNorm1d(256), nn.ReLU(), nn.Dropout(0.2)])
    layers.append(nn.Linear(256, 1))
    model = nn.ModuleList([vectors, weights, layers])

    def margins(batch):
        found = vectors(batch)
        pairs = (found.sum(1) ** 2 - (found**2).sum(1)).sum(1) / 2
        return pairs + (weights(batch).sum(1) + layers(found.flatten(1))).squeeze(1)

    @torch.no_grad()
    def scores(part):
        model.eval()
        return torch.cat(list(map(margins, ids[part].split(8192)))).numpy()

    decayed = {"params": model[:2].parameters(), "weight_decay": 0.01}
    adam = torch.optim.Adam([decayed, {"params": layers.parameters()}], lr=1e-3, fused=True)
    targets, loss = torch.tensor(labels[TRAIN]), nn.BCEWithLogitsLoss()
    best_auc, best_epoch, best_state = 0, 0, None
    for epoch in range(40):
        model.train()
        for rows in torch.randperm(len(targets)).split(2048):
            adam.zero_grad()
            loss(margins(ids[TRAIN][rows]), targets[rows]).backward()
            adam.step()
        if (auc := roc_auc_score(labels[VALID], scores(VALID))) > best_auc + 1e-4:
            best_auc, best_epoch, best_state = auc, epoch, deepcopy(model.state_dict())
        elif epoch == best_epoch + 2:
            break
        else:
            for group in adam.param_groups:
                group["lr"] *= 0.1
    model.load_state_dict(best_state)
    return scores(TEST)


print(roc_auc_score(labels[TEST], {"LightGBM": lightgbm_scores, "DeepFM": deepfm_scores}[peer]()))
