"""One worker's copy of a model, and bringing the copies back together."""

from itertools import chain, compress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from mpips._transport.group_calls import allgather, require_same
from mpips._worker.framework import Framework
from mpips.collectives import allreduce, average
from mpips.errors import InputError
from mpips.torch._messages import broadcast_tensor
from mpips.torch._watching import Layout
from mpips.torch.embedding._weight import dense_parameters, groups_of
from mpips.torch.parallel._optimizer_guard import OptimizerGuard


def wire_type(dtype: torch.dtype) -> torch.dtype:
    """Half precision travels, and is summed, as float32."""
    return torch.promote_types(dtype, torch.float32)


def wide_gradient(parameter: torch.Tensor) -> torch.Tensor:
    """Return the gradient as a dense tensor of the ``wire_type``; it may be the gradient itself."""
    gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
    if gradient.dtype == torch.float32 and not (gradient.is_sparse or gradient.requires_grad):
        return gradient
    return gradient.detach().to_dense().to(wire_type(parameter.dtype))


class Replica:
    """A model and its optimizer, with a record of what has changed since the workers agreed."""

    def __init__(
        self, framework: Framework, model: nn.Module, optimizer: torch.optim.Optimizer | None
    ) -> None:
        self.framework, self.model, self.optimizer = framework, model, optimizer
        self.comm = comm = framework.comm
        self.parameters: dict[str, nn.Parameter] = {}
        #: The parameters that have taken local steps, and the rows seen, since the agreement.
        self.drifted = np.zeros(0, bool)
        self.rows = 0.0
        # As in PyTorch, a parameter that has left the model may stay in the optimizer.
        self._ever_held: set[torch.Tensor] = set()
        self._agreed_buffers: dict[tuple[nn.Module, str], torch.Tensor] = {}
        self.read_model({})
        state = f" with a state of {len(optimizer.state)} parameters" if optimizer else ""
        require_same(comm, self.describe() + state)
        for tensor in chain(self.parameters.values(), self._present_buffers()):
            broadcast_tensor(comm, tensor, root=0)
        self._agreed_buffers = {slot: getattr(*slot).clone() for slot in self._agreed_buffers}
        self.guard = framework.shared(OptimizerGuard, optimizer)

    def read_model(self, unclaimed: dict[str, Any]) -> None:
        """Find the model's parameters and buffers, and take optimizer states from ``unclaimed``."""
        model = self.model
        self._ever_held.update(model.parameters())
        self._require_usable()
        drifted = set(compress(self.parameters.values(), self.drifted))
        self.parameters = dense_parameters(model)
        self.layout = Layout(model, self.optimizer)
        self.drifted = np.array([each in drifted for each in self.parameters.values()], bool)
        #: The parameters that had a gradient on any worker in the latest step.
        self.used = np.zeros(len(self.parameters), bool)
        # Modules may assign new tensors to their buffers, so these are looked up each time.
        paths = (name.rpartition(".") for name in self._saved_buffers())
        slots = [(model.get_submodule(owner), name) for owner, _, name in paths]
        agreed = self._agreed_buffers
        self._agreed_buffers = {slot: agreed.get(slot, torch.empty(0)) for slot in slots}
        for name, parameter in self.parameters.items():
            if name in unclaimed and self.optimizer and parameter in groups_of(self.optimizer):
                self.optimizer.state[parameter] = unclaimed.pop(name)

    def describe(self) -> str:
        """Return what must be the same on all workers, as it is now."""
        tensors = dense_parameters(self.model) | self._saved_buffers()
        shapes = (f"{name} {tensor.dtype}{list(tensor.shape)}" for name, tensor in tensors.items())
        sizes = [len(group["params"]) for group in self.groups]
        return f"{', '.join(shapes)}, and {type(self.optimizer).__name__} on groups of {sizes}"

    def _saved_buffers(self) -> dict[str, torch.Tensor]:
        saved = self.model.state_dict().keys()
        return {name: buffer for name, buffer in self.model.named_buffers() if name in saved}

    @property
    def groups(self) -> list[dict[str, Any]]:
        return self.optimizer.param_groups if self.optimizer else []

    @property
    def settings(self) -> list[dict[str, Any]]:
        """The learning rate and other settings of each group of parameters."""
        return [{key: group[key] for key in group if key != "params"} for group in self.groups]

    def anywhere(self, flags: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Return which flags are set on any worker. Collective."""
        allreduce(self.comm, counts := flags.astype(np.int32))
        return counts > 0

    def agree(self) -> None:
        """Average by rows what has changed anywhere. Collective.

        Untouched tensors stay bit for bit as they are. Counters follow the busiest worker.
        """
        if self._agreed_buffers or self.drifted.any():
            self._average_changes()
        self.drifted[:] = False
        self.rows = 0.0

    def _average_changes(self) -> None:
        buffers, slots = self._present_buffers(), list(self._agreed_buffers)
        pairs = zip(buffers, self._agreed_buffers.values(), strict=True)
        moved = [not torch.equal(now, agreed) for now, agreed in pairs]
        rows, movers = allgather(self.comm, np.array([self.rows, any(moved)], float)).T
        # With no rows behind it, a change was made by hand, perhaps on one worker alone.
        weights = rows if rows.any() else movers if movers.any() else np.ones_like(rows)
        changed = self.anywhere(np.array([*self.drifted, *moved]))
        tensors = [*self.parameters.values(), *buffers]
        floats = []
        for tensor in (tensors[index].detach() for index in np.flatnonzero(changed)):
            if tensor.is_floating_point() or tensor.is_complex():
                floats.append((tensor, tensor.to(wire_type(tensor.dtype))))
            else:
                broadcast_tensor(self.comm, tensor, root=int(weights.argmax()))
        if floats:
            average(self.comm, [wide.numpy() for _, wide in floats], weights[self.comm.rank])
        for tensor, wide in floats:
            tensor.copy_(wide)
        for index in np.flatnonzero(changed[len(self.parameters) :]):
            self._agreed_buffers[slots[index]] = buffers[index].detach().clone()

    def _present_buffers(self) -> list[torch.Tensor]:
        return [getattr(module, name) for module, name in self._agreed_buffers]

    def _require_usable(self) -> None:
        for name, tensor in chain(self.model.named_parameters(), self.model.named_buffers()):
            if nn.parameter.is_lazy(tensor) or tensor.device.type != "cpu":
                raise InputError(
                    f"{name} is not in the CPU's memory; move the model there, and call a model "
                    "with lazy layers once before wrapping it"
                )
        if not self._ever_held.issuperset(groups_of(self.optimizer)):
            raise InputError(
                "the optimizer has parameters that the model has not; wrap a module that holds "
                "them all"
            )
