"""Which run a checkpoint belongs to, and how far that run has come."""

from __future__ import annotations

import hashlib
import json
import time
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mpips._apps.application import MAY_CHANGE, Metrics
from mpips._apps.records import plain
from mpips.data._files import fingerprints
from mpips.errors import InputError

if TYPE_CHECKING:
    from mpips._apps.job import Job, Source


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
    def at_start(cls, job: Job, application: str, settings: Any) -> Position:
        keys = job.key_range
        fixed = {
            **{
                f.name: getattr(settings, f.name)
                for f in fields(settings)
                if f.metadata != MAY_CHANGE
            },
            "seed": job.seed,
            "admit_after": job.admit_after,
            "key_start": None if keys is None else keys.begin,
            "key_end": None if keys is None else keys.end,
        }
        return cls(application, plain(fixed), _digest(job.data), _digest(job.test), job.tol)

    def continued(self, record: dict[str, Any], directory: Path) -> Position:
        """Return the saved ``record``, if it is of the run that this one asks for."""
        saved = Position(**record)
        if saved.application != self.application:
            changes = [f"`mpips train {saved.application}`, not {self.application}"]
        else:
            changes = [
                f"--{name.replace('_', '-')} {_shown(saved.settings.get(name))}, not {_shown(now)}"
                for name, now in self.settings.items()
                if saved.settings.get(name) != now
            ]
            if saved.data != self.data:
                changes.append("other input (the training files have changed)")
        if changes:
            raise InputError(
                f"{directory} holds a run with {'; '.join(changes)}. Repeat its command to "
                f"resume it, or give a new --out (with --init-from {directory} to keep its model)"
            )
        saved.converged &= saved.tol == self.tol
        saved.test, saved.tol = self.test, self.tol
        saved.clear_epoch()
        return saved

    def clear_epoch(self) -> None:
        self.epoch_rows, self.epoch_loss, self.epoch_skipped = 0, 0.0, 0

    def finished(self, epochs: int) -> bool:
        return self.converged or self.epochs_done >= epochs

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
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


def _shown(setting: Any) -> str:
    return "unset" if setting is None else str(setting)


def _digest(source: Source) -> str:
    """Tell inputs apart by what they hold and not by name, so that a moved copy still resumes."""
    files = source.files()
    marks = list(zip((file.size for file in files), fingerprints(files), strict=True))
    return hashlib.blake2b(json.dumps(marks).encode(), digest_size=16).hexdigest()
