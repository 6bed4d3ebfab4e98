"""Turning an ordinary module into a graph that computes only the outputs asked for."""

import operator
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import torch
from torch import fx, nn

from mpips.errors import InputError
from mpips.torch._watching import hooks_of

Outputs = int | str | Sequence[int | str] | None


def trace(model: nn.Module, inputs: int, outputs: Outputs) -> fx.Graph:
    """Return the graph of ``model`` in its present mode, called with so many ``inputs``.

    A submodule that cannot be traced faithfully, or has hooks, stays whole, as a single node.
    """
    whole: set[str] = set()
    while True:
        try:
            with torch.enable_grad(), _watching(model, ""):
                graph = _Tracer(inputs, whole).trace(model)
            break
        except _Untraceable as failure:
            if not failure.path:
                raise InputError(
                    f"{type(model).__name__}.forward cannot be traced: {failure.__cause__}. "
                    "Move that code into a submodule, which is then kept whole on one stage"
                ) from failure.__cause__
            whole.add(failure.path)
    if outputs is not None:
        _select(graph, outputs)
    _prune(model, graph)
    return graph


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Switch to ``eval()``, and then give each submodule back the mode that it had."""
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        for module, training in modes.items():
            module.training = training


class _Untraceable(Exception):
    def __init__(self, path: str) -> None:
        self.path = path


class _Tracer(fx.Tracer):
    proxy_buffer_attributes = True

    def __init__(self, inputs: int, whole: set[str]) -> None:
        super().__init__()
        self._inputs, self._whole = inputs, whole

    def create_args_for_root(self, root_fn: Any, is_module: bool, concrete_args: Any = None) -> Any:
        # Arguments that the example leaves out keep their defaults.
        names = (f"input_{i}" for i in range(self._inputs))
        return root_fn, [self.root, *(self.create_proxy("placeholder", n, (), {}) for n in names)]

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        name = module_qualified_name
        return name in self._whole or super().is_leaf_module(m, name)

    def call_module(self, m: nn.Module, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        path = self.path_of_module(m)
        if self.is_leaf_module(m, path):
            return super().call_module(m, forward, args, kwargs)
        with _watching(m, path):
            return super().call_module(m, forward, args, kwargs)

    def create_node(self, *args: Any, **kwargs: Any) -> fx.Node:
        if not torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"):
            raise fx.proxy.TraceError("a graph cannot record no_grad or autocast")
        return super().create_node(*args, **kwargs)


@contextmanager
def _watching(module: nn.Module, path: str) -> Iterator[None]:
    """Blame ``module`` if tracing it fails, or has effects that the graph would not repeat."""
    hooked = any(call_hooks(module))
    attributes, before, chance = dict(vars(module)), _state(module), _random_state()
    try:
        if hooked:
            raise fx.proxy.TraceError("it has hooks, which a graph would not call")
        yield
        if _random_state() != chance:
            raise fx.proxy.TraceError("it draws random numbers that a graph would draw only once")
        for name, value in _state(module).items():
            # The tracer itself keeps constants on the root.
            if value is not before.get(name) and "_constant" not in name:
                raise fx.proxy.TraceError(f"it assigns self.{name}")
    except Exception as error:
        vars(module).clear()
        vars(module).update(attributes)
        for name in before.keys() - attributes.keys():
            setattr(module, name, before[name])
        torch.set_rng_state(torch.frombuffer(bytearray(chance[0]), dtype=torch.uint8))
        if isinstance(error, _Untraceable):
            raise
        raise _Untraceable(path) from error


def call_hooks(module: nn.Module) -> list[Any]:
    """Return the hooks of each kind that a call of ``module`` runs."""
    forward = module.register_forward_pre_hook, module.register_forward_hook
    backward = module.register_full_backward_pre_hook, module.register_full_backward_hook
    return [hooks_of(cast(Any, register)) for register in (*forward, *backward)]


def _state(module: nn.Module) -> dict[str, Any]:
    return vars(module) | dict(module.named_buffers(recurse=False, remove_duplicate=False))


def _random_state() -> tuple[bytes, object]:
    return torch.get_rng_state().numpy().tobytes(), random.getstate()


def _select(graph: fx.Graph, outputs: int | str | Sequence[int | str]) -> None:
    output = graph.output_node()
    result: Any = output.args[0]
    if isinstance(result, fx.Node) and isinstance(result.target, type):
        # A named tuple or a dataclass, built on the spot.
        fields = zip(getattr(result.target, "_fields", ()), result.args, strict=False)
        result = {**dict(enumerate(result.args)), **dict(fields), **result.kwargs}

    def pick(key: int | str) -> Any:
        if isinstance(result, fx.Node):
            with graph.inserting_before(output):
                return graph.call_function(operator.getitem, (result, key))
        try:
            return result[key]
        except (LookupError, TypeError):
            known = list(result if isinstance(result, dict) else range(len(result)))
            raise InputError(f"the model has no output {key!r}; it has {known}") from None

    output.args = (pick(outputs) if isinstance(outputs, int | str) else tuple(map(pick, outputs)),)


def _prune(model: nn.Module, graph: fx.Graph) -> None:
    # Later readers of a value changed in place are made to read the change, so that it is an edge.
    order = {node: index for index, node in enumerate(graph.nodes)}
    effects = set()
    for node in graph.nodes:
        if _is_in_place(model, node) and isinstance(changed := node.args[0], fx.Node):
            for reader in [user for user in changed.users if order[user] > order[node]]:
                reader.replace_input_with(changed, node)
            if not node.users:
                effects.add(node)
    for node in reversed(graph.nodes):
        if not node.users and node.op not in ("placeholder", "output") and node not in effects:
            graph.erase_node(node)


def _is_in_place(model: nn.Module, node: fx.Node) -> bool:
    if not node.args:
        return False
    if node.op == "call_module":
        return getattr(model.get_submodule(str(node.target)), "inplace", False) is True
    name = getattr(node.target, "__name__", str(node.target))
    is_operator = getattr(node.target, "__module__", None) == "_operator"
    underscored = name.endswith("_") and not name.endswith("__") and not is_operator
    return underscored or node.target is operator.setitem or node.kwargs.get("inplace") is True
