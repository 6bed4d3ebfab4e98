"""Where a worker may be saved: between two steps, and never inside one.

``clock()`` ends a step, and so does the barrier that closes an epoch. Any other barrier may lie in
the middle of a step, so it is safe only if the worker has not yet begun the next one.
"""


class SafePoints:
    """One worker's record. ``writes`` is always its count of pushes, puts and deletes so far."""

    def __init__(self) -> None:
        self._writes_at_step_end = 0

    def step_ended(self, writes: int) -> None:
        self._writes_at_step_end = writes

    def between_steps(self, writes: int, holds_batch: bool) -> bool:
        """Return whether the worker has neither written nor taken a batch since its last step."""
        return writes == self._writes_at_step_end and not holds_batch
