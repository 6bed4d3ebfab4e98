"""The sweep's inputs: shapes that no default was tuned to, each with something to learn."""

import gzip
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute, csv, parquet

Random = np.random.Generator
_GROUPS = 20  # of users, entities and words that belong together


def long_tail(random: Random, values: int, shape: Any) -> NDArray[np.int64]:
    """Return numbers below ``values`` that follow Zipf's law."""
    return (values ** random.random(shape)).astype(np.int64) - 1


def names(prefix: str, numbers: NDArray[np.int64]) -> Any:
    return compute.binary_join_element_wise(prefix, pa.array(numbers).cast("string"), "")


def _labelled(random: Random, rows: int, categories: int, amounts: int, values: int) -> Any:
    ids, numbers = long_tail(random, values, (categories, rows)), random.random((amounts, rows))
    margins = random.normal(size=values)[ids[:8]].sum(axis=0) + (4 * numbers[:8] - 2).sum(axis=0)
    columns = {f"c{i}": names("v", each) for i, each in enumerate(ids)}
    columns |= {f"n{i}": each.round(3) for i, each in enumerate(numbers)}
    labels = margins - margins.mean() > random.logistic(size=rows)
    return pa.table(columns | {"y": labels.astype(np.int8)})


def wide(random: Random, rows: int) -> Any:
    return _labelled(random, rows, 200, 200, 30)


def clicks(random: Random, rows: int) -> Any:
    return _labelled(random, rows, 8, 2, 10**6)


def classes(random: Random, rows: int) -> Any:
    labels = long_tail(random, 1000, rows)
    hints = np.where(random.random((4, rows)) < 0.5, labels, random.integers(1000, size=(4, rows)))
    columns = {f"c{i}": names("v", each) for i, each in enumerate(hints)}
    return pa.table(columns | {"y": names("class", labels)})


def _pairs(random: Random, rows: int, hub: float) -> tuple[Any, Any]:
    """The two ends of a pair are of one group, but for the share that ends at the ``hub``."""
    left, right = long_tail(random, rows // _GROUPS, (2, rows))
    group = random.integers(_GROUPS, size=rows)
    right = np.where(random.random(rows) < hub, 0, right * _GROUPS + group)
    return left * _GROUPS + group, right


def ratings(random: Random, rows: int, hub: float = 0) -> Any:
    users, items = _pairs(random, rows, hub)
    items %= max(rows // 20 // _GROUPS, 5) * _GROUPS
    stars = (3 + np.sin(users) * np.cos(items) + random.normal(0, 0.5, rows)).round().clip(1, 5)
    return pa.table({"user": names("u", users), "item": names("i", items), "rating": stars})


def edges(random: Random, rows: int, hub: float = 0) -> Any:
    heads, tails = _pairs(random, rows, hub)
    relations = names("r", long_tail(random, 50, rows))
    return pa.table({"head": names("e", heads), "relation": relations, "tail": names("e", tails)})


def documents(random: Random, rows: int) -> Any:
    lengths = 3 + long_tail(random, 100, rows)
    topics = random.integers(_GROUPS, size=rows).repeat(lengths)
    words = names("Word", long_tail(random, 5000, len(topics)) * _GROUPS + topics)
    lists = pa.ListArray.from_arrays(np.append(0, lengths.cumsum()).astype(np.int32), words)
    return pa.table({"body": compute.binary_join(lists, " ")})


class Shape(NamedTuple):
    make: Callable[[Random, int], Any]
    small: int
    large: int
    container: str = "csv"
    """csv, parquet, gzip, or files: many small ones."""

    def write(self, table: Any, stem: Path) -> Path:
        if self.container == "parquet":
            parquet.write_table(table, path := stem.with_suffix(".parquet"))
        elif self.container == "files":
            (path := stem).mkdir()
            for start in range(0, len(table), 100):
                _write_csv(table.slice(start, 100), path / f"part-{start:07d}.csv")
        elif self.container == "gzip":
            with gzip.open(path := stem.with_suffix(".csv.gz"), "wb", 1) as file:
                _write_csv(table, file)
        else:
            _write_csv(table, path := stem.with_suffix(".csv"))
        return path


def _write_csv(table: Any, to: Any) -> None:
    csv.write_csv(table, to, csv.WriteOptions(quoting_style="none"))


def read_with_arrow(path: Path) -> list[Any]:
    if path.suffix == ".parquet":
        return [parquet.read_table(path, use_threads=False)]
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    return [csv.read_csv(file, csv.ReadOptions(use_threads=False)) for file in files]


SHAPES = {
    "wide": Shape(wide, 300, 5000),
    "long-tailed": Shape(clicks, 2000, 100_000, "parquet"),
    "many-classes": Shape(classes, 2000, 10_000),
    "many-files": Shape(clicks, 2000, 50_000, "files"),
    "one-gzip": Shape(clicks, 2000, 100_000, "gzip"),
    "long-tailed-pairs": Shape(ratings, 2000, 100_000, "gzip"),
    "hub-pairs": Shape(lambda random, rows: ratings(random, rows, 0.5), 2000, 50_000, "files"),
    "long-tailed-edges": Shape(edges, 500, 5000, "parquet"),
    "hub-edges": Shape(lambda random, rows: edges(random, rows, 0.5), 500, 5000),
    "long-tailed-texts": Shape(documents, 200, 10_000, "gzip"),
}
