"""Gradient averaging in buckets, which start to travel while backward still runs.

A gradient is weighted by its worker's share of the rows, which is known only at ``step``. So the
buckets that leave early assume the shares and the used parameters of the step before. When that
proves wrong, or a gradient changed after it left, they are simply summed again.
"""

import ctypes
from collections import deque
from itertools import compress
from typing import Any

import numpy as np
import torch

from mpips._transport.group_calls import Transfers, allgather, duplicate, reducing, wait_for
from mpips.errors import InputError
from mpips.torch._watching import GradientWatch, Hooks
from mpips.torch.parallel._lock_step import Answers
from mpips.torch.parallel._replica import Replica, wide_gradient, wire_type
from mpips.torch.parallel._synchronizer import Synchronizer

_BUCKET_BYTES = 4 << 20
_SMALL = 1 << 16  # elements, up to which NumPy's calls are quicker than PyTorch's
# Gradients that are accumulated once will be again, so early sending rests for a while.
_RESTING_STEPS = 100
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST_HEAP_BLOCK = 32 << 20


class _Bucket:
    def __init__(self, parameters: list[torch.Tensor]) -> None:
        sizes = [parameter.numel() for parameter in parameters]
        self.flat = torch.empty(sum(sizes), dtype=wire_type(parameters[0].dtype))
        parts = zip(parameters, self.flat.split(sizes), strict=True)
        self.slots = {parameter: part.view(parameter.shape) for parameter, part in parts}

    def fill(self, share: float) -> None:
        for parameter, slot in self.slots.items():
            gradient = parameter.grad
            # A parameter that has changed its shape gets a new slot before the sum is used.
            if gradient is None or not share or gradient.shape != slot.shape:
                slot.zero_()
            elif gradient.is_sparse or gradient.requires_grad or gradient.dtype != slot.dtype:
                slot.copy_(wide_gradient(parameter)).mul_(share)
            elif slot.numel() <= _SMALL and not gradient.is_complex():
                np.multiply(gradient.numpy(), float(share), out=slot.numpy())
            else:
                torch.mul(gradient, share, out=slot)


def _pack(parameters: list[torch.Tensor]) -> list[_Bucket]:
    """Group parameters in the order in which backward is likely to reach them."""
    groups: list[list[torch.Tensor]] = []
    unfilled: dict[torch.dtype, list[torch.Tensor]] = {}
    for parameter in reversed(parameters):
        group = unfilled.setdefault(parameter.dtype, [])
        group.append(parameter)
        if sum(each.nbytes for each in group) >= _BUCKET_BYTES:
            groups.append(unfilled.pop(parameter.dtype))
    return [_Bucket(group) for group in [*groups, *unfilled.values()]]


def _keep_memory(size: int) -> None:
    """Stop glibc from giving back ``size`` bytes of cleared gradients, to fault them in again."""
    if size > _LARGEST_HEAP_BLOCK // 2 and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_HEAP_BLOCK)
        mallopt(_M_TRIM_THRESHOLD, min(4 * size, 2**31 - 1))


class AllReduceSynchronizer(Synchronizer):
    def __init__(self, replica: Replica, algorithm: str) -> None:
        super().__init__(replica)
        if isinstance(replica.optimizer, torch.optim.SparseAdam):
            raise InputError(
                "AllReduce makes gradients dense, which SparseAdam cannot take; use Adam, or an "
                "mpips.torch.Embedding on a table with mpips.optim.Adam"
            )
        self._algorithm = algorithm
        self._comm = duplicate(replica.comm)
        self._buckets: list[_Bucket] = []
        self._hooks = Hooks()
        closing = self._comm.Free, self._hooks.remove_all, self._discard_unmatched
        replica.framework.on_close += closing
        self._layout, self._used = replica.layout, replica.used.copy()
        self._shares = np.zeros(self._comm.size)
        self._rest = 0

        self._ready: set[torch.Tensor] = set()
        self._sent, self._came_again = 0, False
        self._as_sent: dict[torch.Tensor, GradientWatch | None] = {}
        self._transfers: deque[Transfers] = deque()
        self._requests: list[Any] = []

    def answer(self, answer: Answers, sums: dict[torch.Tensor, float]) -> None:
        answer["buckets_sent"] = self._sent
        answer["buckets_outdated"] = self._came_again or any(
            sent.differs_from(each.grad, sums.get(each)) if sent else each.grad is not None
            for each, sent in self._as_sent.items()
        )

    def average_gradients(self, answers: Answers) -> bool:
        shares = answers["rows"] / (answers["rows"].sum() or 1)
        same_layout = self.replica.layout is self._layout
        same_usage = same_layout and np.array_equal(self.replica.used, self._used)
        as_assumed = same_usage and np.array_equal(shares, self._shares)
        outdated = answers["buckets_outdated"].any()
        if outdated or not as_assumed:
            # A collective cannot be cancelled: what any worker began, all must complete.
            self._finish(answers["buckets_sent"].max())
        self._rest = _RESTING_STEPS if outdated else max(self._rest - 1, not as_assumed)
        if not same_usage:
            self._lay_out()
        self._shares = shares
        self._finish(len(self._buckets))
        for bucket in self._buckets:
            for parameter, slot in bucket.slots.items():
                parameter.grad = slot if slot.dtype == parameter.dtype else slot.to(parameter.dtype)
        return True

    def apply(self, rows: float, answers: Answers) -> None:
        if self._shares.any():
            self.replica.guard.step()
        self.replica.agree()

    def settle(self) -> None:
        self._discard_unmatched()
        super().settle()

    def _lay_out(self) -> None:
        self._layout, self._used = self.replica.layout, self.replica.used.copy()
        self._buckets = _pack(list(compress(self.replica.parameters.values(), self._used)))
        _keep_memory(sum(bucket.flat.nbytes for bucket in self._buckets))
        self._hooks.remove_all()
        overlaps = self._comm.size > 1 and len(self._buckets) > 1
        self._hooks += [
            parameter.register_post_accumulate_grad_hook(self._on_gradient)
            for bucket in (self._buckets if overlaps else [])
            for parameter in bucket.slots
            if parameter.requires_grad
        ]

    def _on_gradient(self, parameter: torch.Tensor) -> None:
        if self._rest:
            return
        self._came_again |= parameter in self._as_sent
        self._ready.add(parameter)
        # The last bucket is ready only when backward ends, so it gains nothing by leaving early.
        while self._sent < len(self._buckets) - 1:
            if not self._ready.issuperset(slots := self._buckets[self._sent].slots):
                break
            for each in slots:
                self._as_sent[each] = None if each.grad is None else GradientWatch(each.grad)
            self._send_next()
        self._advance(wait=False)

    def _send_next(self) -> None:
        bucket = self._buckets[self._sent]
        bucket.fill(self._shares[self._comm.rank])
        self._transfers.append(reducing(self._comm, bucket.flat.numpy(), self._algorithm))
        self._sent += 1

    def _advance(self, wait: bool) -> None:
        while self._transfers:
            if wait:
                wait_for(self._requests)
            elif not all(request.Test() for request in self._requests):
                return
            self._requests = next(self._transfers[0], [])
            if not self._requests:
                self._transfers.popleft()

    def _finish(self, buckets: int) -> None:
        """Complete the sums of the first so many buckets, and begin a new round."""
        while self._sent < buckets:
            self._send_next()
            self._advance(wait=False)
        self._advance(wait=True)
        self._sent, self._came_again = 0, False
        self._ready.clear()
        self._as_sent.clear()

    def _discard_unmatched(self) -> None:
        """Complete what a backward pass began that no step followed."""
        if len(self._buckets) > 1:
            self._finish(allgather(self.replica.comm, np.array(self._sent)).max())
