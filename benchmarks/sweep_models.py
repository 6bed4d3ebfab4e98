"""The sweep's cases for models: training, and all that is then asked, from the shell and Python."""

import json
import pickle
import sys
from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from harness import run
from sweep_floors import cpu_seconds, gathering, importing, multiplying, printing
from sweep_inputs import SHAPES, read_with_arrow

import mpips

SHELL_SECONDS = 120
_LABEL = {"label": "y"}
_TRAINED = [
    ("linear", _LABEL, ["long-tailed", "wide", "many-classes", "many-files", "one-gzip"]),
    ("linear", _LABEL | {"solver": "darlin"}, ["long-tailed"]),
    ("fm", _LABEL, ["long-tailed", "wide"]),
    ("deep", _LABEL, ["many-files", "wide"]),
    ("mf", {}, ["long-tailed-pairs", "hub-pairs"]),
    ("mf", {"implicit": True}, ["long-tailed-pairs", "hub-pairs"]),
    ("graph", {}, ["long-tailed-edges", "hub-edges"]),
    ("lda", {"text": "body"}, ["long-tailed-texts"]),
]
"""A kind's first shape also gets the commands that depend little on the shape."""
_LIBRARIES = ("numpy", "h5py", "pyarrow")


class Case(NamedTuple):
    label: str
    seconds: Callable[[], float]
    floor: Callable[[], float]


def shell(*arguments: object) -> float:
    """Return the CPU seconds of a command."""
    command = [sys.executable, "-m", "mpips", *arguments]
    return cpu_seconds(partial(run, command, timeout=SHELL_SECONDS))


class Job:
    """One kind of model on one input. Nothing is made until a case needs it."""

    def __init__(self, folder: Path, kind: str, options: dict[str, Any], shape: str, size: str):
        self.kind, self.options, self.shape = kind, options, SHAPES[shape]
        variant = "implicit" if "implicit" in options else options.get("solver", "")
        self.title = f"{kind} {variant}".strip() + f", {size} {shape}"
        self.folder = folder / self.title.replace(",", "").replace(" ", "-")
        self.rows, self.out = getattr(self.shape, size), self.folder / "run"
        flags = ([f"--{name}", value][: 1 + (value is not True)] for name, value in options.items())
        self.flags = [word for flag in flags for word in flag]
        self._tried = False

    @cached_property
    def table(self) -> Any:
        return self.shape.make(np.random.default_rng(0), self.rows)

    @cached_property
    def data(self) -> Path:
        self.folder.mkdir()
        return self.shape.write(self.table, self.folder / "data")

    @cached_property
    def reading(self) -> float:
        return cpu_seconds(partial(read_with_arrow, self.data))

    @cached_property
    def training(self) -> float:
        if self._tried:
            raise RuntimeError("its training has failed")
        self._tried = True
        return shell("train", self.kind, self.data, *self.flags, "--out", self.out)

    @cached_property
    def model(self) -> Any:
        assert self.training
        return mpips.load(self.out)

    @cached_property
    def largest(self) -> Any:
        """The table that holds most of the model."""
        tables = (self.model[name] for name in self.model if hasattr(self.model[name], "scan"))
        return max(tables, key=lambda table: len(table) * table.dim)

    def scoring(self) -> float:
        """The floor of one pass: a row of the model for each cell or word, and deep's layers."""
        cells = self.model.summary.get("tokens") or self.rows * (self.table.num_columns - 1)
        layers = 128 * (64 + self.largest.dim * self.table.shape[1]) * (self.kind == "deep")
        return gathering(cells, self.largest.dim) + multiplying(self.rows * layers)

    def ranking(self, queries: float, table: Any) -> float:
        return multiplying(queries * len(table) * table.dim)

    def learning(self) -> float:
        """The floor of the epochs that the run chose: each row is read, and then written."""
        epoch = (3 if self.kind == "deep" else 2) * self.scoring()  # three products a layer
        if self.kind == "graph":  # three products with 512 negatives, from both ends
            epoch += multiplying(self.rows * 6 * min(512, len(self.largest)) * self.largest.dim)
        if "implicit" in self.options:  # three steps of conjugate gradients for each row
            epoch += multiplying(4 * len(self.largest) * self.largest.dim**2) + 3 * self.scoring()
        epochs = json.loads((self.out / "metrics.jsonl").read_text().splitlines()[-1])["epoch"]
        return epochs * epoch

    def command(self, words: str, work: Callable[[], float], reads: bool = False) -> Case:
        """A case for ``words``, in which RUN, DATA and any NEW.suffix stand for paths."""

        def seconds() -> float:
            assert self.training
            paths = {"RUN": self.out, "DATA": self.data}
            spelled = [self.folder / w if "NEW" in w else paths.get(w, w) for w in words.split()]
            return shell(*spelled, *(self.flags if words.startswith("train") else ()))

        def floor() -> float:
            return importing(*_LIBRARIES) + reads * self.reading + work()

        return Case(f"{self.title}: {words}", seconds, floor)

    def call(self, name: str, call: Callable[[Any], object], work: Callable[[], float]) -> Case:
        def seconds() -> float:
            assert self.model.summary
            return cpu_seconds(lambda: call(mpips.load(self.out)))

        return Case(f"{self.title}: Python's {name}", seconds, work)

    def cases(self, thorough: bool) -> Iterator[Case]:
        def training_floor() -> float:
            return importing(*_LIBRARIES, "mpi4py.MPI") + self.reading + self.learning()

        def predicting() -> float:
            return self.scoring() + printing(self.rows * (20 if self.kind == "lda" else 1))

        def evaluating() -> float:
            if self.kind == "graph":
                return self.ranking(2 * self.rows, self.largest)
            return self._recommending() if "implicit" in self.options else self.scoring()

        yield Case(f"{self.title}: train", lambda: self.training, training_floor)
        yield self.command("predict RUN DATA", predicting, reads=True)
        yield self.call("predict", lambda model: model.predict(self.table), self.scoring)
        yield self.call("evaluate", lambda model: model.evaluate(self.table), evaluating)
        if self.shape is SHAPES["many-classes"]:
            yield self.command("predict RUN DATA --top 3", predicting, reads=True)
            yield self.command("inspect RUN --top 5", self._scanning)
            yield self.call("top", lambda model: model.predict(self.table, top=3), self.scoring)
        if thorough:
            train = partial(mpips.train, self.kind, quiet=True, **self.options)
            # These spend their time in the BLAS, whoever calls them.
            multiplies = "implicit" in self.options or self.kind in ("graph", "deep")
            if self.rows == self.shape.small or not multiplies:
                yield self.call("train", lambda _: train(self.table), self.learning)
            yield self.command("evaluate RUN DATA", evaluating, reads=True)
            yield self.command("inspect RUN --verify", self._scanning)
            yield self.command("export RUN NEW.npz", self._scanning)
            yield self.call("export", lambda it: it.export(self.folder / "own.npz"), self._scanning)
            yield from self._cases_of_vectors() if self.kind in ("mf", "graph") else ()
            yield from self._serving_cases() if self.options is _LABEL else ()
            yield from self._rare_cases(training_floor) if self.title.startswith("linear,") else ()

    def _cases_of_vectors(self) -> Iterator[Case]:
        name, column = ("items", "item") if self.kind == "mf" else ("entities", "head")

        def comparing() -> float:
            return self.ranking(count := len(self.model[name]), self.model[name]) + printing(count)

        def writing() -> float:
            return printing(len(self.model[name]) * self.model[name].dim)

        def gathered() -> float:
            return gathering(self.rows, self.model[name].dim)

        yield self.command("similar RUN --all", comparing)
        yield self.command("export RUN NEW.vec", writing)
        yield self.call("similar", lambda model: model.similar(), comparing)
        yield self.call("vectors", lambda model: model.vectors(self.table[column]), gathered)
        if self.kind == "mf":
            yield self.command("recommend RUN --exclude DATA", self._recommending, reads=True)
            yield self.command("recommend RUN --history DATA", self._recommending, reads=True)
            yield self.call("recommend", lambda model: model.recommend(), self._recommending)

    def _serving_cases(self) -> Iterator[Case]:
        rows = cache(lambda: self.table.slice(0, 2000).to_pylist())

        def exporting() -> float:
            return importing("onnx") - importing("numpy") + self._scanning()

        def parsing() -> float:
            """A service has had to parse each row from JSON."""
            return cpu_seconds(partial(json.loads, json.dumps(rows())))

        yield self.command("export RUN NEW.onnx", exporting)
        yield self.call("predict of dicts", lambda model: [*map(model.predict, rows())], parsing)
        yield self.call("pickle", lambda model: pickle.loads(pickle.dumps(model)), self._scanning)

    def _rare_cases(self, training_floor: Callable[[], float]) -> Iterator[Case]:
        def writing() -> float:
            return self._scanning() + printing(3 * len(self.largest))

        again = "train linear DATA --out NEW.next --continue-from RUN"
        yield self.command(again, self.scoring)._replace(floor=training_floor)
        yield self.command("train linear DATA --out NEW.plan --plan 4x8", self.scoring, reads=True)
        yield self.command("predict RUN DATA --keep c0", lambda: printing(2 * self.rows), True)
        yield self.command("evaluate RUN DATA --group c0", self.scoring, reads=True)
        yield self.command("inspect RUN --top 20", self._scanning)
        for suffix in "h5", "parquet", "csv":
            yield self.command(f"export RUN NEW.{suffix} --names", writing)
        yield self.command("plot RUN", lambda: importing("matplotlib.figure") - importing("numpy"))

    def _scanning(self) -> float:
        return gathering(len(self.largest), self.largest.dim)

    def _recommending(self) -> float:
        users = len(self.model["users"])
        return self.ranking(users, self.model["items"]) + printing(10 * users)


def model_cases(folder: Path, size: str) -> Iterator[Case]:
    for kind, options, shapes in _TRAINED:
        for shape in shapes:
            yield from Job(folder, kind, options, shape, size).cases(shape == shapes[0])


def other_commands() -> Iterator[Case]:
    with_mpi = (*_LIBRARIES, "mpi4py.MPI")
    for words, modules in [
        ("--help", ("click",)),
        ("--version", ("click",)),
        ("train linear --help", ("click",)),
        ("guard true", ("click",)),
        ("doctor", with_mpi),
        ("demo", with_mpi),
    ]:
        yield Case(words, partial(shell, *words.split()), partial(importing, *modules))
