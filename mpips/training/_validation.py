"""Stopping early: which rows are held out, which epoch is the best, and when to give up."""

from dataclasses import dataclass
from typing import Any, Self

from mpips.training._option import Settings

BEST_TAG = "best"
MOST_EPOCHS = 100  # of a validated run with no --epochs
RULE = ("patience", "min_gain", "min_epochs")  # the options of the stopping rule
LEAST_GAIN = 5e-4  # of the first score, since some losses fall for ever
_FEWEST_ROWS = 100  # a share of fewer says nothing
_ENOUGH_ROWS, _LEAST_SHARE, _MOST_SHARE = 10_000, 0.01, 0.2
_SPARE_SHARE = 0.04  # of the rows: a model does not miss so few


@dataclass
class Validation:
    """Part of a run's record, and equal on all workers.

    A run that ``refits`` holds rows out only to find the best number of epochs. It then starts
    again, and trains that many on all rows.
    """

    share: float = 0
    data: str = ""  # the digest of --valid, if the held-out rows are not a share of the others
    automatic: bool = False  # whether mpips has chosen the rows, and not the user
    refits: bool = False
    patience: int = 3
    min_gain: float = 0
    min_epochs: int = 1
    first_score: float = 0
    best_epoch: int = 0
    best_score: float = 0
    best_report: dict[str, Any] | None = None  # what summary.json says of that epoch's model
    search_epochs: int = 0  # those before the second start, once that is due
    restarted: bool = False
    refit_was_worse: bool = False

    @classmethod
    def chosen_for(cls, rows: int, may_refit: bool, refit: bool | None) -> Self | None:
        """Return what suits a run of so many ``rows`` that names no validation rows."""
        if rows < _FEWEST_ROWS:
            return None
        share = min(max(round(_ENOUGH_ROWS / rows, 3), _LEAST_SHARE), _MOST_SHARE)
        refits = may_refit and share > _SPARE_SHARE if refit is None else refit
        return cls(share, automatic=True, refits=refits)

    def __str__(self) -> str:
        return f"--valid-share {self.share:g}" if self.share else "--valid"

    def follow(self, settings: Settings) -> None:
        """Take over those parts of the rule that have been given or chosen."""
        for name in RULE:
            if (value := getattr(settings, name)) is not None:
                setattr(self, name, value)

    def has_stalled(self, epochs_done: int) -> bool:
        return epochs_done >= max(self.best_epoch + self.patience, self.min_epochs)

    def summary(self, epochs_done: int) -> dict[str, Any]:
        return {
            "share": self.share or None,
            **{name: getattr(self, name) for name in RULE},
            "stopped_early": not self.search_epochs and self.has_stalled(epochs_done),
            "refit_epochs": epochs_done - self.search_epochs if self.search_epochs else 0,
            **({"refit_was_worse": True} if self.refit_was_worse else {}),
        }
