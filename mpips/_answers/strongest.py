"""A saved model's strongest weights, by name: what ``mpips inspect --top`` lists."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mpips._answers.labels import labels_of, printable
from mpips._answers.leaders import Leaders
from mpips._answers.saved import is_run
from mpips._checkpoint import SavedModel, SavedTable

if TYPE_CHECKING:
    from mpips._answers.model import Model
    from mpips.keys import Keys


@dataclass(frozen=True)
class Ranking:
    """The first keys of a table under one ``title``. A key without a name has None."""

    title: str
    keys: list[int]
    names: list[str | None]
    values: list[float]
    shows_values: bool = True

    def entries(self) -> list[dict[str, Any]]:
        rows = zip(self.keys, self.names, self.values, strict=True)
        return [{"key": key, "name": name, "value": value} for key, name, value in rows]

    def lines(self) -> Iterator[str]:
        title = printable(self.title)
        labels = list(map(printable, labels_of(self.keys, self.names)))
        if not self.shows_values:
            yield f"{title}: {' '.join(labels)}"
            return
        yield f"{title}:" if labels else f"{title}: all are zero"
        for label, value in zip(labels, self.values, strict=True):
            yield f"{value:>12.5g}  {label}"


def _rankings(
    saved: SavedModel,
    batches: Iterable[tuple[Keys, NDArray[Any]]],
    titles: list[str],
    count: int,
    shows_values: bool = True,
) -> Iterator[Ranking]:
    """Yield the ranking of each column of ``batches``."""
    columns = Leaders(batches, len(titles), count).by_column()
    for title, entries in zip(titles, columns, strict=True):
        keys, values = entries["key"], entries["value"]
        yield Ranking(title, keys.tolist(), saved.names(keys), values.tolist(), shows_values)


def strongest(saved: Model, count: int) -> Iterator[Ranking]:
    """Rank the keys of any model, in the way that suits the application that made it."""
    state = saved.states[0]
    match is_run(state) and state["run"]["application"]:
        case "linear" | "fm":
            return _of_weights(saved, saved._scorer.classes, count)
        case "lda":
            counts = saved["word_topic"]
            titles = [f"topic {topic}" for topic in range(counts.dim)]
            return _rankings(saved, counts.scan(), titles, count, shows_values=False)
    return _of_tables(saved, count)


def _of_tables(saved: SavedModel, count: int) -> Iterator[Ranking]:
    """Rank the values of each table of dimension 1, and the rows of the others by length."""
    for name, table in saved.items():
        if not isinstance(table, SavedTable):
            continue
        if table.dim == 1:
            yield from _rankings(saved, table.scan(), [f"largest values in {name}"], count)
        else:
            lengths = (
                (keys, np.linalg.norm(rows.astype(np.float64), axis=1, keepdims=True))
                for keys, rows in table.scan()
            )
            yield from _rankings(saved, lengths, [f"longest rows in {name}"], count)


def _of_weights(saved: SavedModel, classes: list[Any] | None, count: int) -> Iterator[Ranking]:
    """Rank a linear model's weights; with one for each class, those that speak for the class."""
    weights = saved["weights"]
    if classes and weights.dim > 1:
        positive = ((keys, rows.clip(0)) for keys, rows in weights.scan())
        return _rankings(saved, positive, [f"class {label}" for label in classes], count)
    sign = f" (a positive one speaks for {classes[1]})" if classes else ""
    return _rankings(saved, weights.scan(), [f"strongest weights{sign}"], count)
