"""The sweep's cases for mpips.sklearn and mpips.torch, each beside the library's own like."""

import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
from sweep_floors import cpu_seconds
from sweep_inputs import long_tail
from sweep_models import Case

import mpips

_STEPS, _IDS, _DIM = 50, 10**6, 16


def _matrix(shape: str, rows: int) -> tuple[Any, Any, Any]:
    """Return features, with classes and amounts to learn from them."""
    from scipy import sparse

    random = np.random.default_rng(0)
    if shape == "long-tailed":
        columns = long_tail(random, 10**5, 20 * rows)
        parts = np.ones(len(columns)), columns, np.arange(0, len(columns) + 1, 20)
        (features := sparse.csr_matrix(parts, (rows, 10**5))).sum_duplicates()
    else:
        features = random.normal(size=(rows // 5, 200 if shape == "wide" else 20))
    margins = features @ random.normal(size=(features.shape[1], 50 if "many" in shape else 2))
    margins = (margins - margins.mean(0)) / margins.std() + random.normal(0, 0.3, margins.shape)
    return features, margins.argmax(axis=1), margins[:, 0]


@cache
def _estimator_seconds(shape: str, rows: int, kind: str, ours: bool) -> dict[str, float]:
    from sklearn.linear_model import LogisticRegression, Ridge

    import mpips.sklearn

    features, classes, amounts = _matrix(shape, rows)
    peer, labels = (Ridge, amounts) if kind == "Regressor" else (LogisticRegression, classes)
    estimator = getattr(mpips.sklearn, kind)() if ours else peer()
    with warnings.catch_warnings(action="ignore"):
        seconds = {"fit": cpu_seconds(partial(estimator.fit, features, labels))}
    calls = (name for name in ("predict", "predict_proba") if hasattr(estimator, name))
    return seconds | {it: cpu_seconds(partial(getattr(estimator, it), features)) for it in calls}


def sklearn_cases(folder: Path, size: str) -> Iterator[Case]:
    def seconds(shape: str, kind: str, call: str, ours: bool) -> float:
        return _estimator_seconds(shape, {"small": 1000, "large": 25_000}[size], kind, ours)[call]

    for kind, shapes, calls in [
        (
            "Classifier",
            ["wide", "long-tailed", "many-classes"],
            ["fit", "predict", "predict_proba"],
        ),
        ("Regressor", ["wide", "long-tailed"], ["fit", "predict"]),
    ]:
        for shape in shapes:
            for call in calls:
                both = (partial(seconds, shape, kind, call, ours) for ours in (True, False))
                yield Case(f"sklearn, {size} {shape}: {kind}.{call}", *both)


def _steps(step: Callable[[Any], object], batches: Any) -> float:
    step(batches[0])  # PyTorch imports much at a first step
    return cpu_seconds(lambda: [step(batch) is None for batch in batches])


def _embedding_seconds(name: str, rows: int, hub: float, ps: Any) -> float:
    """Without ``ps``, take PyTorch's own module, with sparse gradients."""
    import torch

    import mpips.torch

    random, shape, kind = np.random.default_rng(0), (_STEPS, rows, 20), name.split(".")[0]
    batches = torch.from_numpy(long_tail(random, _IDS, shape) * (random.random(shape) >= hub))
    if ps:
        table = ps.table("rows", _DIM, optimizer=mpips.optim.SGD(1e-3))
        module = getattr(mpips.torch, kind)(table)
    else:
        module = getattr(torch.nn, kind)(_IDS, _DIM, sparse=True)
    optimizer = torch.optim.SGD(module.parameters(), 1e-3)

    def step(ids: Any) -> None:
        if ps and name.endswith("prefetch"):
            module.prefetch(ids)
        optimizer.zero_grad()
        module(ids).square().mean().backward()
        optimizer.step()

    return _steps(step, batches)


def _dense_seconds(name: str, layers: int, width: int, folder: Path, ps: Any) -> float:
    """Without ``ps``, take a plain loop over the same model."""
    import torch

    from mpips import torch as ours

    pairs = ((torch.nn.Linear(width, width), torch.nn.Tanh()) for _ in range(layers))
    model = torch.nn.Sequential(*(layer for pair in pairs for layer in pair))
    batches, optimizer = torch.randn(_STEPS // 5, 64, width), torch.optim.Adam(model.parameters())
    loss = torch.nn.functional.mse_loss
    if ps and name.startswith("Pipeline"):
        pipeline = ours.Pipeline(ps, model, batches[0], loss=loss, optimizer=torch.optim.Adam)
        predicts = name.endswith("predict")
        return _steps(pipeline.predict if predicts else lambda it: pipeline.step(it, it), batches)
    if name.endswith("predict"):
        return _steps(torch.no_grad()(model), batches)
    strategies = {"Averaging": ours.Averaging(10), "ParameterServer": ours.ParameterServer()}
    strategy = strategies.get(name.split()[-1], ours.AllReduce())
    trainer = ps and ours.DataParallel(ps, model, optimizer, strategy)

    def step(batch: Any) -> None:
        loss(model(batch), batch).backward()
        trainer.step(len(batch)) if ps else (optimizer.step(), optimizer.zero_grad())

    def save_and_load() -> object:
        if ps:
            ps.checkpoint()
            return ours.load_state_dict(folder)
        torch.save([model.state_dict(), optimizer.state_dict()], folder / "saved.pt")
        return torch.load(folder / "saved.pt")

    seconds = _steps(step, batches)
    return cpu_seconds(save_and_load) if name.endswith("load_state_dict") else seconds


def torch_cases(folder: Path, size: str) -> Iterator[Case]:
    rows, layers, width = {"small": (8, 20, 64), "large": (1024, 200, 1024)}[size]

    def dense(name: str, layers: int, width: int, ours: bool) -> float:
        own = Path(mkdtemp(dir=folder))
        work = partial(_dense_seconds, name, layers, width, own)
        return mpips.run(work, checkpoint_dir=own if "load" in name else None) if ours else work(0)

    for shape, hub in ("long-tailed", 0), ("hub", 0.5):
        for name in "Embedding", "EmbeddingBag", "EmbeddingBag.prefetch":
            work = partial(_embedding_seconds, name, rows, hub)
            yield Case(f"torch, {size} {shape}: {name}", partial(mpips.run, work), partial(work, 0))
    for shape, sizes in ("many-layers", (layers, 16)), ("wide", (2, width)):
        for name in [
            *(f"DataParallel with {it}" for it in ("AllReduce", "Averaging", "ParameterServer")),
            *("Pipeline.step", "Pipeline.predict", "checkpoint and load_state_dict"),
        ]:
            both = (partial(dense, name, *sizes, ours) for ours in (True, False))
            yield Case(f"torch, {size} {shape}: {name}", *both)
