"""Stopping early: which rows are held out, and which epoch is the best so far."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from mpips.training._application import Metrics

if TYPE_CHECKING:
    from mpips.training._job import Job

BEST_TAG = "best"
MOST_EPOCHS = 100
"""Of a validated run with no --epochs."""
PLENTY_OF_ROWS = 250_000
"""From this many rows on, a model does not miss the few that are set aside."""

_PATIENCE = 3
_FEWEST_ROWS = 100  # a share of fewer says nothing
_ENOUGH_ROWS = 10_000
_SHARE_OF_FEW, _LEAST_SHARE = 0.2, 0.01
# Some losses fall for ever. A run that was not asked to validate ignores gains this small, as a
# share of its first score.
_LEAST_GAIN = 5e-4


@dataclass
class Validation:
    """Part of a run's record, and equal on all workers.

    A run that ``refits`` holds rows out only to find the best number of epochs. It then starts
    again, and trains that many on all rows.
    """

    share: float = 0
    data: str = ""
    """The digest of --valid, if the held-out rows are not a ``share`` of the training rows."""
    automatic: bool = False
    refits: bool = False
    patience: int = _PATIENCE
    rows: float = 0
    """About how many are held out, if that is ``automatic``."""
    least_gain: float = 0
    best_epoch: int = 0
    best_score: float = 0
    best_report: Metrics | None = None
    """What summary.json says of the best epoch's model."""
    search_epochs: int = 0
    """The epochs before the refit, once it has begun."""
    restarted: bool = False
    foresees: bool = False
    """Whether to stop once the score improves too slowly to beat the best within ``patience``."""
    gain: float | None = None
    """Of the last epoch over the best before it, if its score was finite."""

    @classmethod
    def asked_by(cls, job: Job) -> Validation | None:
        if not (job.valid or job.valid_share):
            return None
        return cls(job.valid_share or 0, job.valid.digest() if job.valid else "")

    @classmethod
    def chosen_for(cls, rows: int, may_refit: bool) -> Validation | None:
        """Return what suits a run of so many ``rows`` that names no validation rows."""
        if rows < _FEWEST_ROWS:
            return None
        if rows < PLENTY_OF_ROWS:
            return cls(_SHARE_OF_FEW, automatic=True, refits=may_refit, rows=_SHARE_OF_FEW * rows)
        share = max(round(_ENOUGH_ROWS / rows, 3), _LEAST_SHARE)
        return cls(share, automatic=True, rows=share * rows)

    def __str__(self) -> str:
        return f"--valid-share {self.share:g}" if self.share else "--valid"

    @property
    def refit_end(self) -> int:
        return self.search_epochs + self.best_epoch

    def observe(self, epoch: int, score: float | None, maximizes: bool = False) -> bool:
        """Note the held-out ``score`` after ``epoch`` epochs; return whether it is the best."""
        if score is None:  # not finite
            self.gain = None
            return False
        self.gain = gain = score - self.best_score if maximizes else self.best_score - score
        if not self.best_epoch:
            self.least_gain = max(self.least_gain, _LEAST_GAIN * score) if self.automatic else 0
        elif gain <= self.least_gain:
            return False
        self.best_epoch, self.best_score = epoch, score
        return True

    def summary(self, epochs_done: int) -> Metrics:
        return {
            "share": self.share or None,
            "patience": self.patience,
            "stopped_early": not self.search_epochs and self.has_stalled(epochs_done),
            "refit_epochs": epochs_done - self.search_epochs if self.search_epochs else 0,
        }

    def has_stalled(self, epochs_done: int) -> bool:
        waited = epochs_done - self.best_epoch
        # A score that has got worse may have met a bad epoch, and says nothing of the pace.
        if self.foresees and waited and self.gain and self.gain > 0:
            return self.gain / waited * self.patience <= self.least_gain
        return waited >= self.patience
