"""Ratings drawn from a known low-rank model."""

import numpy as np
import pyarrow as pa
from pyarrow import csv


def write_ratings(folder, rows, test_rows, users, items, rank, noise=0.5, seed=0):
    """Write train.csv and test.csv. As in real tables, a few users and items have most ratings."""
    random, total = np.random.default_rng(seed), rows + test_rows
    user, item = ((count * random.random(total) ** 2).astype(np.int64) for count in (users, items))
    ratings = _ratings(random, user, item, users, items, rank, noise)
    table = pa.table({"user": user, "item": item, "rating": ratings.round(2)})
    csv.write_csv(table[:rows], folder / "train.csv")
    csv.write_csv(table[rows:], folder / "test.csv")
    return folder / "train.csv", folder / "test.csv"


def write_zipf_stars(folder, rows, test_rows, users, items, rank=10, noise=0.6, power=0.8, seed=0):
    """Write train.txt and test.txt: "user item stars" from 1 to 5, with no header.

    The nth most active user, and the nth most popular item, is drawn in proportion to n^-power.
    """
    random, total = np.random.default_rng(seed), rows + test_rows
    user, item = (_zipf_ids(random, count, total, power) for count in (users, items))
    stars = _ratings(random, user, item, users, items, rank, noise).round().clip(1, 5)
    table = pa.table({"user": user, "item": item, "rating": stars.astype(np.int8)})
    options = csv.WriteOptions(include_header=False, delimiter=" ")
    csv.write_csv(table[:rows], folder / "train.txt", options)
    csv.write_csv(table[rows:], folder / "test.txt", options)
    return folder / "train.txt", folder / "test.txt"


def _zipf_ids(random, count, draws, power):
    weights = np.arange(1, count + 1) ** -float(power)
    ids = random.permutation(count).repeat(random.multinomial(draws, weights / weights.sum()))
    return random.permutation(ids)


def _ratings(random, user, item, users, items, rank, noise):
    ratings = 3.5 + random.normal(0, noise, len(user))
    ratings += random.normal(0, 0.3, users)[user] + random.normal(0, 0.3, items)[item]
    for _ in range(rank):
        products = random.normal(size=users)[user] * random.normal(size=items)[item]
        ratings += 0.8 / np.sqrt(rank) * products
    return ratings
