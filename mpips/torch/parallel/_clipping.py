"""Limiting the norm of a step's whole gradient: the dense parameters' and the tables' together."""

import math
from itertools import compress

import numpy as np
import torch

from mpips._owners import Route, owners_of
from mpips._transport.group_calls import allgather
from mpips.collectives import average
from mpips.errors import InputError
from mpips.pooling import Bags, distinct
from mpips.torch._watching import GradientWatch, Hooks
from mpips.torch.embedding._access import TableAccess
from mpips.torch.parallel._replica import Replica, wide_gradient, wire_type

# What torch.nn.utils.clip_grad_norm_ adds to the norm before it divides.
_EPSILON = 1e-6
_CLOSELY_WATCHED_STEPS = 3


def clip(
    replica: Replica, tables: list[TableAccess], limit: float, share: float | None, averaged: bool
) -> None:
    """Limit the norm of this worker's gradient, or of the mean in which it has a ``share``.

    The latter is collective. With ``averaged``, the dense parameters hold the mean already.
    """
    comm, parameters = replica.comm, replica.parameters.values()
    dense = [each.grad for each in parameters if each.grad is not None]
    gradients = dense + [table.gradient.summed()[1] for table in tables]
    if share is None or comm.size == 1:
        square = _square(gradients)
    else:
        if not averaged:
            dense = [wide_gradient(each).clone() for each in compress(parameters, replica.used)]
            average(comm, [each.numpy() for each in dense], share)
        # One worker's figure stands for all, so that the replicas stay equal to the last bit.
        square = _square(dense) if comm.rank == 0 else 0.0
        square += _square([_summed_over_workers(replica, table, share) for table in tables])
        square = allgather(comm, np.array(square)).sum()
    if math.isnan(square):
        raise ValueError(
            "the gradient of an embedding holds NaN; lower the learning rate, or check the input"
        )
    if (factor := limit / (math.sqrt(square) + _EPSILON)) < 1:
        for gradient in gradients:
            gradient.detach().mul_(factor)


def _square(gradients: list[torch.Tensor]) -> float:
    values = (each.coalesce().values() if each.is_sparse else each for each in gradients)
    norms = (torch.linalg.vector_norm(each, dtype=wire_type(each.dtype)) for each in values)
    return sum(norm.item() ** 2 for norm in norms)


def _summed_over_workers(replica: Replica, table: TableAccess, share: float) -> torch.Tensor:
    """Return the summed gradients of this worker's part of the ids, each of which has one home."""
    keys, rows = table.gradient.summed()
    route = Route(replica.comm, owners_of(keys, replica.comm.size))
    found, positions = distinct(route.send(keys))
    arrived = route.send(rows.numpy(force=True) * share)
    return torch.from_numpy(Bags(positions).gradient(arrived, len(found)))


class HandClipping:
    """Refuses gradients that change between backward and the step, as clipping by hand does.

    Such code mostly runs at every step and over all the parameters. So all are watched in the first
    steps, even for writes that change nothing, and the smallest in use from then on.
    """

    def __init__(self, replica: Replica) -> None:
        self._replica, self._steps, self._hooks = replica, 0, Hooks()
        self._seen: dict[torch.Tensor, GradientWatch] = {}
        replica.framework.on_close.append(self._hooks.remove_all)
        self.watch()

    def watch(self) -> None:
        self._hooks.remove_all()
        watched = [each for each in self._replica.parameters.values() if each.requires_grad]
        if self._steps >= _CLOSELY_WATCHED_STEPS:
            used = set(compress(self._replica.parameters.values(), self._replica.used))
            watched = sorted(watched, key=lambda each: (each not in used, each.numel()))[:1]
        self._hooks += [each.register_post_accumulate_grad_hook(self._note) for each in watched]

    def _note(self, parameter: torch.Tensor) -> None:
        if (gradient := parameter.grad) is not None:
            self._seen[parameter] = GradientWatch(gradient, self._steps < _CLOSELY_WATCHED_STEPS)

    def check(self, tables: list[TableAccess], sums: dict[torch.Tensor, float]) -> None:
        seen, self._seen = self._seen, {}
        now = {each: each.grad for each in seen if each.grad is not None}
        changed = [now[each] for each in now if seen[each].differs_from(now[each], sums.get(each))]
        # Zeros are from zero_grad.
        if (changed and _square(changed)) or any(it.gradient.changed_by_hand() for it in tables):
            raise InputError(
                "gradients were changed after backward, which acts on each worker's own and not on "
                "their average; to clip, pass clip_norm to DataParallel; to scale, scale the loss; "
                "to mask, use Tensor.register_hook"
            )
        self._steps += 1
        if self._steps == _CLOSELY_WATCHED_STEPS:
            self.watch()
