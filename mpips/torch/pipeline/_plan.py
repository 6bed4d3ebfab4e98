"""A model cut into stages: what each computes, receives and sends."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import torch
from torch import fx, nn

from mpips._transport.group_calls import broadcast, require_same
from mpips.errors import InputError
from mpips.torch._messages import tensors_in
from mpips.torch.pipeline import _cutting
from mpips.torch.pipeline._cutting import DryRun, call_dry
from mpips.torch.pipeline._tracing import Outputs, call_hooks, evaluating, trace


class Stage(NamedTuple):
    """One worker's piece of a graph.

    ``module`` takes the model's inputs on stage 0, and elsewhere the values from ``sources`` in
    turn. It returns a list of values for each stage that it feeds, and the model's output if it
    is the last. Neighbours always share an edge, if only an empty one, and come first.
    """

    module: fx.GraphModule
    sources: list[int]


class Plan:
    """The same cut of a model for training and for prediction. Making one is collective."""

    def __init__(
        self, comm: Any, model: nn.Module, example: Any, outputs: Outputs, cuts: list[str] | None
    ) -> None:
        self._model, self._size = model, comm.size
        training = trace(model, len(example), outputs)
        self._trace = lambda: _code(trace(model, len(example), outputs))
        self._code, self.layers = _code(training), list(model.modules())
        self._modes = [module.training for module in self.layers]
        called = (model.get_submodule(str(n.target)) for n in training.find_nodes(op="call_module"))
        whole = {inner for module in called for inner in module.modules()}
        self._hooks = [each for m in self.layers if m not in whole for each in call_hooks(m)]
        self._hook_count = sum(map(len, self._hooks))
        with evaluating(model):
            predicting = trace(model, len(example), outputs)
            _require_faithful(model, example)
        nodes = _cutting.operations(training)
        require_same(comm, f"a model that computes {', '.join(node.name for node in nodes)}")
        dry_run = DryRun(model, training)
        dry_run.play(example)
        if cuts is None:
            starts = _cutting.balanced_starts(model, nodes, dry_run.costs, comm.size)
        else:
            starts = _cutting.named_starts(nodes, cuts, comm.size)
        placement = _cutting.Placement(model, comm.size)
        # Examples of different shapes may have led the workers to different cuts.
        stages = placement.assign(training, broadcast(comm, starts, root=0))
        self.training = self._extract(stages, comm.rank)
        self.predicting = self._extract(placement.assign(predicting), comm.rank)
        self.text = "\n".join(self._describe(stages, dry_run.costs, s) for s in range(comm.size))

    def require_as_traced(self) -> None:
        """Refuse a hook, a ``train()`` or an ``eval()`` that the traced graph would not follow."""
        if sum(map(len, self._hooks)) > self._hook_count:
            raise InputError(
                "a hook was added to a module that the Pipeline has traced through, and would "
                "never run; add it before making the Pipeline, which then keeps that module whole"
            )
        if (modes := [module.training for module in self.layers]) != self._modes:
            if self._trace() != self._code:
                raise InputError(
                    "forward depends on self.training, which has changed since the model was cut; "
                    "make the Pipeline in the mode for training, and score with its predict"
                )
            self._modes = modes

    def _edges(self, stages: dict[fx.Node, int]) -> dict[tuple[int, int], list[fx.Node]]:
        edges: dict[tuple[int, int], list[fx.Node]] = {
            (stage, stage + 1): [] for stage in range(self._size - 1)
        }
        for node, stage in stages.items():
            for reader in sorted({stages[user] for user in node.users} - {stage}):
                edges.setdefault((stage, reader), []).append(node)
        return edges

    def _extract(self, stages: dict[fx.Node, int], stage: int) -> Stage:
        edges, graph, result = self._edges(stages), fx.Graph(), None
        incoming = {source: nodes for (source, to), nodes in edges.items() if to == stage}
        copies = {n: graph.placeholder(n.name) for nodes in incoming.values() for n in nodes}

        def copy_of(node: fx.Node) -> fx.Node:
            if node not in copies:
                copies[node] = graph.node_copy(node, copy_of)
            return copies[node]

        for node in (node for node in stages if stages[node] == stage):
            if node.op == "output":
                result = fx.map_arg(node.args[0], copy_of)
            else:
                copy_of(node)
        sends = {to: [copies[n] for n in nodes] for (at, to), nodes in edges.items() if at == stage}
        graph.output(cast(Any, (sends, result)))
        return Stage(fx.GraphModule(self._model, graph), list(incoming))

    def _describe(self, stages: dict[fx.Node, int], costs: dict[fx.Node, float], stage: int) -> str:
        nodes = [node for node in stages if stages[node] == stage]
        held = {t for node in nodes for t in _cutting.holdings(self._model, node).values()}
        parameters = sum(tensor.numel() for tensor in held if isinstance(tensor, nn.Parameter))
        share = sum(costs[node] for node in nodes) / max(1, sum(costs[node] for node in stages))
        layers = dict.fromkeys(str(node.target) for node in nodes if node.op == "call_module")
        lines = [
            f"stage {stage}: {parameters:,} parameters, {share:.0%} of the cost",
            f"  layers: {', '.join(layers) or 'none'}",
        ]
        for (source, to), values in self._edges(stages).items():
            if source == stage and values:
                lines.append(f"  sends to stage {to}: {', '.join(node.name for node in values)}")
        return "\n".join(lines)


def _code(graph: fx.Graph) -> str:
    # Each trace gives new numbers to the constants that it finds.
    return re.sub(r"_constant\d+", "_constant", str(graph))


def _require_faithful(model: nn.Module, example: Sequence[Any]) -> None:
    """Check the graph against the model: a trace may take a branch that real tensors do not."""
    if any(parameter.is_meta for parameter in model.parameters()):
        return
    traced = DryRun(model, trace(model, len(example), None)).play(example)
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        copies = [each.clone() if isinstance(each, torch.Tensor) else each for each in example]
        direct = call_dry(model, copies, {})
    for ours, theirs in zip(tensors_in(traced), tensors_in(direct), strict=False):
        # The two runs may use different kernels, so half of the digits must agree.
        allowed = torch.finfo(ours.dtype).eps ** 0.5 if ours.is_floating_point() else 0.0
        ours, theirs = ours.double(), theirs.double()
        if ours.shape != theirs.shape or (ours - theirs).norm() > allowed * theirs.norm():
            raise InputError(
                f"the traced {type(model).__name__} gives another result than the model on the "
                "example; look in forward for isinstance tests, aliased += and other Python "
                "that a graph cannot record"
            )
