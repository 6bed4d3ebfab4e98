"""``Embedding`` and ``EmbeddingBag``."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NoReturn

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import nn
from torch.autograd.function import once_differentiable
from torch.nn.functional import embedding_bag

from mpips._worker.framework import declaration_of, framework_of_table
from mpips.errors import InputError
from mpips.keys import Keys, as_keys
from mpips.pooling import Bags
from mpips.torch._watching import uncompiled
from mpips.torch.embedding._access import TableAccess
from mpips.torch.embedding._prefetching import Lookup
from mpips.torch.embedding._state_dict import leave_out_weight, load_weight
from mpips.torch.embedding._unwrapped import Embeddings
from mpips.torch.embedding._weight import NO_ROWS, TableWeight

Ids = torch.Tensor | ArrayLike

# The settings of PyTorch's modules that these lack, and what to do instead.
_MISSING_SETTINGS = {
    "max_norm": "scale the module's output",
    "scale_grad_by_freq": "give the table an optimizer such as Adagrad",
}


class _Pool(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: torch.Tensor, bags: Bags) -> torch.Tensor:
        context.bags, context.rows = bags, len(rows)
        return torch.from_numpy(bags.pool(rows.numpy(force=True)))

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return torch.from_numpy(context.bags.gradient(gradient.numpy(), context.rows)), None


class TableModule(nn.Module):
    table: Any
    weight: TableWeight
    _combine: Callable[..., torch.Tensor]

    def __init__(self, table: Any, *, padding_idx: int | None = None) -> None:
        super().__init__()
        if not hasattr(table, "dim") or np.dtype(table.dtype).kind != "f":
            raise TypeError(f"{type(self).__name__} needs a table of floats, not {table!r}")
        self.embedding_dim, self.padding_idx = table.dim, padding_idx
        self._access: TableAccess | None = None
        dtype = getattr(torch, str(table.dtype))
        weight = TableWeight(torch.empty(0, table.dim, dtype=dtype, device="cpu"))
        if hasattr(table, "push"):
            self._embeddings = framework_of_table(table).shared(Embeddings)
            self._access = self._embeddings.access_to(table)
            weight.row_gradient = self._access.gradient
        self.table = table
        self.register_parameter("weight", weight)
        self.register_state_dict_post_hook(leave_out_weight)
        self.register_load_state_dict_pre_hook(load_weight)

    @classmethod
    def from_pretrained(cls, *args: Any, **kwargs: Any) -> NoReturn:
        """Refuse: the rows need a table."""
        raise InputError(
            f"make {cls.__name__}(table), and call its load_state_dict({{'weight': matrix}}) and, "
            "to freeze it, requires_grad_(False)"
        )

    def reset_parameters(self) -> NoReturn:
        """Refuse: other workers and a resumed job share the rows."""
        raise InputError(
            f"reset_parameters cannot reach the rows of the table {self.table.name!r}; leave this "
            "module out, and call ps.clear(table) to take the rows back to their initial values"
        )

    def prefetch(self, ids: Ids) -> None:
        """Start fetching the rows for a coming call with these ids.

        That call still sees this worker's own pushes, and what the table's consistency promises.
        """
        if self._access:
            self._access.prefetch(_keys(ids).flatten())

    def extra_repr(self) -> str:
        return f"table={self.table.name!r}, dim={self.embedding_dim}"

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _MISSING_SETTINGS and value:
            raise InputError(f"an embedding on a table has no {name}; {_MISSING_SETTINGS[name]}")
        if name == "weight" and getattr(value, "row_gradient", 0) is not self.weight.row_gradient:
            raise InputError(f"{NO_ROWS}; to tie two embeddings, give them one table")
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        if name == "weight":  # as parametrizations do
            raise InputError(NO_ROWS)
        super().__delattr__(name)

    @uncompiled
    def _look_up(self, ids: Ids, *pooling: Any) -> torch.Tensor:
        if torch.jit.is_tracing():
            raise InputError(
                "a trace would keep the rows of its example for every input; trace the layers "
                f"after the embedding, and look up the table {self.table.name!r} outside it"
            )
        keys, access, weight = _keys(ids), self._access, self.weight
        if access is None:
            lookup = Lookup.of(keys.reshape(-1))
            pulled = self.table.pull(lookup.keys)
        else:
            self._embeddings.before_lookup(access)
            lookup, pulled = access.fetch(keys.reshape(-1))
        rows, padding = torch.from_numpy(pulled), None
        if self.padding_idx is not None:
            for position in np.flatnonzero(lookup.keys == as_keys(self.padding_idx)):
                padding = int(position)
                rows[padding] = 0
        if access and self._trains(access):
            hook = partial(self._collect, access, lookup, padding)
            rows.requires_grad_().register_post_accumulate_grad_hook(hook)
        positions, dtype = lookup.positions.reshape(keys.shape), weight.dtype
        rows = rows.double() if dtype == torch.float64 else rows
        output = self._combine(positions, rows, padding, *pooling).to(dtype)
        if access:
            self._embeddings.after_lookup(access, output)
        return output

    def _trains(self, access: TableAccess) -> bool:
        weight = self.weight
        if not (torch.is_grad_enabled() and weight.requires_grad):
            return False
        has_optimizer = declaration_of(self.table).optimizer is not None
        if not self.training:
            access.evaluated |= {id(weight): weight} if has_optimizer else {}
        elif has_optimizer:
            access.evaluated.pop(id(weight), None)
        else:
            raise InputError(
                f"table {self.table.name!r} has no optimizer, so gradients would be added to "
                "its rows; declare it with one, or freeze the module with requires_grad_(False)"
            )
        return self.training

    def _collect(self, access: TableAccess, lookup: Lookup, padding: int | None, rows: Any) -> None:
        keys, gradient, rows.grad = lookup.keys, rows.grad, None
        if not self.weight.requires_grad:  # frozen since forward
            return
        if padding is not None:
            keys, gradient = np.delete(keys, padding), gradient[np.arange(len(keys)) != padding]
        access.collect(self.weight, lookup, keys, gradient)
        self._embeddings.after_backward(access)


class Embedding(TableModule):
    """``torch.nn.Embedding`` on a table, live or from ``mpips.load``, for any 64-bit ids.

    Forward pulls each distinct row once. The gradients of all calls go out as one push at the step
    of the trainer or optimizer, or else at the clock; the table's optimizer applies them. When
    frozen, in ``eval()`` and under ``no_grad`` nothing is stored.
    """

    def forward(self, input: Ids) -> torch.Tensor:
        return self._look_up(input)

    def _combine(self, positions: Any, rows: torch.Tensor, padding: int | None) -> torch.Tensor:
        return _Pool.apply(rows, Bags(positions)).view(*positions.shape, self.embedding_dim)


class EmbeddingBag(TableModule):
    """``torch.nn.EmbeddingBag`` on a table; it pulls and pushes as ``Embedding`` does."""

    def __init__(
        self,
        table: Any,
        mode: Literal["sum", "mean", "max"] = "sum",
        *,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> None:
        super().__init__(table, padding_idx=padding_idx)
        if mode not in ("sum", "mean", "max"):
            raise ValueError(f"mode must be 'sum', 'mean' or 'max', not {mode!r}")
        self.mode = mode
        self.include_last_offset = include_last_offset

    def forward(
        self,
        input: Ids,
        offsets: Ids | None = None,
        per_sample_weights: torch.Tensor | ArrayLike | None = None,
    ) -> torch.Tensor:
        return self._look_up(input, offsets, per_sample_weights)

    def _combine(
        self, positions: Any, rows: torch.Tensor, padding: int | None, offsets: Any, weights: Any
    ) -> torch.Tensor:
        mode, has_end = self.mode, self.include_last_offset
        offsets = None if offsets is None else torch.as_tensor(offsets, dtype=torch.int64)
        weights = None if weights is None else torch.as_tensor(weights).to(rows.dtype)
        is_plain = mode == "sum" or (mode == "mean" and padding is None and weights is None)
        if weights is not None and (weights.requires_grad or weights.shape != positions.shape):
            is_plain = False
        if is_plain and offsets is None and positions.ndim == 2:
            bounds = np.arange(len(positions) + 1) * positions.shape[1]
        elif is_plain and offsets is not None and positions.ndim == offsets.ndim == 1:
            bounds = offsets.numpy() if has_end else np.append(offsets.numpy(), len(positions))
        else:  # PyTorch does the rarer kinds, and refuses arguments that do not fit together
            indices = torch.from_numpy(positions).long()
            options: Any = {"include_last_offset": has_end, "padding_idx": padding, "mode": mode}
            return embedding_bag(indices, rows, offsets, per_sample_weights=weights, **options)
        factors = None if weights is None else weights.numpy()
        return _Pool.apply(rows, Bags(positions, bounds, factors, mean=mode == "mean"))


def _keys(ids: Ids) -> Keys:
    return as_keys(ids.numpy(force=True) if isinstance(ids, torch.Tensor) else ids)
