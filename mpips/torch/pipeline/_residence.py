"""Giving a worker the memory of its own stage, and of no other."""

import zlib
from collections.abc import Iterator
from functools import partial
from itertools import chain

import torch
from torch import nn

from mpips.errors import InputError
from mpips.torch.embedding._weight import TableWeight


def keep_only(model: nn.Module, pieces: list[nn.Module], seed: int) -> None:
    """Leave in memory those tensors of ``model`` that ``pieces`` use; the rest become meta.

    Tensors that were meta and are needed are allocated, and initialised by their modules.
    """
    needed = {tensor for piece in pieces for _, _, tensor in _slots(piece)}
    moved: dict[torch.Tensor, torch.Tensor] = {}
    for root in [model, *pieces]:
        for module, name, tensor in list(_slots(root)):
            if root is model and tensor not in moved and (tensor in needed) == tensor.is_meta:
                moved[tensor] = _blank(tensor, "cpu" if tensor.is_meta else "meta")
            if tensor in moved:
                setattr(module, name, moved[tensor])
    _initialise(model, {new for new in moved.values() if not new.is_meta}, seed)


def _slots(root: nn.Module) -> Iterator[tuple[nn.Module, str, torch.Tensor]]:
    parameters = root.named_parameters(remove_duplicate=False)
    for path, tensor in chain(parameters, root.named_buffers(remove_duplicate=False)):
        owner, _, name = path.rpartition(".")
        if not isinstance(tensor, TableWeight):
            yield root.get_submodule(owner), name, tensor


def _blank(like: torch.Tensor, device: str) -> torch.Tensor:
    # NaN shows up a tensor that no module initialises.
    blank = torch.full_like(like, torch.nan if like.is_floating_point() else 0, device=device)
    return nn.Parameter(blank, like.requires_grad) if isinstance(like, nn.Parameter) else blank


def _initialise(model: nn.Module, blanks: set[torch.Tensor], seed: int) -> None:
    # Children first, as in construction; seeded by name, so that the cut does not matter.
    for path, module in reversed(list(model.named_modules())):
        own = chain(module.parameters(recurse=False), module.buffers(recurse=False))
        reset = getattr(module, "reset_parameters", None)
        if reset is None and isinstance(module, nn.MultiheadAttention):
            reset = partial(_reset_attention, module)
        if reset and not blanks.isdisjoint(own):
            with torch.random.fork_rng(devices=[]), torch.no_grad():
                torch.manual_seed(zlib.crc32(f"{seed} {path}".encode()))
                reset()
    for name, tensor in chain(model.named_parameters(), model.named_buffers()):
        if tensor in blanks and tensor.isnan().any():
            raise InputError(
                f"{name} is on the meta device and nothing initialises it; give its module a "
                "reset_parameters method"
            )


def _reset_attention(module: nn.MultiheadAttention) -> None:
    """Start it as PyTorch does, which has no public method for that."""
    for name, parameter in module.named_parameters(recurse=False):
        if name == "in_proj_bias":
            nn.init.zeros_(parameter)
            nn.init.zeros_(module.out_proj.bias)
        else:
            (nn.init.xavier_normal_ if "bias" in name else nn.init.xavier_uniform_)(parameter)
