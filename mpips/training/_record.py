"""Which run a checkpoint belongs to, and how far that run has come."""

from __future__ import annotations

import time
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from mpips.errors import InputError
from mpips.training._option import Role, shown
from mpips.training._validation import MOST_EPOCHS, Validation

if TYPE_CHECKING:
    from collections.abc import Iterable

    from mpips.training._model import Metrics
    from mpips.training._plan import Plan

VERSION = 1
"""Raise it when a field changes, and bring the older records along in ``upgrade``."""


@dataclass
class Record:
    """A worker's record of the run: ``ps.state["run"]``.

    Workers agree on every field but the sums of the epoch under way, which are their own.
    """

    application: str
    settings: dict[str, Any]
    """As given or inherited; see ``Stored.given``."""
    data: str
    """The digest of the training rows, as the next is of --test."""
    test: str = ""
    chosen: dict[str, Any] = field(default_factory=dict)
    version: int = VERSION
    format: str | None = None
    """Of the training rows, if they are rows of features."""
    columns: dict[str, Any] | None = None
    """How the columns of a table become keys."""
    checksums: dict[str, list[int]] = field(default_factory=dict)
    """Of all of each large input, of which the digests hold only samples."""
    files: list[str] = field(default_factory=list)
    """The whole path of each input, which no output may replace. Only worker 0 has them."""
    continues: bool = False
    validation: Validation | None = None
    epochs_done: int = 0
    rows_done: int = 0
    converged: bool = False
    last_metrics: Metrics | None = None
    watched: float | None = None
    """The last value of the metric that --tol watches."""
    epoch_rows: int = 0
    epoch_loss: float = 0.0
    epoch_skipped: int = 0
    epoch_passed_over: int = 0
    counts: list[int] = field(default_factory=lambda: [0, 0, 0])
    """The rows of DATA that one pass has read, passed over and skipped."""
    seconds: float = 0.0
    _counted_until: float = field(default_factory=time.monotonic)

    def resumed(self, saved: Record, plan: Plan) -> Record:
        """Return the ``saved`` record, if it is of the run that this new one asks for."""
        out = plan.settings.out
        if changes := self._changes_from(saved, plan):
            raise InputError(
                f"{out} holds a run with {'; '.join(changes)}. Repeat its command to "
                f"resume it, or give a new --out (with --continue-from {out} to go on from it)"
            )
        if saved.test != self.test and plan.settings.test:
            for report in (saved.last_metrics, saved.validation and saved.validation.best_report):
                (report or {}).pop("test", None)
        saved.converged &= saved.settings["tol"] == self.settings["tol"]
        saved.test = self.test
        for name, value in self.settings.items():
            if plan.options[name].role is Role.STEERS:
                saved.settings[name] = value
                if value is not None:
                    saved.chosen.pop(name, None)
        if saved.validation:
            saved.validation.follow(plan.settings)
        saved.clear_epoch()
        return saved

    def differences(self, old: Record, names: Iterable[str]) -> list[str]:
        """Return words for each of these settings that is neither as given nor as chosen then."""
        return [
            f"--{name.replace('_', '-')} {shown(before)}, not {shown(now)}"
            for name in names
            if (now := self.settings[name]) != (before := old.settings.get(name, now))
            and now != old.chosen.get(name, before)
        ]

    def _changes_from(self, saved: Record, plan: Plan) -> list[str]:
        fixed = (name for name in self.settings if plan.options[name].role is not Role.STEERS)
        changes = self.differences(saved, fixed)
        if saved.continues != self.continues:
            changes.append(f"{'a' if saved.continues else 'no'} --continue-from")
        if saved.data != self.data:
            changes.append("other input (the training files have changed)")
        had, asked = saved.validation, self.validation
        if asked or plan.settings.valid_share == 0 or (had and not had.automatic):
            if str(had) != str(asked):
                changes.append(f"{had or 'no validation'}, not {asked or 'none'}")
            elif had and asked and had.data != asked.data:
                changes.append("other --valid data")
        if had and plan.settings.refit not in (None, had.refits):
            changes.append("--refit" if had.refits else "--no-refit")
        return changes

    def clear_epoch(self) -> None:
        self.epoch_rows = self.epoch_skipped = self.epoch_passed_over = 0
        self.epoch_loss = 0.0

    @property
    def search_epochs(self) -> int:
        """The epochs before the second start, if there is one."""
        return self.validation.search_epochs if self.validation else 0

    @property
    def searching(self) -> Validation | None:
        """The validation, as long as rows are held out."""
        return None if self.search_epochs else self.validation

    @property
    def keeps_best(self) -> bool:
        """Whether the run's model is its best checkpoint, and not its newest."""
        validation = self.validation
        if not (validation and validation.best_epoch):
            return False
        end = validation.refit_end + validation.refit_was_worse
        return bool(self.searching) or self.epochs_done < end

    def last_epoch(self, plan: Plan) -> int:
        """Return the most epochs that the run takes in all, as far as is known by now."""
        if self.validation is None:
            return plan.epochs or self.chosen.get("epochs") or plan.model.default_epochs
        if self.searching:
            return plan.epochs or MOST_EPOCHS
        # With --refit, --epochs only limits the search.
        return max(0 if plan.settings.refit else plan.epochs or 0, self.validation.refit_end)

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


def is_run(state: dict[str, Any]) -> bool:
    """Say whether a worker's saved ``state`` is that of the training loop."""
    record = state.get("run")
    return isinstance(record, dict) and {"application", "epochs_done"} <= record.keys()


def upgrade(stored: dict[str, Any]) -> Record:
    """Return the record that any release has ``stored``. No other code knows the older forms."""
    values = dict(stored)
    if values.get("version", 0) > VERSION:
        raise InputError("this run was saved by a later release; upgrade mpips")
    validation = dict(values.pop("validation", None) or {})
    if "version" not in values:  # 0.1.0 and 0.2.0
        settings = values["settings"] | values.pop("options", {}) | {"tol": values.pop("tol", None)}
        found = settings.pop("found_epochs", None)
        values |= {"settings": settings, "chosen": {"epochs": found} if found else {}}
        if settings.get("format") == "ratings":  # as features, which only the record still says
            settings["format"] = None
        rows = values.get("rows_done", 0) // max(values["epochs_done"], 1)
        values["counts"] = [rows, 0, values.pop("skipped_lines", 0)]
        metrics = values.get("last_metrics") or {}
        values["watched"] = next((v for v in metrics.values() if isinstance(v, float)), None)
        if validation:
            validation["min_gain"] = validation.pop("least_gain", 0)
            validation["first_score"] = validation["best_score"]
            for gone in ("rows", "foresees", "gain"):
                validation.pop(gone, None)
    return Record(**values, validation=Validation(**validation) if validation else None)
