"""What each node of a traced model costs, and which stage runs it."""

import operator
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import fx, nn
from torch.utils.flop_counter import FlopCounterMode

from mpips.errors import InputError
from mpips.torch.embedding._weight import dense_parameters


def operations(graph: fx.Graph) -> list[fx.Node]:
    """Return the nodes that belong to one stage. An attribute is read wherever it is used."""
    return [node for node in graph.nodes if node.op != "get_attr"]


def holdings(model: nn.Module, node: fx.Node) -> dict[str, torch.Tensor]:
    """Return by name the tensors that must live on the stage of ``node`` and on no other."""
    held: dict[str, torch.Tensor] = {}
    if node.op == "call_module":
        module, path = model.get_submodule(str(node.target)), str(node.target)
        held.update(dense_parameters(module, path), **dict(module.named_buffers(path)))
    for source in node.all_input_nodes:
        if source.op == "get_attr":
            value = operator.attrgetter(str(source.target))(model)
            if isinstance(value, nn.Parameter):
                held[str(source.target)] = value
    return held


class DryRun(fx.Interpreter):
    """Runs a graph and leaves the model as it was, noting what each node costs.

    Zeros stand in for tensors on the meta device, one layer at a time.
    """

    def __init__(self, model: nn.Module, graph: fx.Graph) -> None:
        super().__init__(model, graph=graph)
        self.costs: dict[fx.Node, float] = {}

    def play(self, inputs: Sequence[Any]) -> Any:
        # The counter cannot see into oneDNN's recurrent layers.
        onednn: Any = torch.backends.mkldnn
        enabled, onednn.enabled = onednn.enabled, False
        try:
            with torch.no_grad(), torch.random.fork_rng(devices=[]):
                return self.run(*map(_stand_in, inputs))
        finally:
            onednn.enabled = enabled

    def run_node(self, n: fx.Node) -> Any:
        with FlopCounterMode(display=False) as counter:
            value = super().run_node(n)
        touched = [value, *holdings(self.module, n).values()]
        elements = sum(each.numel() for each in touched if isinstance(each, torch.Tensor))
        self.costs[n] = counter.get_total_flops() + elements
        return value

    def get_attr(self, target: Any, args: Any, kwargs: Any) -> Any:
        return _stand_in(super().get_attr(target, args, kwargs))

    def call_module(self, target: Any, args: Any, kwargs: Any) -> Any:
        return call_dry(self.fetch_attr(target), args, kwargs)


def call_dry(module: nn.Module, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call ``module`` on copies of its buffers."""
    tensors = chain(dense_parameters(module).items(), module.named_buffers())
    stand_ins = {name: _stand_in(tensor) for name, tensor in tensors}
    return torch.func.functional_call(module, stand_ins, tuple(args), dict(kwargs))


def _stand_in(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    if value.is_meta:
        return torch.zeros_like(value, device="cpu")
    return value if isinstance(value, nn.Parameter) else value.clone()


def named_starts(nodes: list[fx.Node], cuts: Sequence[str], stages: int) -> list[int]:
    """Return the positions at which the submodules named in ``cuts`` begin."""
    if len(cuts) != stages - 1:
        raise InputError(
            f"cuts must name the first layer of each stage but the first: {stages - 1} for "
            f"{stages} workers, not {len(cuts)}"
        )
    first: dict[str, int] = {}
    for position, node in enumerate(nodes):
        for path, _ in node.meta.get("nn_module_stack", {}).values():
            first.setdefault(path, position)
    if unknown := [name for name in cuts if name not in first]:
        raise InputError(f"cannot cut at {unknown[0]!r}; the layers are {', '.join(first)}")
    starts = sorted({first[name] for name in cuts})
    if len(starts) < len(cuts):
        raise InputError(f"two of the cuts {list(cuts)} are at the same place")
    return starts


def balanced_starts(
    model: nn.Module, nodes: list[fx.Node], costs: dict[fx.Node, float], stages: int
) -> list[int]:
    """Return the positions, each at a layer with weights, that make the dearest stage cheapest.

    Cuts through tied weights are the last resort, and ``assign`` then refuses them by name.
    """
    uses: dict[int, list[int]] = {}
    for position, node in enumerate(nodes):
        for tensor in holdings(model, node).values():
            uses.setdefault(id(tensor), []).append(position)
    layers = sorted(set(chain.from_iterable(uses.values())))
    if max(1, len(layers)) < stages:
        raise InputError(
            f"the model has {len(layers)} layers with weights, too few for {stages} stages; use "
            "fewer workers, or split a layer, since torch.nn's own modules are kept whole"
        )
    tied = np.zeros(len(nodes), bool)
    for positions in uses.values():
        tied[positions[0] + 1 : positions[-1] + 1] = True
    places = [position for position in layers[1:] if not tied[position]]
    if len(places) < stages - 1:
        places = layers[1:]

    before = np.cumsum([0, *(costs[node] for node in nodes)])[[0, *places, len(nodes)]]
    # span[i, j] is the cost of one stage from bound i to bound j.
    span = before[None, :] - before[:, None].astype(float)
    span[np.tril_indices_from(span)] = np.inf
    dearest, choices = span[0], []
    for _ in range(stages - 1):
        options = np.maximum(dearest[:, None], span)
        choices.append(options.argmin(axis=0))
        dearest = options.min(axis=0)
    starts, bound = [], len(places) + 1
    for choice in reversed(choices):
        bound = choice[bound]
        starts.append(places[bound - 1])
    return starts[::-1]


class Placement:
    """The stage of every weight, which the graphs for training and for prediction share."""

    def __init__(self, model: nn.Module, stages: int) -> None:
        self._model, self._last = model, stages - 1
        self._homes: dict[int, tuple[int, str]] = {}

    def assign(self, graph: fx.Graph, starts: Sequence[int] = ()) -> dict[fx.Node, int]:
        """Return each node's stage. With no ``starts``, the weights placed so far decide."""
        stages, stage = {}, 0
        for position, node in enumerate(operations(graph)):
            held = holdings(self._model, node)
            if node.op == "output":
                stage = self._last
            elif starts:
                stage += position in starts
            else:
                homes = [self._homes[id(t)][0] for t in held.values() if id(t) in self._homes]
                stage = max([stage, *homes])
            for name, tensor in held.items():
                home, first_name = self._homes.setdefault(id(tensor), (stage, name))
                if home != stage:
                    named = self._model.named_parameters(remove_duplicate=False)
                    names = [alias for alias, each in named if each is tensor] or [first_name]
                    raise InputError(
                        f"the weight {' = '.join(names)} is tied across stages {home} and {stage}; "
                        "untie it, or choose cuts that keep its uses on one stage"
                    )
            stages[node] = stage
        return stages
