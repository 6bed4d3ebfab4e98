"""A table with every kind of column, as Python's own values, and small models of it."""

import csv
import datetime as dt
import functools
import random
import uuid
from decimal import Decimal

import mpips

CITIES = ["Oslo", "São Paulo", "O\u2019Fallon", "St. John's", "東京\uff08西\uff09", "a=b", "7up"]
TAGS = ["red", "green", "blue", "7", "é"]
ROLES = {"categorical": "zip,price code,flag,shop", "list": ["tags:;"], "quiet": True}
LABELS = {"logistic": "bought", "softmax": "size", "squared": "spent", "poisson": "visits"}


def rows(count, seed=0, gaps=0.1):
    """Return dicts. With another ``seed`` some of their values are unknown to the first."""
    draw, start = random.Random(seed), dt.datetime(2024, 1, 1)
    found = []
    for _ in range(count):
        row = {
            "age": draw.randint(18, 60 + 9 * seed),
            "height": round(draw.gauss(1.7, 0.2), 3),
            "price": Decimal(draw.randint(-50, 9999)) / 100,
            "city": draw.choice(CITIES + ["Bergen", "Zürich", "大阪"] * seed),
            "zip": f"{draw.randint(1, 8 + seed) * 503:05d}",
            "price code": f"{draw.randint(1, 9 + seed) / 4:.2f}",
            "shop": draw.randint(-2, 5 + seed) * 10**17,
            "flag": draw.random() < 0.5,
            "visitor": uuid.UUID(int=draw.randint(1, 5 + seed) << 123),
            "seen": start + dt.timedelta(seconds=draw.randrange(86400 * (60 + 9 * seed))),
            "born": dt.date(1960, 1, 1) + dt.timedelta(draw.randrange(9000)),
            "unix": 1_700_000_000_000 + draw.randrange(10**10),
            "stay": dt.timedelta(seconds=draw.randrange(200_000) / 2),
            "tags": draw.choices(TAGS + ["new"] * seed, k=draw.randint(0, 4)),
        }
        strength = row["age"] / 30 + row["flag"] * (row["city"] == "Oslo") + len(row["tags"]) / 3
        strength += draw.gauss(0, 0.3)
        labels = {
            "bought": int(strength > 2),
            "size": "SML"[(strength > 1.7) + (strength > 2.4)],
            "spent": round(1e4 * strength, 2),
            "visits": int(abs(strength)),
        }
        found.append(
            {name: None if draw.random() < gaps else it for name, it in row.items()} | labels
        )
    return found


def text_of(value):
    return "" if value is None else ";".join(value) if isinstance(value, list) else str(value)


def write(path, dicts):
    with open(path, "w", newline="", encoding="utf-8") as file:
        lines = ([text_of(value) for value in row.values()] for row in dicts)
        csv.writer(file).writerows([dicts[0], *lines])
    return path


@functools.cache
def model(kind="linear", loss="logistic", **options):
    """Return a model that all tests of a process share."""
    table = rows(400)
    columns = {name: [text_of(row[name]) for row in table] for name in table[0]}
    others = [name for name in LABELS.values() if name != LABELS[loss]]
    options = ROLES | {"label": LABELS[loss], "ignore": others, "loss": loss, "epochs": 2} | options
    return mpips.train(kind, columns, **options)
