"""The strategies of data parallelism."""

from dataclasses import dataclass, field
from typing import Literal

from mpips._checks import whole
from mpips._transport.group_calls import require_algorithm
from mpips.consistency import BSP, Consistency


@dataclass(frozen=True)
class AllReduce:
    """Gradients are averaged at every step, in buckets that leave during backward."""

    algorithm: Literal["mpi", "ring"] = "mpi"

    def __post_init__(self) -> None:
        require_algorithm(self.algorithm)


@dataclass(frozen=True)
class Averaging:
    """Each worker steps by itself, and the weights are averaged every ``period`` steps."""

    period: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "period", whole("Averaging's period", self.period, least=1))


@dataclass(frozen=True)
class ParameterServer:
    """Each parameter is an array on the servers, which run the optimizer."""

    consistency: Consistency = field(default_factory=BSP)

    def __post_init__(self) -> None:
        if not isinstance(self.consistency, Consistency):
            raise TypeError(
                f"consistency is {self.consistency!r}; pass an object such as mpips.SSP(2)"
            )


Strategy = AllReduce | Averaging | ParameterServer
