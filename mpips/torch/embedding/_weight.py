"""The parameter that stands for a table's rows, so that PyTorch's own calls reach an embedding."""

from typing import Any, Self

import torch
from torch import nn

from mpips.errors import InputError
from mpips.torch.embedding._gradient import RowGradient

NO_ROWS = (
    "an embedding's weight is empty, because its rows are in a table; leave it out, as by "
    "`if parameter.numel()`, read the rows with table.pull, and set them with table.put, "
    "load_state_dict or the table's init"
)
# These give the weight again, as ``Module.to`` and ``state_dict`` need.
_CONVERSIONS = {"bfloat16", "cpu", "cuda", "data", "detach", "double", "float", "half", "to"}
_CONVERSIONS |= {"requires_grad_", "share_memory_", "type"}
# These need none of its values, and nor does anything that gives a plain value.
_DESCRIBING = {"__dir__", "empty_like", "full_like", "ones_like", "zeros_like"}
_PLAIN = (int, str, torch.Size, torch.dtype, torch.device)
_COMPARING = {"allclose", "equal"}


class TableWeight(nn.Parameter):
    """A matrix of no rows. Its ``requires_grad``, ``dtype`` and ``grad`` are the embedding's.

    Whatever would compute with the rows, or set them, is refused.
    """

    row_gradient: RowGradient | None = None

    @property
    def grad(self) -> torch.Tensor | None:
        return self.row_gradient.shown_by(self) if self.row_gradient else None

    @grad.setter
    def grad(self, gradient: torch.Tensor | None) -> None:
        if self.row_gradient:
            self.row_gradient.assign(self, gradient)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return memo.setdefault(id(self), TableWeight(*self.__reduce_ex__(0)[1]))

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return TableWeight, (torch.empty_like(self), self.requires_grad)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = function.__name__
        if is_attribute := name in ("__get__", "__set__"):
            name = getattr(function.__self__, "__name__", "")
        if name == "copy_" and args[0] is args[1]:  # as load_state_dict does
            return args[0]
        if name in _COMPARING or (name == "data" and args[1:] and args[1].numel()):
            raise InputError(NO_ROWS)
        try:
            result = super().__torch_function__(function, types, args, kwargs or {})
        except (RuntimeError, IndexError) as error:
            raise InputError(NO_ROWS) from error
        if name in _CONVERSIONS and isinstance(result, torch.Tensor):
            if not (result.is_cpu and result.is_floating_point()):
                raise InputError(
                    f"an embedding on a table gives real numbers in the CPU's memory, not "
                    f"{result.dtype} on {result.device}; convert its output instead"
                )
            return result if isinstance(result, cls) else result.as_subclass(cls)
        is_plain = not torch.is_tensor(result) if is_attribute else isinstance(result, _PLAIN)
        if is_plain or name in _DESCRIBING:
            return result
        raise InputError(NO_ROWS)


def dense_parameters(module: nn.Module, prefix: str = "") -> dict[str, nn.Parameter]:
    """Return by name the parameters that hold their own values."""
    named = module.named_parameters(prefix)
    return {name: each for name, each in named if not isinstance(each, TableWeight)}


def groups_of(optimizer: torch.optim.Optimizer | None) -> dict[torch.Tensor, int]:
    """Return the number of the group of each of the optimizer's parameters."""
    groups = optimizer.param_groups if optimizer else []
    return {each: at for at, group in enumerate(groups) for each in group["params"]}


def table_groups(optimizer: torch.optim.Optimizer) -> dict[RowGradient | None, dict[str, Any]]:
    """Return the group of parameters in which ``optimizer`` has each table's weight."""
    pairs = ((each, group) for group in optimizer.param_groups for each in group["params"])
    return {each.row_gradient: group for each, group in pairs if type(each) is TableWeight}
