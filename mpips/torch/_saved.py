"""Models and optimizers in ``ps.state``, keyed by parameter name so that any worker can resume."""

from __future__ import annotations

import os
from collections import ChainMap
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import nn

import mpips
from mpips.errors import CheckpointError, InputError
from mpips.torch.embedding._weight import dense_parameters

_FORMAT_KEY, _FORMAT = "mpips.torch", 1
_ADVICE = "resume with what was saved, or use another checkpoint folder"

Entry = dict[str, Any]


def load_state_dict(
    dir: str | os.PathLike[str], tag: str | None = None, *, name: str | None = None
) -> dict[str, Any]:
    """Return the dense weights that a ``DataParallel`` or ``Pipeline`` saved. Needs no MPI.

    The result suits the plain model's ``load_state_dict``. Stages are joined, and replicas that
    were between two averagings are averaged. ``name`` chooses among several models.
    """
    saved = mpips.load(dir, tag)
    first = saved.states[0] if saved.states else {}
    names = [key for key in first if isinstance(first[key], dict) and _FORMAT_KEY in first[key]]
    if name is None and len(names) == 1:
        (name,) = names
    if name is None or name not in names:
        found = f"the models {names}; pass one as name" if names else "no DataParallel or Pipeline"
        raise CheckpointError(f"{dir} holds {found}")
    weights = merge(_entry(state, name) for state in saved.states)
    weights |= {key: saved[array].pull() for key, array in first[name].get("arrays", {}).items()}
    return _as_tensors(weights | unsent_edits(_entry(state, name) for state in saved.states))


@dataclass
class Capture:
    """A value for ``ps.state`` that has every checkpoint call ``capture``."""

    capture: Callable[[], Entry]

    def state_dict(self) -> Entry:
        return {_FORMAT_KEY: _FORMAT, "random": torch.get_rng_state(), **self.capture()}


def free_name(ps: mpips.Worker, name: str | None) -> str:
    """Return the key in ``ps.state`` for a new model; unnamed ones are numbered as they come."""
    if name is None:
        defaults = ("torch" if number == 1 else f"torch-{number}" for number in count(1))
        name = next(default for default in defaults if default not in ps.state)
    if name in ps.state:
        raise InputError(f"ps.state already has {name!r}; give the model another name")
    return name


def old_states(ps: mpips.Worker) -> Sequence[dict[str, Any]]:
    """Return the workers' states in the checkpoint that the job resumes or continues."""
    return ps.restored or ps.continued


def restored(ps: mpips.Worker, name: str, worker: int) -> Entry:
    """Return what an old worker saved; it is empty on a fresh start."""
    return _entry(states[worker % len(states)], name) if (states := old_states(ps)) else {}


def entries(ps: mpips.Worker, name: str) -> Iterator[Entry]:
    return (_entry(state, name) for state in old_states(ps))


def _entry(state: dict[str, Any], name: str) -> Entry:
    entry = state.get(name, {})
    if entry and entry.get(_FORMAT_KEY) != _FORMAT:
        raise CheckpointError(f"the saved {name!r} was not written by this version of mpips.torch")
    return entry


def capture(
    model: nn.Module, optimizer: torch.optim.Optimizer | None, without: Collection[str] = ()
) -> Entry:
    """Return the weights that this worker holds, and its optimizer's state."""
    weights = _held(model, without)
    if optimizer is None:
        return {"weights": weights}
    names = _names(model)
    groups = [
        {**group, "params": [names[p] for p in group["params"] if p in names]}
        for group in optimizer.param_groups
    ]
    state = {names[p]: values for p, values in optimizer.state.items() if p in names}
    kind = type(optimizer).__name__
    return {"weights": weights, "optimizer": {"kind": kind, "groups": groups, "state": state}}


def merge(entries: Iterable[Entry]) -> dict[str, Any]:
    """Join the workers' weights. Floats that several hold are averaged by their recent rows."""
    weights: dict[str, Any] = {}
    total = 0.0
    for entry in entries:
        rows = entry.get("rows", 0)
        total += rows
        for key, value in entry.get("weights", {}).items():
            mean = weights.setdefault(key, value)
            if rows and isinstance(value, np.ndarray) and value.dtype.kind in "fc":
                differs = mean != value
                mean[differs] += rows / total * (value[differs] - mean[differs])
    return weights


def unsent_edits(entries: Iterable[Entry]) -> dict[str, Any]:
    """Return the weights that workers had written but not yet put on the servers."""
    return dict(ChainMap(*(entry.get("edited", {}) for entry in entries)))


def restore_weights(model: nn.Module, weights: dict[str, Any], without: Collection[str]) -> None:
    """Load ``weights`` into the part of ``model`` that is in memory."""
    held = _held(model, without)
    for key, value in held.items():
        if key not in weights:
            raise CheckpointError(f"the model has {key}, but the checkpoint has not; {_ADVICE}")
        if torch.is_tensor(value) and value.shape != weights[key].shape:
            raise CheckpointError(
                f"{key} has shape {tuple(value.shape)}, but was saved with "
                f"{weights[key].shape}; {_ADVICE}"
            )
    current = model.state_dict()
    if unknown := [key for key in weights if key not in current]:
        raise CheckpointError(f"the checkpoint has {unknown[0]}, but the model has not; {_ADVICE}")
    current.update({key: _as_tensors(weights[key]) for key in held})
    model.load_state_dict(current)


def restore_optimizer(
    model: nn.Module, optimizer: torch.optim.Optimizer | None, saved: Sequence[Entry]
) -> dict[str, Any]:
    """Give each parameter the state and settings that it has in any of the ``saved`` optimizers.

    Return by name the states of the parameters that ``optimizer`` does not have.
    """
    if optimizer is None:
        return {}
    for other in (each["kind"] for each in saved if each["kind"] != type(optimizer).__name__):
        raise CheckpointError(
            f"the optimizer is {type(optimizer).__name__}, but {other} was saved; {_ADVICE}"
        )
    states = {name: state for each in saved for name, state in each["state"].items()}
    settings = {name: g for each in saved for g in each["groups"] for name in g["params"]}
    names, packed = _names(model), optimizer.state_dict()
    for group, live in zip(packed["param_groups"], optimizer.param_groups, strict=True):
        for index, parameter in zip(group["params"], live["params"], strict=True):
            if (name := names.get(parameter)) in settings:
                own = {key: group[key] for key in ("params", "param_names") if key in group}
                group.update(_as_tensors(settings[name]), **own)
            if name in states:
                packed["state"][index] = _as_tensors(states.pop(name))
    optimizer.load_state_dict(packed)
    return _as_tensors(states)


def restore_random_state(ps: mpips.Worker, own: Entry) -> None:
    """Continue PyTorch's random numbers, as for dropout, if each worker has a predecessor."""
    if len(old_states(ps)) == ps.size:
        torch.set_rng_state(_as_tensors(own["random"]))


def resume_stage(
    ps: mpips.Worker, name: str, model: nn.Module, optimizer: torch.optim.Optimizer | None
) -> None:
    """Fill a pipeline's stage from whichever old stages held its weights, reading one at a time."""
    if not (own := restored(ps, name, ps.rank)):
        return
    restore_random_state(ps, own)
    wanted, optimizers, weights = _held(model).keys(), [], dict[str, Any]()
    for offset in range(len(old_states(ps))):
        entry = restored(ps, name, ps.rank + offset) if offset else own
        weights |= {key: value for key, value in entry["weights"].items() if key in wanted}
        if saved := entry.get("optimizer"):
            state = {key: value for key, value in saved["state"].items() if key in wanted}
            optimizers.append(saved | {"state": state})
        if len(weights) == len(wanted):
            break
    restore_weights(model, weights, without=())
    restore_optimizer(model, optimizer, optimizers)


def _held(model: nn.Module, without: Collection[str] = ()) -> dict[str, Any]:
    weights = ((key, value) for key, value in model.state_dict().items() if key not in without)
    return {key: value for key, value in weights if not getattr(value, "is_meta", False)}


def _names(model: nn.Module) -> dict[torch.Tensor, str]:
    return {parameter: name for name, parameter in dense_parameters(model).items()}


def _as_tensors(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_tensors(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_as_tensors, value))
    return torch.tensor(value) if isinstance(value, np.ndarray) else value
