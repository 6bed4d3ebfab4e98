"""Refusing gradients that would ruin a model, and keeping their memory between steps."""

import ctypes
import math
from collections.abc import Mapping

import torch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST_HEAP_BLOCK = 32 << 20


def keep_memory(size: int) -> None:
    """Stop glibc from giving back ``size`` bytes of cleared gradients, to fault them in again."""
    if size > _LARGEST_HEAP_BLOCK // 2 and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_HEAP_BLOCK)
        mallopt(_M_TRIM_THRESHOLD, min(4 * size, 2**31 - 1))


def checksum(gradient: torch.Tensor) -> float:
    """Return a number that changes with the gradient, and is not finite if any element is not."""
    return float(gradient.sum().real)


def require_finite(parameters: Mapping[str, torch.Tensor]) -> dict[torch.Tensor, float]:
    """Raise if a gradient holds NaN or infinity; return the checksums of those that exist."""
    checksums = {}
    for name, parameter in parameters.items():
        if (gradient := parameter.grad) is not None:
            checksums[parameter] = checksum(gradient)
            if not math.isfinite(checksums[parameter]) and not gradient.to_dense().isfinite().all():
                raise ValueError(
                    f"the gradient of {name} holds NaN or infinity; lower the learning rate, "
                    "or check the input"
                )
    return checksums
