"""The tables of a wrapped model, whose gradients wait for its trainer's step."""

from typing import Any

import torch
from torch import nn

from mpips._worker.framework import reaches_other_nodes
from mpips.errors import InputError
from mpips.torch._watching import Hooks, uncompiled
from mpips.torch.embedding._access import NOT_IN_OPTIMIZER, TableAccess
from mpips.torch.embedding._modules import TableModule
from mpips.torch.embedding._prefetching import Prefetcher
from mpips.torch.embedding._weight import table_groups


class HeldTables(list[TableAccess]):
    """The live tables that ``model`` looks up. Until ``close``, their lookups travel together."""

    def __init__(self, model: nn.Module) -> None:
        self._model, self._prefetcher = model, Prefetcher()
        self._far: list[TableAccess] = []
        self._hooks = Hooks()
        self.close = self._hooks.remove_all
        self.hold_new()

    def hold_new(self) -> bool:
        """Add the tables that the model has gained; return whether there were any."""
        before = len(self)
        for module in self._model.modules():
            access = module._access if isinstance(module, TableModule) else None
            if access and access not in self:
                access.held = True
                self.append(access)
        self._far = [each for each in self if reaches_other_nodes(each.table)]
        if self._far and not self._hooks:
            self._hooks += [
                self._model.register_forward_pre_hook(self._enter, with_kwargs=True),
                self._model.register_forward_hook(self._leave, always_call=True),
            ]
        return len(self) > before

    def check_step(self, optimizer: torch.optim.Optimizer | None) -> None:
        groups = table_groups(optimizer) if self and optimizer else {}
        for access in self:
            if optimizer and access.gradient.sources and access.gradient not in groups:
                raise InputError(NOT_IN_OPTIMIZER.format(access.table.name))
            access.check_step(groups.get(access.gradient))

    @uncompiled
    def _enter(self, model: nn.Module, args: Any, kwargs: Any) -> None:
        self._prefetcher.enter([args, kwargs])
        for access in self._far:
            access.prefetcher = self._prefetcher

    @uncompiled
    def _leave(self, *_: Any) -> None:
        self._prefetcher.enter([])
