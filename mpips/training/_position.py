"""Which run a checkpoint belongs to, and how far that run has come."""

from __future__ import annotations

import time
from dataclasses import MISSING, asdict, dataclass, field, fields
from typing import Any

from mpips.errors import InputError
from mpips.training._application import MAY_CHANGE, Metrics
from mpips.training._options import COLUMNS, Plan
from mpips.training._options.values import consistency_text
from mpips.training._records import plain
from mpips.training._validation import MOST_EPOCHS, Validation


@dataclass
class Position:
    """A worker's record of the run; ``ps.state["run"]``.

    Workers agree on every field but the sums of the epoch under way, which are their own.
    """

    application: str
    settings: dict[str, Any]
    data: str
    test: str = ""
    tol: float | None = None
    format: str | None = None
    """Of the training rows, if they are rows of features."""
    columns: dict[str, Any] | None = None
    """How the columns of a table become keys."""
    checksums: dict[str, list[int]] = field(default_factory=dict)
    """Of all of each large input, of which the digests hold only samples."""
    options: dict[str, Any] = field(default_factory=dict)
    """Those that a resumed run may change, and that a continued run takes over."""
    continues: bool = False
    validation: Validation | None = None
    epochs_done: int = 0
    rows_done: int = 0
    converged: bool = False
    last_metrics: Metrics | None = None
    epoch_rows: int = 0
    epoch_loss: float = 0.0
    epoch_skipped: int = 0
    skipped_lines: int = 0
    seconds: float = 0.0
    _counted_until: float = field(default_factory=time.monotonic)

    @classmethod
    def at_start(cls, plan: Plan) -> Position:
        job, kind, settings = plan
        keys = job.key_range
        fixed = {
            **{
                f.name: getattr(settings, f.name)
                for f in fields(settings)
                if f.metadata != MAY_CHANGE
            },
            **{role.name: getattr(job.columns, role.name) for role in COLUMNS if job.columns},
            "seed": job.seed,
            "admit_after": job.admit_after,
            **({"storage": job.storage} if job.storage else {}),
            "key_start": None if keys is None else keys.begin,
            "key_end": None if keys is None else keys.end,
        }
        digests = job.data.digest(), job.test.digest()
        start = cls(kind.name, plain(fixed), *digests, job.tol, validation=Validation.asked_by(job))
        start.continues = job.continue_from is not None
        start.options = {
            **{f.name: getattr(settings, f.name) for f in fields(settings) if f.name not in fixed},
            **job.bounds,
            "epochs": None if job.found_epochs else job.epochs or None,
            "found_epochs": job.found_epochs,
            "tol": job.tol,
            "format": job.data.format if job.reads_features else None,
            "skip_bad_lines": job.data.skip_bad_lines,
            "consistency": job.consistency and consistency_text(job.consistency),
            "incremental": job.incremental,
        }
        return start

    @classmethod
    def of(cls, record: dict[str, Any]) -> Position:
        position = cls(**record)
        if validation := record.get("validation"):
            position.validation = Validation(**validation)
        return position

    def resumed(self, record: dict[str, Any], plan: Plan) -> Position:
        """Return the saved ``record``, if it is of the run that this one asks for."""
        saved, out = Position.of(record), plan.job.out
        if changes := self._changes_from(saved, plan):
            raise InputError(
                f"{out} holds a run with {'; '.join(changes)}. Repeat its command to "
                f"resume it, or give a new --out (with --continue-from {out} to go on from it)"
            )
        if saved.test != self.test:
            for report in (saved.last_metrics, saved.validation and saved.validation.best_report):
                if report and plan.job.test:
                    report.pop("test", None)
        saved.converged &= saved.tol == self.tol
        saved.test, saved.tol, saved.options = self.test, self.tol, self.options
        if saved.validation and plan.job.patience:
            saved.validation.patience, saved.validation.foresees = plan.job.patience, False
        saved.clear_epoch()
        return saved

    def _changes_from(self, saved: Position, plan: Plan) -> list[str]:
        if saved.application != self.application:
            return [f"`mpips train {saved.application}`, not {self.application}"]
        # A run from before a setting existed has that setting's default.
        defaults = {
            f.name: plain(f.default)
            for f in fields(plan.settings)
            if f.default is not MISSING and f.name in self.settings
        }
        before, now = defaults | saved.settings, self.settings
        changes = differences(before, now)
        if saved.continues != self.continues:
            changes.append(f"{'a' if saved.continues else 'no'} --continue-from")
        if saved.data != self.data:
            changes.append("other input (the training files have changed)")
        had, asked = saved.validation, self.validation
        if asked or plan.job.valid_share == 0 or (had and not had.automatic):
            if str(had) != str(asked):
                changes.append(f"{had or 'no validation'}, not {asked or 'none'}")
            elif had and asked and had.data != asked.data:
                changes.append("other --valid data")
        return changes

    def clear_epoch(self) -> None:
        self.epoch_rows, self.epoch_loss, self.epoch_skipped = 0, 0.0, 0

    @property
    def searching(self) -> Validation | None:
        """The validation, as long as rows are held out."""
        return None if self.validation and self.validation.search_epochs else self.validation

    @property
    def keeps_best(self) -> bool:
        """Whether the run's model is its best checkpoint, and not its newest."""
        validation = self.validation
        if not (validation and validation.best_epoch):
            return False
        return bool(self.searching) or self.epochs_done < validation.refit_end

    def last_epoch(self, plan: Plan) -> int:
        """Return the most epochs that the run takes in all, as far as is known by now."""
        if self.validation is None:
            return plan.job.epochs or plan.kind.default_epochs
        if self.searching:
            return plan.job.epochs or MOST_EPOCHS
        return max(plan.job.epochs, self.validation.refit_end)

    def finished(self, plan: Plan) -> bool:
        stalled = self.searching and self.searching.has_stalled(self.epochs_done)
        return bool(stalled) or self.converged or self.epochs_done >= self.last_epoch(plan)

    def start_timer(self) -> None:
        """Count from now: the rank that made this record may run on another host's clock."""
        self._counted_until = time.monotonic()

    def elapsed(self) -> float:
        """Return the seconds of work so far, over all restarts."""
        now = time.monotonic()
        self.seconds += now - self._counted_until
        self._counted_until = now
        return self.seconds

    def state_dict(self) -> dict[str, Any]:
        self.elapsed()
        return {name: value for name, value in asdict(self).items() if not name.startswith("_")}


def differences(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """Return words for each setting that is not as it was."""
    return [
        f"--{name.replace('_', '-')} {_shown(before.get(name))}, not {_shown(now.get(name))}"
        for name in now | before
        if _shown(before.get(name)) != _shown(now.get(name)) and before.get(name) != now.get(name)
    ]


def _shown(setting: Any) -> str:
    if isinstance(setting, list):  # of columns, or of pairs of them
        setting = ",".join(":".join(s) if isinstance(s, list) else str(s) for s in setting) or None
    return "unset" if setting is None else str(setting)
