"""One worker's copy of a model, and bringing the copies back together."""

from __future__ import annotations

from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from mpips._transport.group_calls import allgather, require_same
from mpips.collectives import allreduce, average
from mpips.errors import InputError
from mpips.torch._messages import broadcast_tensor

if TYPE_CHECKING:
    from mpi4py import MPI


def wire_type(dtype: torch.dtype) -> torch.dtype:
    """Half precision travels, and is summed, as float32."""
    return torch.promote_types(dtype, torch.float32)


class Replica:
    """A model and its optimizer, with a record of what has changed since the workers agreed."""

    def __init__(
        self, comm: MPI.Intracomm, model: nn.Module, optimizer: torch.optim.Optimizer | None
    ) -> None:
        self.comm, self.model, self.optimizer = comm, model, optimizer
        self.parameters = dict(model.named_parameters())
        self._require_usable()
        #: The parameters that had a gradient on any worker in the latest step.
        self.used = np.zeros(len(self.parameters), bool)
        #: The parameters that have taken local steps, and the rows seen, since the agreement.
        self.drifted = np.zeros(len(self.parameters), bool)
        self.rows = 0.0
        # Modules may assign new tensors to their buffers, so these are looked up each time.
        saved = model.state_dict().keys()
        paths = (name.rpartition(".") for name, _ in model.named_buffers() if name in saved)
        self._buffer_slots = [(model.get_submodule(owner), name) for owner, _, name in paths]
        for tensor in chain(self.parameters.values(), self._buffers()):
            broadcast_tensor(comm, tensor, root=0)
        self._agreed_buffers = [buffer.clone() for buffer in self._buffers()]

    @property
    def groups(self) -> list[dict[str, Any]]:
        return self.optimizer.param_groups if self.optimizer else []

    @property
    def settings(self) -> list[dict[str, Any]]:
        """The learning rate and other settings of each group of parameters."""
        return [{key: group[key] for key in group if key != "params"} for group in self.groups]

    def step_optimizer(self) -> None:
        if self.optimizer is not None:
            self.optimizer.step()

    def agree(self) -> None:
        """Average by rows what has changed anywhere. Collective.

        Untouched tensors stay bit for bit as they are. Counters follow the busiest worker.
        """
        if self._buffer_slots or self.drifted.any():
            self._average_changes()
        self.drifted[:] = False
        self.rows = 0.0

    def _average_changes(self) -> None:
        rows = allgather(self.comm, np.array(self.rows))
        buffers = self._buffers()
        moved = [not torch.equal(*pair) for pair in zip(buffers, self._agreed_buffers, strict=True)]
        changed = anywhere(self.comm, np.array([*self.drifted, *moved]))
        tensors = [*self.parameters.values(), *buffers]
        floats = []
        for tensor in (tensors[index].detach() for index in np.flatnonzero(changed)):
            if tensor.is_floating_point() or tensor.is_complex():
                floats.append((tensor, tensor.to(wire_type(tensor.dtype))))
            else:
                broadcast_tensor(self.comm, tensor, root=int(rows.argmax()))
        if floats:
            average(self.comm, [wide.numpy() for _, wide in floats], self.rows if rows.any() else 1)
        for tensor, wide in floats:
            tensor.copy_(wide)
        for index in np.flatnonzero(changed[len(self.parameters) :]):
            self._agreed_buffers[index] = buffers[index].detach().clone()

    def _buffers(self) -> list[torch.Tensor]:
        return [getattr(module, name) for module, name in self._buffer_slots]

    def _require_usable(self) -> None:
        tensors = dict(chain(self.parameters.items(), self.model.named_buffers()))
        for name, tensor in tensors.items():
            if nn.parameter.is_lazy(tensor) or tensor.device.type != "cpu":
                raise InputError(
                    f"{name} is not in the CPU's memory; move the model there, and call a model "
                    "with lazy layers once before wrapping it"
                )
        known = set(self.parameters.values())
        if not all(known.issuperset(group["params"]) for group in self.groups):
            raise InputError(
                "the optimizer has parameters that the model has not; wrap a module that holds "
                "them all"
            )
        shapes = (f"{name} {tensor.dtype}{list(tensor.shape)}" for name, tensor in tensors.items())
        require_same(self.comm, f"{type(self.optimizer).__name__} on {', '.join(shapes)}")


def anywhere(comm: MPI.Intracomm, flags: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return which flags are set on any worker. Collective."""
    counts = flags.astype(np.int32)
    allreduce(comm, counts)
    return counts > 0
