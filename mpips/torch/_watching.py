"""Noticing what a program has done to its model and its gradients, by PyTorch's public means."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import torch
from torch import nn
from torch.utils.hooks import RemovableHandle

_P = ParamSpec("_P")
_R = TypeVar("_R")
_ANCHOR = torch.empty(0, device="cpu", requires_grad=True)


class _Saving(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, anchor: torch.Tensor, tensors: Any) -> torch.Tensor:
        context.save_for_backward(*tensors)
        return anchor.detach()


class WriteProbe:
    """Tells whether any of some tensors is written in place, other than through ``.data``.

    It saves them for a backward pass, since autograd refuses to hand back one that has changed.
    """

    def __init__(self, tensors: Iterable[torch.Tensor]) -> None:
        with torch.enable_grad():
            self._output = _Saving.apply(_ANCHOR, tensors)

    def tripped(self) -> bool:
        try:
            return self._output.grad_fn.saved_tensors is None
        except RuntimeError:
            return True


class GradientWatch:
    """A gradient as it is now. With ``probe``, even a write that keeps its sum is noticed."""

    def __init__(self, gradient: torch.Tensor, probe: bool = True) -> None:
        self._gradient, self._sum = gradient, gradient.sum().item()
        self._probe = WriteProbe([gradient]) if probe else None

    def differs_from(self, gradient: torch.Tensor | None, known_sum: float | None = None) -> bool:
        if gradient is not self._gradient or (self._probe and self._probe.tripped()):
            return True
        return self._sum != (self._gradient.sum().item() if known_sum is None else known_sum)


def require_finite(parameters: Mapping[str, torch.Tensor]) -> dict[torch.Tensor, float]:
    """Raise if a gradient holds NaN or infinity; return the sums of those that exist."""
    sums = {}
    for name, parameter in parameters.items():
        if (gradient := parameter.grad) is None:
            continue
        sums[parameter] = total = gradient.sum().item()
        if not math.isfinite(total.real) and not gradient.to_dense().isfinite().all():
            raise ValueError(
                f"the gradient of {name} holds NaN or infinity; lower the learning rate, "
                "or check the input"
            )
    return sums


class Layout:
    """Which parameters and buffers a model has, and which parameters an optimizer has."""

    def __init__(self, model: nn.Module, optimizer: torch.optim.Optimizer | None) -> None:
        self._model, self._optimizer = model, optimizer
        # They are kept, so that no new parameter can take the id of an old one.
        self._kept = list(model.parameters())
        self._dense = [each for each in self._kept if each.numel()]
        self._summary, self._buffer_names = self._summarise(), self._present_buffers()

    def changed(self, thorough: bool = False) -> bool:
        """Only a ``thorough`` look finds the first buffer of a model that had none."""
        if (thorough or self._buffer_names) and self._present_buffers() != self._buffer_names:
            return True
        return self._summarise() != self._summary

    def _present_buffers(self) -> list[str]:
        return [name for name, _ in self._model.named_buffers()]

    def _summarise(self) -> list[Any]:
        groups = self._optimizer.param_groups if self._optimizer else []
        named = self._model.named_parameters(remove_duplicate=False)
        lists = [each for _, each in named], *(group["params"] for group in groups)
        types = [(each.dtype, each.shape) for each in self._dense]
        return [types, *(list(map(id, parameters)) for parameters in lists)]


class Hooks(list[RemovableHandle]):
    def remove_all(self) -> None:
        while self:
            self.pop().remove()


def hooks_of(register: Callable[[Any], RemovableHandle]) -> Any:
    """Return the hooks that ``register`` adds to, as a collection that stays up to date."""
    with register(print) as handle:
        return handle.hooks_dict_ref()


def uncompiled(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """As ``torch.compiler.disable``, which takes a second to load, but only once it is needed."""
    disabled: list[Callable[_P, _R]] = []

    @wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        if not disabled and torch.compiler.is_compiling():
            disabled.append(torch.compiler.disable(function))
        return (disabled[0] if disabled else function)(*args, **kwargs)

    return call
