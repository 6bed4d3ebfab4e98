"""What carries a strategy out, and the simplest case: parameter averaging."""

from typing import Any

import torch

from mpips.torch.parallel._lock_step import Answers
from mpips.torch.parallel._replica import Replica


class Synchronizer:
    """Turns the workers' gradients into new weights. All workers call each method."""

    #: Whether all replicas and their optimizers are equal after every step.
    keeps_replicas_equal = True
    #: Whether a step follows the mean of all workers' gradients, rather than each worker's own.
    follows_mean = True

    def __init__(self, replica: Replica) -> None:
        self.replica = replica
        #: The server-side array of each entry of the model's ``state_dict`` that has one.
        self.array_names: dict[str, str] = {}
        #: Numbers that a resumed run needs to go on exactly as this one would have.
        self.progress: dict[str, Any] = {}

    def answer(self, answer: Answers, sums: dict[torch.Tensor, float]) -> None:
        """Add to what this worker tells the others before a step."""

    def average_gradients(self, answers: Answers) -> bool:
        """Replace the dense gradients by their mean, if the strategy does; return whether so."""
        return False

    def apply(self, rows: float, answers: Answers) -> None:
        """Apply the gradients of this worker's ``rows``, which may be 0, with all the others'."""
        raise NotImplementedError

    def settle(self) -> None:
        """Make the replicas equal, between steps."""
        self.replica.agree()


class AveragingSynchronizer(Synchronizer):
    keeps_replicas_equal = False

    def __init__(self, replica: Replica, period: int) -> None:
        super().__init__(replica)
        self._period, self.follows_mean = period, period == 1
        self.progress = {"local_steps": 0}

    def apply(self, rows: float, answers: Answers) -> None:
        if rows:
            self.replica.guard.step()
        self.replica.drifted |= self.replica.used
        self.progress["local_steps"] += 1
        if self.progress["local_steps"] >= self._period:
            self.settle()

    def settle(self) -> None:
        super().settle()
        self.progress["local_steps"] = 0
