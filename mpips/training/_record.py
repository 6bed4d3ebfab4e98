"""Which run a checkpoint belongs to, and how far that run has come."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from mpips.errors import InputError
from mpips.training._option import Role, shown
from mpips.training._validation import MOST_EPOCHS, Validation

if TYPE_CHECKING:
    from mpips.training._plan import Plan

VERSION = 1
"""Raise it when a field changes, and bring the older records along in ``upgrade``."""


@dataclass
class Record:
    """A worker's record of the run: ``ps.state["run"]``.

    Workers agree on every field but the sums of the epoch under way, which are their own.
    """

    application: str
    settings: dict[str, Any]  # as given or inherited; see ``Stored.given``
    data: str  # the digest of the training rows, as the next is of --test
    test: str = ""
    chosen: dict[str, Any] = field(default_factory=dict)
    version: int = VERSION
    format: str | None = None  # of the training rows, if they are rows of features
    columns: dict[str, Any] | None = None  # how the columns of a table become keys
    checksums: dict[str, list[int]] = field(default_factory=dict)
    """Of all of each large input, of which the digests hold only samples."""
    files: list[str] = field(default_factory=list)
    """The whole path of each input, which no output may replace. Only worker 0 has them."""
    continues: bool = False
    validation: Validation | None = None
    epochs_done: int = 0
    rows_done: int = 0
    converged: bool = False
    last_metrics: dict[str, Any] | None = None
    watched: float | None = None  # the last value of the metric that --tol watches
    epoch_rows: int = 0
    epoch_loss: float = 0.0
    epoch_skipped: int = 0
    epoch_passed_over: int = 0
    counts: Sequence[int] = (0, 0, 0)  # rows of DATA that one pass has read, passed over, skipped
    seconds: float = 0.0  # of the launches before this one, which ``began`` on the worker's clock
    began = 0.0

    def resumed(self, saved: Self, plan: "Plan") -> Self:
        """Return the ``saved`` record, if it is of the run that this new one asks for."""
        settings = plan.settings
        steering = [name for name in self.settings if plan.options[name].role is Role.STEERS]
        changes = self.differences(saved, (name for name in self.settings if name not in steering))
        if saved.continues != self.continues:
            changes.append(f"{'a' if saved.continues else 'no'} --continue-from")
        if saved.data != self.data:
            changes.append("other input (the training files have changed)")
        had, asked = saved.validation, self.validation
        if asked or settings.valid_share == 0 or (had and not had.automatic):
            if str(had) != str(asked):
                changes.append(f"{had or 'no validation'}, not {asked or 'none'}")
            elif had and asked and had.data != asked.data:
                changes.append("other --valid data")
        if had and settings.refit not in (None, had.refits):
            changes.append("--refit" if had.refits else "--no-refit")
        if changes:
            raise InputError(
                f"{settings.out} holds a run with {'; '.join(changes)}. Repeat its command to "
                f"resume it, or give a new --out (with --continue-from {settings.out} to go on "
                "from it)"
            )

        if saved.test != self.test and settings.test:
            for report in (saved.last_metrics, had and had.best_report):
                (report or {}).pop("test", None)
        saved.converged &= saved.settings["tol"] == self.settings["tol"]
        saved.test = self.test
        for name in steering:
            saved.settings[name] = self.settings[name]
            if self.settings[name] is not None:
                saved.chosen.pop(name, None)
        if had:
            had.follow(settings)
        return saved

    def differences(self, old: Self, names: Iterable[str]) -> list[str]:
        """Return words for each of these settings that is neither as given nor as chosen then."""
        return [
            f"--{name.replace('_', '-')} {shown(before)}, not {shown(now)}"
            for name in names
            if (now := self.settings[name]) != (before := old.settings.get(name, now))
            and now != old.chosen.get(name, before)
        ]

    def begin_sums(self, earlier: Sequence[Self] = ()) -> None:
        """Begin the sums of an epoch: at zero, or where some ``earlier`` workers left them."""
        for name in ("epoch_rows", "epoch_loss", "epoch_skipped", "epoch_passed_over"):
            setattr(self, name, sum(getattr(record, name) for record in earlier))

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
        if not ((validation := self.validation) and validation.best_epoch):
            return False
        refit_end = self.search_epochs + validation.best_epoch + validation.refit_was_worse
        return bool(self.searching) or self.epochs_done < refit_end

    def last_epoch(self, plan: "Plan") -> int:
        """Return the most epochs that the run takes in all, as far as is known by now."""
        if self.validation is None:
            return plan.epochs or self.chosen.get("epochs") or plan.model.default_epochs
        if self.searching:
            return plan.epochs or MOST_EPOCHS
        asked = 0 if plan.settings.refit else plan.epochs or 0  # then it only limits the search
        return max(asked, self.search_epochs + self.validation.best_epoch)

    def finished(self, plan: "Plan") -> bool:
        stalled = self.searching and self.searching.has_stalled(self.epochs_done)
        return bool(stalled) or self.converged or self.epochs_done >= self.last_epoch(plan)

    def elapsed(self) -> float:
        """Return the seconds of work so far, over all restarts."""
        return self.seconds + time.monotonic() - self.began

    def state_dict(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name != "began"}
        validation = self.validation and vars(self.validation)
        return state | {"seconds": self.elapsed(), "validation": validation}


def record_in(states: Sequence[Any]) -> Record | None:
    """Return the first of some workers' records; None if another program saved their states."""
    run: Any = states[0].get("run") if states else None
    is_ours = isinstance(run, dict) and {"application", "epochs_done"} <= run.keys()
    return upgrade(run) if is_ours else None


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
