"""The meeting before each lock-step update, which lets a worker without data keep pace.

Every worker says what it is about to do. One that is out of data, or about to enter a barrier,
attends in place of stepping, and takes an empty step for as long as any other takes a real one.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpips._transport.group_calls import duplicate, start_allgather, wait_for
from mpips._worker.framework import Framework
from mpips.errors import InputError

ANSWER = np.dtype(
    [
        ("intent", np.int32),
        ("model", np.int32),
        ("rows", np.float64),
        ("settings", np.uint32),  # a digest of the optimizer's
        ("buckets_sent", np.int32),  # during backward
        ("buckets_outdated", np.bool_),  # their gradients changed afterwards
        ("model_changed", np.bool_),  # by the program, since the last step
        ("usage_changed", np.bool_),  # other parameters have gradients than at the last step
    ],
    align=True,
)
Answers = NDArray[Any]


class Intent(IntEnum):
    STEP = 0
    SYNCHRONIZE = 1
    BARRIER = 2
    RETURN = 3


class Member(NamedTuple):
    """How one model takes part."""

    step: Callable[[Answers], None]
    settle: Callable[[Intent], None]
    changed: Callable[[], bool]


class LockStep:
    """One for all the models of a worker, so that an idle worker can follow any of them."""

    def __init__(self, framework: Framework) -> None:
        framework.tie_clocks()
        self._comm = duplicate(framework.comm)
        self.members: list[Member] = []
        self._returned: int | None = None
        self._farewell: list[Any] = []
        framework.before_barrier.append(lambda: self.keep_pace(Intent.BARRIER))
        framework.on_return.append(self._leave)
        framework.on_close.append(self._close)

    def step(self, answer: Answers) -> None:
        """Take a step of the model that ``answer`` names, with all workers."""
        self._follow(self._meet(answer) if self._returned is None else None)

    def keep_pace(self, intent: Intent) -> None:
        """Take empty steps until no worker takes real ones, then make the replicas equal."""
        while self._returned is None:
            answer = np.zeros((), ANSWER)
            answer["intent"] = intent
            answer["model_changed"] = any(member.changed() for member in self.members)
            answers = self._meet(answer)
            if (earliest := answers["intent"].min()) == Intent.STEP:
                self._follow(answers)
            elif self._returned is None:
                for member in self.members:
                    member.settle(Intent(earliest))
                # The others have not reached the barrier yet, and may step again before they do.
                if earliest == intent:
                    return

    def _follow(self, answers: Answers | None) -> None:
        if answers is None or self._returned is not None:
            raise InputError(
                f"worker {self._returned} returned while others still step; loop over "
                "DataParallel.batches(...) to its end on every worker, which keeps them in step"
            )
        models = answers["model"][answers["intent"] == Intent.STEP]
        if (models != models[0]).any():
            raise InputError("the workers step different models; step them in one order on all")
        self.members[models[0]].step(answers)

    def _meet(self, answer: Answers) -> Answers:
        answers, request = start_allgather(self._comm, answer)
        wait_for([request])
        if answers["intent"].max() == Intent.RETURN:
            self._returned = int(answers["intent"].argmax())
        return answers

    def _leave(self) -> None:
        """Answer the next meeting in advance, without waiting for it."""
        if self._returned is None:
            self._returned = self._comm.rank
            answer = np.zeros((), ANSWER)
            answer["intent"] = Intent.RETURN
            self._farewell.append(start_allgather(self._comm, answer)[1])

    def _close(self) -> None:
        self._leave()
        wait_for(self._farewell)
        self._comm.Free()
