"""Optimizers that run where the rows are stored. Only pushed rows take a step."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from mpips._checks import real

__all__ = ["FTRL", "SGD", "Adagrad", "Adam", "Assign", "RowAdagrad", "Rule"]


class _Builtin:
    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            label = f"{type(self).__name__}'s {name}"
            if name == "betas":
                first, second = value
                value = tuple(real(label, beta, least=0, below=1) for beta in (first, second))
            else:
                value = real(label, value, least=0)
            object.__setattr__(self, name, value)

    def _state_dim(self, dim: int) -> int:
        return 0

    def _settings(self) -> tuple[float, ...]:
        """Return the settings after ``lr``, in the order that the kernel takes them."""
        return tuple(value for name, value in vars(self).items() if name != "lr")


@dataclass(frozen=True)
class SGD(_Builtin):
    """Gradient descent, with ``torch.optim.SGD``'s momentum."""

    lr: float
    momentum: float = 0

    def _state_dim(self, dim: int) -> int:
        return dim if self.momentum else 0


@dataclass(frozen=True)
class Adagrad(_Builtin):
    """``torch.optim.Adagrad``: a sum of squared gradients for each element."""

    lr: float
    eps: float = 1e-10

    def _state_dim(self, dim: int) -> int:
        return dim


@dataclass(frozen=True)
class RowAdagrad(_Builtin):
    """Adagrad with one number a row, the sum of its mean squared gradients."""

    lr: float
    eps: float = 1e-10

    def _state_dim(self, dim: int) -> int:
        return 1


@dataclass(frozen=True)
class Adam(_Builtin):
    """``torch.optim.Adam``, counting steps for each row."""

    lr: float
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8

    def _state_dim(self, dim: int) -> int:
        return 2 * dim + 1

    def _settings(self) -> tuple[float, ...]:
        return (*self.betas, self.eps)


@dataclass(frozen=True)
class FTRL(_Builtin):
    """FTRL-Proximal (McMahan et al., 2013), whose ``l1`` makes weights exactly zero."""

    lr: float
    beta: float = 1
    l1: float = 0
    l2: float = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lr == 0:
            raise ValueError("FTRL divides by its lr, so it must be above 0")

    def _state_dim(self, dim: int) -> int:
        return 2 * dim


@dataclass(frozen=True)
class Assign(_Builtin):
    """The row becomes the summed push."""


class Rule(ABC):
    """Base class of a user's own update.

    Copies of a rule run on any rank, so whatever changes belongs in ``state``.
    """

    push_dim: int
    """Numbers in a pushed row; the table's ``dim`` if left out."""

    state_dim: int = 0
    """Numbers stored beside each row; they start at zero."""

    @abstractmethod
    def step(self, values: NDArray[Any], state: NDArray[Any], pushed: NDArray[Any]) -> None:
        """Update ``values`` and ``state`` in place. Each has a row per distinct pushed key."""


Optimizer = SGD | Adagrad | RowAdagrad | Adam | FTRL | Assign | Rule
