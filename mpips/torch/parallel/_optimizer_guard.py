"""Refusing the uses of a wrapped optimizer that would part the replicas or have no effect."""

import inspect
import warnings
from contextlib import suppress
from typing import Any

import torch

from mpips._worker.framework import Framework
from mpips.errors import InputError
from mpips.torch._watching import Hooks, hooks_of

_STATE_ON_SERVERS = "under ParameterServer the servers keep the optimizer's state"


class OptimizerGuard:
    """Hooks on the optimizer of a ``DataParallel``, if any, and the way past them for its step.

    An optimizer that is given to several trainers has one guard.
    """

    def __init__(self, framework: Framework, optimizer: torch.optim.Optimizer | None) -> None:
        closure = optimizer and inspect.signature(type(optimizer).step).parameters.get("closure")
        if closure and closure.default is closure.empty:
            raise InputError(
                f"{type(optimizer).__name__} needs a closure, which DataParallel cannot give it; "
                "use an optimizer that takes one gradient a step"
            )
        self._optimizer, self._stepping = optimizer, False
        self._hooks = Hooks()
        framework.on_close.append(self._hooks.remove_all)
        self._step_hooks: list[Any] = []
        #: Whether a state was loaded since the workers last met.
        self.loaded = False
        #: Whether the job has resumed, and taken no step yet.
        self.resuming = False

    def attach(self, on_servers: bool) -> None:
        """Set the hooks, in place of those for an earlier trainer."""
        if (optimizer := self._optimizer) is None:
            return
        if on_servers and not self.resuming and any(map(_has_stepped, optimizer.state.values())):
            raise InputError(
                f"{_STATE_ON_SERVERS}, and cannot take over this one's; make a new optimizer, or "
                "use AllReduce"
            )
        self._hooks.remove_all()
        self.loaded = False
        # Wrappers of other optimizers often skip Optimizer.__init__, and cannot take hooks.
        with suppress(AttributeError):
            self._hooks.append(optimizer.register_step_pre_hook(self._refuse_step))
            self._hooks.append(optimizer.register_load_state_dict_post_hook(self._note_load))
        if on_servers:
            self._hooks.append(optimizer.register_state_dict_pre_hook(_warn_of_missing_state))
            self._hooks.append(optimizer.register_load_state_dict_pre_hook(self._refuse_load))
            registers = optimizer.register_step_pre_hook, optimizer.register_step_post_hook
            self._step_hooks = list(map(hooks_of, registers))

    def step(self) -> None:
        if self._optimizer is not None:
            self._stepping = True
            try:
                self._optimizer.step()
            finally:
                self._stepping = False

    def note_step_on_servers(self) -> None:
        """Call this once the gradients are cleared."""
        if sum(map(len, self._step_hooks)) > 1:
            raise InputError(
                "under ParameterServer the servers take the step, so the optimizer's step hooks "
                "would never run; call them around the trainer's step, or use AllReduce"
            )
        if self._optimizer and "initial_lr" in self._optimizer.param_groups[0]:
            self.step()  # it does nothing, but a scheduler expects to see it

    def _refuse_step(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        groups = optimizer.param_groups
        if not self._stepping and any(p.grad is not None for g in groups for p in g["params"]):
            raise InputError(
                "this optimizer belongs to a DataParallel; call the trainer's step(rows) in place "
                "of optimizer.step(), which would apply this worker's gradient alone. It takes "
                "no GradScaler: use bfloat16, which needs none"
            )

    def _note_load(self, *_: Any) -> None:
        self.loaded = True

    def _refuse_load(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if _keeps_state(optimizer) and not self.resuming:
            raise InputError(
                f"{_STATE_ON_SERVERS}, which load_state_dict cannot replace; resume from a "
                "checkpoint, or use AllReduce"
            )


def _warn_of_missing_state(optimizer: torch.optim.Optimizer) -> None:
    if _keeps_state(optimizer):
        warnings.warn(
            f"{_STATE_ON_SERVERS}, so state_dict() has only its settings; checkpoints have all",
            stacklevel=4,
        )


def _keeps_state(optimizer: torch.optim.Optimizer) -> bool:
    is_sgd = isinstance(optimizer, torch.optim.SGD)
    return not is_sgd or any(group["momentum"] for group in optimizer.param_groups)


def _has_stepped(state: dict[str, Any]) -> bool:
    # Adagrad has a state from the start.
    return bool(state) and bool(state.get("step", 1))
