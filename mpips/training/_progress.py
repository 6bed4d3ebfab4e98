"""The log of a run: a progress bar on a terminal, and plain lines in a file."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mpips.training._run import Run

log = logging.getLogger("mpips")

_BAR_SECONDS, _LINE_SECONDS, _EPOCH_SECONDS = 0.2, 10.0, 2.0  # between updates
_EPOCHS_ALWAYS_SHOWN = 10


def describe(metrics: dict[str, Any], prefix: str = "") -> list[str]:
    """Return ``name value`` for each number in ``metrics`` and in its held-out scores."""
    numbers = [
        f"{prefix}{name.replace('_', ' ')} {value:{',' if isinstance(value, int) else '.6g'}}"
        for name, value in metrics.items()
        if isinstance(value, int | float) and not isinstance(value, bool)
    ]
    for rows in ("valid", "test"):
        numbers += describe(metrics[rows], f"{rows} ") if rows in metrics else []
    return numbers


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        level = "warning: " if record.levelno == logging.WARNING else ""
        return f"mpips: {level}{super().format(record)}"


@contextmanager
def logging_to_stderr(quiet: bool = False) -> Iterator[None]:
    """Show the package's log, unless the program has handlers of its own to send it to."""
    handler, level = logging.StreamHandler(), log.level
    handler.setFormatter(_Formatter())
    if not log.hasHandlers():
        log.addHandler(handler)
    if quiet or level == logging.NOTSET:
        log.setLevel(logging.WARNING if quiet else logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


class Progress:
    """Reports on worker 0. Within an epoch it knows only its own rows, so totals are estimates."""

    def __init__(self, run: "Run") -> None:
        self._run, self._record, self._plan = run, run._record, run._plan
        self._on_terminal = sys.stderr.isatty() and log.isEnabledFor(logging.INFO)
        self._interval = _BAR_SECONDS if self._on_terminal else _LINE_SECONDS
        self._epoch_shown = self._step_shown = time.monotonic()
        self._bar: Any = None

    def step(self) -> None:
        if (now := time.monotonic()) - self._step_shown < self._interval:
            return
        self._step_shown, record, dataset = now, self._record, self._run._dataset
        title, rows = self._title(record.epochs_done + 1), record.epoch_rows * self._run.ps.size
        by_earlier_epochs = min(1, rows * record.epochs_done / max(record.rows_done, 1))
        fraction = dataset.progress if dataset else by_earlier_epochs
        status = f"about {rows:,} rows"
        if record.epoch_loss and record.epoch_rows:
            status += f", loss {record.epoch_loss / record.epoch_rows:.6g}"
        if not self._on_terminal:
            log.info("%s: %s%s", title, f"{fraction:.0%}, " if fraction else "", status)
            return
        if self._bar is None:
            from tqdm import tqdm

            layout = "{l_bar}{bar}| {remaining} left{postfix}"
            self._bar = tqdm(desc=title, total=1, initial=fraction, bar_format=layout, leave=False)
        self._bar.set_postfix_str(status, refresh=False)
        self._bar.update(fraction - self._bar.n)

    def epoch(self, line: dict[str, Any]) -> None:
        self.close()
        now, number, last = time.monotonic(), line["epoch"], self._record.finished(self._plan)
        if last or number <= _EPOCHS_ALWAYS_SHOWN or now - self._epoch_shown >= _EPOCH_SECONDS:
            self._epoch_shown = self._step_shown = now
            shown = {**line, "epoch": None, "seconds": round(line["seconds"], 2)}
            log.info("%s: %s", self._title(number), ", ".join(describe(shown)))

    def _title(self, epoch: int) -> str:
        is_open = self._record.searching and not self._plan.epochs
        return f"epoch {epoch}" + ("" if is_open else f"/{self._record.last_epoch(self._plan)}")

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None
