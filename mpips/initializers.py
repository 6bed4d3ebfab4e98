"""First values of rows: a function of the seed, the table's name and the key alone."""

from dataclasses import dataclass

from mpips._checks import real

__all__ = ["Constant", "Normal", "Uniform"]


@dataclass(frozen=True)
class Constant:
    """Every element starts at ``value``."""

    value: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "value", real("Constant's value", self.value))


@dataclass(frozen=True)
class Normal:
    """Elements are normal with mean 0."""

    std: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "std", real("Normal's std", self.std, least=0))


@dataclass(frozen=True)
class Uniform:
    """Elements are uniform from ``low`` to ``high``."""

    low: float
    high: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "low", real("Uniform's low", self.low))
        object.__setattr__(self, "high", real("Uniform's high", self.high, least=self.low))


Initializer = Constant | Normal | Uniform
