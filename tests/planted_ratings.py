"""Ratings drawn from a known low-rank model."""

import numpy as np
import pyarrow as pa
from pyarrow import csv


def write_ratings(folder, rows, test_rows, users, items, rank, noise=0.5, seed=0):
    """Write train.csv and test.csv. As in real tables, a few users and items have most ratings."""
    random, total = np.random.default_rng(seed), rows + test_rows
    user, item = ((count * random.random(total) ** 2).astype(np.int64) for count in (users, items))
    ratings = 3.5 + random.normal(0, noise, total)
    ratings += random.normal(0, 0.3, users)[user] + random.normal(0, 0.3, items)[item]
    for _ in range(rank):
        products = random.normal(size=users)[user] * random.normal(size=items)[item]
        ratings += 0.8 / np.sqrt(rank) * products
    table = pa.table({"user": user, "item": item, "rating": ratings.round(2)})
    csv.write_csv(table[:rows], folder / "train.csv")
    csv.write_csv(table[rows:], folder / "test.csv")
    return folder / "train.csv", folder / "test.csv"
