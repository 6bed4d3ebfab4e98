"""When to push the gradient of an embedding that no trainer holds.

It waits for the step of an optimizer that has the weight, so that it can be clipped, unscaled or
dropped. A program may have no such optimizer, though, and that shows only at a step. Until one,
the gradient goes out as soon as the program could miss it: at a clock, a collective or a use of
the table, and at the next lookup if the rows feed no dense layer that would need an optimizer.
"""

import gc
import threading
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import torch
from torch import nn
from torch.autograd.graph import register_multi_grad_hook
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook

from mpips._worker.framework import Framework, is_running
from mpips.errors import InputError
from mpips.torch._watching import Hooks, uncompiled
from mpips.torch.embedding._access import NOT_IN_OPTIMIZER, TableAccess, push_together
from mpips.torch.embedding._weight import dense_parameters, groups_of, table_groups

_MOST_PASSES = 256  # backward passes of one table that are never pushed
_FIRST_LOOKUPS = 4  # at which optimizers are searched for; some may only probe the model
_SOURCES = "mpips.sources"  # in a node's metadata: the tables whose rows it is computed from


@dataclass(eq=False)
class _Table:
    access: TableAccess
    #: By their ids, its weights that an optimizer has stepped with a gradient.
    optimised: dict[int, torch.Tensor] = field(default_factory=dict)
    #: The dense parameters that its rows are known to feed.
    fed: set[torch.Tensor] = field(default_factory=set)
    #: The optimizers that lack its weight, and have stepped while it had a gradient.
    strangers: set[Optimizer] = field(default_factory=set)
    had_gradient: bool = False
    #: Whether an optimizer has stepped those parameters, and left this gradient behind.
    left_behind: bool = False
    pushed_early: bool = False
    passes: int = 0
    lookups: int = 0

    def is_unclaimed(self) -> bool:
        """Return whether it has a gradient that no trainer or optimizer is known to step."""
        sources = self.access.gradient.sources
        return bool(sources) and not self.access.held and self.optimised.keys().isdisjoint(sources)


class Embeddings:
    """A worker's tables that have embeddings. Its hooks are removed when the job ends."""

    def __init__(self, framework: Framework) -> None:
        self._tables: dict[str, _Table] = {}
        self._lock = threading.RLock()
        # The tables of one forward call share a search.
        self._optimizers = lru_cache(1)(lambda tables, lookups: _existing_optimizers())
        self._layer_hook, self._pass_hooks = hooks = Hooks(), Hooks()
        framework.before_delivery.append(self._push_unclaimed)
        framework.on_return.append(self._finish)
        step_hook = register_optimizer_step_pre_hook(self._before_step)
        framework.on_close += [step_hook.remove, *(each.remove_all for each in hooks)]

    def access_to(self, table: Any) -> TableAccess:
        with self._lock:
            if table.name not in self._tables:
                self._tables[table.name] = _Table(TableAccess(table, self._push_unclaimed))
        return self._tables[table.name].access

    def before_lookup(self, access: TableAccess) -> None:
        table = self._tables[access.table.name]
        if not table.is_unclaimed():
            table.pushed_early = False
        elif not table.fed or table.left_behind:
            self._push_unclaimed()

    def after_lookup(self, access: TableAccess, output: torch.Tensor) -> None:
        """Find the layers that ``output`` feeds, and the strangers that share its backward pass."""
        table = self._tables[access.table.name]
        if access.held or output.grad_fn is None:
            return
        table.lookups, strangers = table.lookups + 1, table.strangers
        if not table.had_gradient and table.lookups <= _FIRST_LOOKUPS:
            found = self._optimizers(len(self._tables), table.lookups)
            strangers = set() if any(access.gradient in table_groups(it) for it in found) else found
        if strangers and not table.optimised:
            self._pass_hooks += _note_shared_pass(table, output, strangers)
        if not table.had_gradient:
            output.grad_fn.metadata[_SOURCES] = {table}  # type: ignore[index]
            if not self._layer_hook:
                self._layer_hook.append(register_module_forward_pre_hook(_note_layer))

    def after_backward(self, access: TableAccess) -> None:
        table = self._tables[access.table.name]
        table.had_gradient = True
        self._layer_hook.remove_all()
        if table.is_unclaimed():
            access.watcher.arm()
            table.passes += 1
            if table.passes > _MOST_PASSES:
                raise InputError(_never_pushed(table))

    def _push_unclaimed(self) -> None:
        with self._lock:
            tables = [each for each in self._tables.values() if each.is_unclaimed()]
            for table in list(tables):
                gradient = table.access.gradient
                if table.left_behind:
                    raise InputError(NOT_IN_OPTIMIZER.format(table.access.table.name))
                if gradient.shown and not gradient.summed()[1].isfinite().all():
                    tables.remove(table)  # a GradScaler has seen it, and skipped the step
                else:
                    table.pushed_early, table.passes, gradient.asked_for = True, 0, False
            push_together([table.access for table in tables], 1.0)

    def _finish(self) -> None:
        self._push_unclaimed()
        for table in self._tables.values():
            if table.passes > 1 and not table.access.pushes:
                raise InputError(_never_pushed(table))

    def _before_step(self, optimizer: Optimizer, args: Any, kwargs: Any) -> Any:
        if not callable(closure := args[1] if args[1:] else kwargs.get("closure")):
            return self._step(optimizer)

        def with_rows() -> Any:
            loss = closure()
            self._step(optimizer)
            return loss

        return args[:1], kwargs | {"closure": with_rows}

    @uncompiled
    def _step(self, optimizer: Optimizer) -> None:
        tables = [each for each in self._tables.values() if not each.access.held]
        if not (tables and is_running(tables[0].access.table)):
            return
        groups, stepped = table_groups(optimizer), []
        self._pass_hooks.remove_all()
        for table in tables:
            access, gradient = table.access, table.access.gradient
            if gradient not in groups:
                if table.is_unclaimed():
                    table.strangers.add(optimizer)
                    table.left_behind |= not table.fed.isdisjoint(groups_of(optimizer))
                continue
            if table.pushed_early and gradient.asked_for:
                raise InputError(
                    f"the gradient of the table {access.table.name!r} had to be pushed before it "
                    "was clipped, unscaled or cleared, since no optimizer had stepped its weight "
                    "yet; wrap the model in DataParallel, which holds the gradient until its step"
                )
            access.check_step(groups[gradient])
            table.optimised |= gradient.sources
            table.left_behind, table.pushed_early, table.passes = False, False, 0
            stepped.append(access)
        # A GradScaler leaves it to a fused optimizer to unscale the gradients, or skip the step.
        scale, skipped = getattr(optimizer, "grad_scale", None), getattr(optimizer, "found_inf", 0)
        with self._lock:
            push_together(stepped, 0.0 if skipped else 1.0 if scale is None else 1 / float(scale))


def _existing_optimizers() -> set[Optimizer]:
    """No hook tells of an optimizer before its first step, but each object refers to its class."""
    kinds: list[type] = [Optimizer]
    for kind in kinds:  # it grows
        kinds += kind.__subclasses__()
    return {it for it in gc.get_referrers(*kinds) if type(it) in kinds and "state" in vars(it)}


def _never_pushed(table: _Table) -> str:
    return (
        f"none of the last {table.passes} gradients of the table {table.access.table.name!r} was "
        "applied; after backward, step an optimizer that has the embedding's weight, or call "
        "ps.clock()"
    )


def _note_shared_pass(table: _Table, output: torch.Tensor, strangers: set[Optimizer]) -> Hooks:
    def note(tensor: torch.Tensor, gradient: torch.Tensor) -> None:
        reached.add(tensor)
        table.fed.update(reached - {output} if output in reached else ())

    reached: set[torch.Tensor] = set()  # by the latest backward pass
    tried = {it for each in strangers for it in groups_of(each) if it.numel() and it.requires_grad}
    starting = register_multi_grad_hook([output, *tried], lambda _: reached.clear(), mode="any")
    return Hooks([starting, *(it.register_hook(partial(note, it)) for it in [output, *tried])])


@uncompiled
def _note_layer(module: nn.Module, inputs: Any) -> None:
    for node in (each.grad_fn for each in inputs if isinstance(each, torch.Tensor)):
        for table in _sources_of(node) if node else ():
            table.fed.update(it for it in dense_parameters(module).values() if it.requires_grad)


def _sources_of(root: Any) -> set[_Table]:
    """Return the tables from whose rows a node of autograd's graph is computed."""
    found: set[_Table] = set()
    pending, seen = [root], {root, None}
    for node in pending:  # it grows
        if _SOURCES in node.metadata:
            found |= node.metadata[_SOURCES]
        else:
            inputs = {each for each, _ in node.next_functions} - seen
            seen |= inputs
            pending += inputs
    root.metadata[_SOURCES] = found
    return found
