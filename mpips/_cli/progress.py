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
_LINE_SECONDS = 10.0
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

    def step(self, position: Position, workers: int, fraction: float | None) -> None:
        now = time.monotonic()
        if now - self._step_shown < self._interval:
            return
        self._step_shown = now
        title = f"epoch {position.epochs_done + 1}/{self._epochs}"
        rows = position.epoch_rows * workers
        if fraction is None:
            fraction = min(1, rows * position.epochs_done / max(position.rows_done, 1))
        status = f"about {rows:,} rows"
        if position.epoch_loss and position.epoch_rows:
            status += f", loss {position.epoch_loss / position.epoch_rows:.6g}"
        if not self._on_terminal:
            log.info("%s: %s%s", title, f"{fraction:.0%}, " if fraction else "", status)
            return
        if self._bar is None:
            from tqdm import tqdm

            layout = "{l_bar}{bar}| {remaining} left{postfix}"
            self._bar = tqdm(desc=title, total=1, initial=fraction, bar_format=layout, leave=False)
        self._bar.set_postfix_str(status, refresh=False)
        self._bar.update(fraction - self._bar.n)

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
