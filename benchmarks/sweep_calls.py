"""The sweep's cases for functions and readers, each beside NumPy's or Arrow's like."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from pyarrow import compute, csv
from sweep_floors import cpu_seconds
from sweep_inputs import SHAPES, documents, long_tail, names, read_with_arrow
from sweep_models import Case, Job

import mpips
from mpips import data, metrics, pooling, training


def _beside(label: str, ours: Callable[..., object], like: Any, given: Callable[[], Any]) -> Case:
    return Case(
        label,
        lambda: cpu_seconds(partial(ours, given())),
        lambda: cpu_seconds(partial(like, given())),
    )


def function_cases(folder: Path, size: str) -> Iterator[Case]:
    count, seeded = {"small": 1000, "large": 1_000_000}[size], partial(np.random.default_rng, 0)

    def keys() -> Any:
        return long_tail(seeded(), 10**6, count).astype(np.uint64)

    def ids() -> Any:
        return names("v", keys())

    def texts() -> Any:
        return documents(seeded(), count // 25)["body"].combine_chunks()

    def scored() -> Any:
        return seeded().random(count) < 0.1, seeded().random(count)[::-1].copy()

    def pooled(positions: Any) -> None:
        bags, rows = pooling.Bags(positions, np.arange(0, count + 1, 10)), np.ones((1000, 32), "f")
        bags.gradient(bags.pool(rows), len(rows))

    def paired(positions: Any) -> None:
        rows, columns = np.ones((1000, 32), "f"), positions.reshape(-1, 10)
        training.pair_loss(rows, rows, columns[:, 0], columns[:, :5], columns[:, 5:])

    def taken(positions: Any) -> None:
        for some in np.array_split(positions.repeat(2), 1 + count // 4096):
            np.ones((1000, 32), "f").take(some, axis=0)

    for name, *parts in [
        ("hash_strings", data.hash_strings, compute.dictionary_encode, ids),
        ("hash_strings of a list", data.hash_strings, set, lambda: ids().to_pylist()),
        ("read_ids", data.read_ids, compute.dictionary_encode, ids),
        ("split_words", data.split_words, compute.utf8_split_whitespace, texts),
        ("number_keys", training.number_keys, compute.dictionary_encode, keys),
        ("distinct", pooling.distinct, compute.dictionary_encode, keys),
        ("auc", lambda both: metrics.auc(*both), lambda both: both[1].argsort(), scored),
        ("logloss", lambda both: metrics.logloss(*both), lambda both: np.log(both[1]), scored),
        ("rmse", lambda both: metrics.rmse(*both), lambda both: both[1].std(), scored),
        ("Bags", pooled, taken, lambda: (keys() % 1000).astype(np.int32)),
        ("pair_loss", paired, taken, lambda: (keys() % 1000).astype(np.int32)),
    ]:
        yield _beside(f"function, {size}: {name}", *parts)


def _read(path: Path, **options: Any) -> list[Any]:
    return list(data.read(path, **options))


def _two_epochs(path: Path) -> None:
    def work(ps: mpips.Worker) -> None:
        rows = ps.dataset("rows", path, format=data.Columns(label="y"))
        for _ in (*rows.epoch(0), *rows.epoch(1)):
            pass

    mpips.run(work)


def _regrouped(batches: list[Any]) -> None:
    whole = data.Batch.concatenate(batches)
    whole.take(np.arange(len(whole))[::-1]).column("c0").entries()


def _copied(batches: list[Any]) -> None:
    for name in "keys", "values", "fields":
        np.concatenate([getattr(batch, name) for batch in batches])[::-1].copy()


def reading_cases(folder: Path, size: str) -> Iterator[Case]:
    columns = partial(data.Columns, label="y")
    calls: dict[str, Callable[[Path], object]] = {
        "read": lambda path: _read(path, format=columns()),
        "estimate_rows": data.estimate_rows,
        "detect_format": data.detect_format,
        "Columns.fit and grow": lambda path: columns().fit(path).grow(path),
        "two epochs of a dataset": _two_epochs,
    }
    for shape in list(SHAPES)[:5]:
        path = partial(getattr, Job(folder, "reader", {}, shape, size), "data")
        for name, call in calls.items():
            yield _beside(f"function, {size} {shape}: {name}", call, read_with_arrow, path)
        if shape in ("wide", "long-tailed"):
            batches = lambda path=path: calls["read"](path())  # noqa: E731
            yield _beside(
                f"function, {size} {shape}: Batch's methods", _regrouped, _copied, batches
            )
    for shape, format in [
        ("long-tailed-pairs", data.Pairs("rating")),
        ("hub-edges", data.Edges()),
        ("long-tailed-texts", "lines"),
    ]:
        path = partial(getattr, Job(folder, "reader", {}, shape, size), "data")
        read = partial(_read, format=format)
        yield _beside(f"function, {size} {shape}: read", read, read_with_arrow, path)
    yield from _line_cases(folder, size)


def _line_cases(folder: Path, size: str) -> Iterator[Case]:
    """Formats with no header. Arrow reads the same bytes as fields of text."""
    rows = {"small": 1000, "large": 50_000}[size]
    lines: dict[str, tuple[int, Callable[..., str]]] = {
        "libsvm": (40, lambda ids: "1\t" + "\t".join(f"{it}:0.5" for it in ids)),
        "criteo": (39, lambda ids: "1\t" + "\t".join(map(str, ids))),
        "read_names": (1, lambda ids: f"user{ids[0]}"),
    }

    @cache
    def written(name: str) -> Path:
        width, line = lines[name]
        ids = long_tail(np.random.default_rng(0), 10**6, (rows, width)).tolist()
        (path := folder / f"{name}-{size}.txt").write_text("".join(f"{line(it)}\n" for it in ids))
        return path

    def by_arrow(path: Path) -> object:
        options = csv.ReadOptions(use_threads=False, autogenerate_column_names=True)
        return csv.read_csv(path, options, csv.ParseOptions(delimiter="\t"))

    def read_names(path: Path) -> object:
        return data.read_names(path, "user", lambda ids: np.ones(len(ids), bool))

    for name in lines:
        call = read_names if name == "read_names" else partial(_read, format=name)
        label = f"function, {size} long-tailed: {name if call is read_names else f'read {name}'}"
        yield _beside(label, call, by_arrow, partial(written, name))
