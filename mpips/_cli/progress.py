"""A progress bar on a terminal, and plain lines in a log file."""

from __future__ import annotations

import logging
import sys
import time
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mpips._apps.position import Position

log = logging.getLogger("mpips")

_BAR_SECONDS = 0.2
_LINE_SECONDS = 30.0
_EPOCH_SECONDS = 2.0
_EPOCHS_ALWAYS_SHOWN = 10


def describe(metrics: dict[str, Any], prefix: str = "") -> list[str]:
    """Return ``name value`` for each number in ``metrics`` and in its ``test`` scores."""
    numbers = [
        f"{prefix}{name.replace('_', ' ')} {value:{',' if isinstance(value, int) else '.6g'}}"
        for name, value in metrics.items()
        if isinstance(value, int | float) and not isinstance(value, bool)
    ]
    return numbers + (describe(metrics["test"], "test ") if metrics.get("test") else [])


class Progress:
    """Reports on worker 0. Within an epoch it knows only its own rows, so totals are estimates."""

    def __init__(self, epochs: int) -> None:
        self._epochs = epochs
        self._on_terminal = sys.stderr.isatty() and log.isEnabledFor(logging.INFO)
        self._interval = _BAR_SECONDS if self._on_terminal else _LINE_SECONDS
        self._epoch_shown = self._step_shown = time.monotonic()
        self._bar: Any = None

    def step(self, position: Position, workers: int) -> None:
        now = time.monotonic()
        if now - self._step_shown < self._interval:
            return
        self._step_shown = now
        title = f"epoch {position.epochs_done + 1}/{self._epochs}"
        rows = position.epoch_rows * workers
        loss = ""
        if position.epoch_loss and position.epoch_rows:
            loss = f"loss {position.epoch_loss / position.epoch_rows:.6g}"
        if not self._on_terminal:
            log.info("%s: %s", title, ", ".join(filter(None, [f"about {rows:,} rows", loss])))
            return
        if self._bar is None:
            from tqdm import tqdm

            total = position.rows_done // position.epochs_done if position.epochs_done else None
            self._bar = tqdm(
                desc=title, total=total, initial=rows, unit=" rows", unit_scale=True, leave=False
            )
        self._bar.set_postfix_str(loss, refresh=False)
        self._bar.update(rows - self._bar.n)

    def epoch(self, record: dict[str, Any], last: bool) -> None:
        self.close()
        now = time.monotonic()
        number = record["epoch"]
        if last or number <= _EPOCHS_ALWAYS_SHOWN or now - self._epoch_shown >= _EPOCH_SECONDS:
            self._epoch_shown = self._step_shown = now
            shown = {**record, "epoch": None, "seconds": round(record["seconds"], 2)}
            log.info("epoch %d/%d: %s", number, self._epochs, ", ".join(describe(shown)))

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None
