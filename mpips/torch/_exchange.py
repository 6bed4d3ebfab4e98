"""What carries out a strategy, and the simplest case: parameter averaging."""

from abc import ABC, abstractmethod
from typing import Any

import torch

from mpips.torch._replica import Replica
from mpips.torch._roll_call import Answers


class Exchange(ABC):
    """Turns the workers' gradients into new weights."""

    #: Whether all replicas and their optimizers are equal after every step.
    keeps_replicas_equal = True

    def __init__(self, replica: Replica) -> None:
        self.replica = replica
        #: The server-side array of each entry of the model's ``state_dict`` that has one.
        self.array_names: dict[str, str] = {}
        #: Numbers that a resumed run needs to go on exactly as this one would have.
        self.progress: dict[str, Any] = {}

    def answer(self, answer: Answers, checksums: dict[torch.Tensor, float]) -> None:  # noqa: B027
        """Add to this worker's answer in the roll call before a step."""

    @abstractmethod
    def apply(self, rows: float, answers: Answers) -> None:
        """Apply the gradients of this worker's ``rows``, which may be 0, with all the others'."""

    def refresh(self) -> None:  # noqa: B027
        """Do what has to follow the clock's advance."""

    def settle(self) -> None:
        """Make the replicas equal. All workers call it, between steps."""
        self.replica.agree()

    def close(self) -> None:  # noqa: B027
        """Free what is held. All workers call it."""


class AveragingExchange(Exchange):
    keeps_replicas_equal = False

    def __init__(self, replica: Replica, period: int) -> None:
        super().__init__(replica)
        self._period = period
        self.progress = {"local_steps": 0}

    def apply(self, rows: float, answers: Answers) -> None:
        if rows:
            self.replica.step_optimizer()
        self.replica.drifted |= self.replica.used
        self.progress["local_steps"] += 1
        if self.progress["local_steps"] >= self._period:
            self.settle()

    def settle(self) -> None:
        super().settle()
        self.progress["local_steps"] = 0
