"""The settings of a graph model, and the defaults that follow from its edges."""

from dataclasses import dataclass, field

from mpips.training._application import MAY_CHANGE

SMALLEST_STEP, LARGEST_STEP = 32, 512
_STEPS_PER_EPOCH = 128
_STEPS_PER_WORKER = 64  # in an epoch; steps that are taken at once do not build on each other
_LR_DECAY = 0.25
_FULL_PENALTY, _FULL_PENALTY_ENTITIES = 0.05, 14_000


@dataclass(frozen=True)
class GraphSettings:
    model: str | None
    dim: int
    negatives: int
    lr: float
    penalty: float | None
    batch_size: int | None = field(default=None, metadata=MAY_CHANGE)

    def step_size(self, edges: int, workers: int) -> int:
        """Return the edges of one step, for a graph of so many ``edges``."""
        steps = max(_STEPS_PER_EPOCH, _STEPS_PER_WORKER * workers)
        return self.batch_size or min(max(edges // steps, SMALLEST_STEP), LARGEST_STEP)

    def lr_in(self, epoch: int) -> float:
        return self.lr / (1 + _LR_DECAY * epoch)

    def penalty_for(self, entities: int) -> float:
        """Return the penalty. Small graphs are dense, and the full one holds their scores back."""
        if self.penalty is not None:
            return self.penalty
        return _FULL_PENALTY * min(1, entities / _FULL_PENALTY_ENTITIES) ** 0.75
