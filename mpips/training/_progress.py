"""The log of a run: a progress bar on a terminal, and plain lines in a file."""

import logging
import sys
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mpips.training._run import Run

log = logging.getLogger("mpips")

_BAR_SECONDS, _LINE_SECONDS, _EPOCH_SECONDS = 0.2, 10.0, 2.0  # between updates
_EPOCHS_ALWAYS_SHOWN = 10
_BAR = "{l_bar}{bar}| {remaining} left{postfix}"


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


def showing_progress(run: "Run", steps: Iterator[Any]) -> Generator[Any, None, None]:
    """Pass an epoch's ``steps`` on. A worker knows only its own rows, so totals are estimates."""
    record, bar, shown = run._record, None, time.monotonic()
    title = _title(run, record.epochs_done + 1)
    if sys.stderr.isatty() and run.log.isEnabledFor(logging.INFO):
        from tqdm import tqdm

        bar = tqdm(desc=title, total=1, bar_format=_BAR, leave=False, delay=_BAR_SECONDS)
    with bar or nullcontext():
        for step in steps:
            yield step
            if time.monotonic() - shown < (_BAR_SECONDS if bar else _LINE_SECONDS):
                continue
            shown, rows = time.monotonic(), record.epoch_rows * run.ps.size
            by_earlier_epochs = min(1, rows * record.epochs_done / max(record.rows_done, 1))
            fraction = run._dataset.progress if run._dataset else by_earlier_epochs
            status = f"about {rows:,} rows"
            if record.epoch_loss and record.epoch_rows:
                status += f", loss {record.epoch_loss / record.epoch_rows:.6g}"
            if bar:
                bar.set_postfix_str(status, refresh=False)
                bar.update(fraction - bar.n)
            else:
                run.log.info("%s: %s%s", title, f"{fraction:.0%}, " if fraction else "", status)


def log_epoch(run: "Run", line: dict[str, Any]) -> None:
    """Log an epoch's ``line`` of metrics; of many quick epochs, only some."""
    is_due = line["seconds"] - run._logged_at >= _EPOCH_SECONDS
    if is_due or line["epoch"] <= _EPOCHS_ALWAYS_SHOWN or run._record.finished(run._plan):
        run._logged_at = line["seconds"]
        shown = {**line, "epoch": None, "seconds": round(line["seconds"], 2)}
        log.info("%s: %s", _title(run, line["epoch"]), ", ".join(describe(shown)))


def _title(run: "Run", epoch: int) -> str:
    is_open = run._record.searching and not run._plan.epochs
    return f"epoch {epoch}" + ("" if is_open else f"/{run._record.last_epoch(run._plan)}")
