"""What a read is sure to hold. A model is chosen for each table or array."""

from dataclasses import dataclass

from mpips._checks import whole

__all__ = ["ASP", "BSP", "SSP", "SoftSync"]


@dataclass(frozen=True)
class ASP:
    """Pushes apply on arrival and nobody waits.

    ``scale_by_staleness`` divides a push's learning rate by the number of other workers' pushes
    that the shard applied since this worker last pulled from it.
    """

    scale_by_staleness: bool = False


@dataclass(frozen=True)
class SSP:
    """As ``ASP``, and a pull at clock c holds every push made at clocks below c - ``s``."""

    s: int
    scale_by_staleness: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "s", whole("SSP's staleness", self.s))


@dataclass(frozen=True)
class BSP:
    """The writes of one clock form one step; a pull at clock c sees exactly c - ``lag`` steps."""

    lag: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "lag", whole("BSP's lag", self.lag))


@dataclass(frozen=True)
class SoftSync:
    """A shard sums ``n`` pushes, or one per running worker if that is fewer, then steps."""

    n: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "n", whole("SoftSync's n", self.n, least=1))


Consistency = ASP | SSP | BSP | SoftSync


def slack_of(model: Consistency) -> int | None:
    """Return how many clocks a reader may lead the slowest worker by; None if any."""
    if isinstance(model, SSP):
        return model.s
    return model.lag if isinstance(model, BSP) else None
