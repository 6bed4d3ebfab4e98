"""Ten days of a generated, drifting click log: day by day, beside one pass over all in order.

The single pass is one run on one rank, fed the days in turn without a stop, at the step sizes that
the first day chose. `mpips train` would shuffle the days together, and so gets a row of its own.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from harness import Report, run_mpips

# isort: split
from drifting_log import write_days

import mpips

DAYS, L1 = 10, 1.0


def day_by_day(days: list[Path], test: Path, folder: Path, *flags: object) -> dict[str, Any]:
    """Give the flags on the first day alone, and change the number of ranks every day."""
    start = ["--epochs", 1, "--l1", L1, *flags]
    for number, day in enumerate(days):
        out = folder / day.stem
        run_mpips(
            "train", "linear", day, "--test", test, "--out", out, *start, ranks=1 + number % 2
        )
        start = ["--continue-from", out]
    return json.loads((out / "summary.json").read_text())


def in_order(days: list[Path], test: Path, first: Path) -> dict[str, float]:
    from mpips._models.linear.parameters import BIAS_KEY, Parameters, rows_of

    model = mpips.load(first)
    batch_size = model.summary["settings"]["batch_size"]

    def work(ps: mpips.Worker) -> dict[str, float]:
        names = ("weights", "bias")
        tables = Parameters(*(ps.table(n, optimizer=model[n]._spec.optimizer) for n in names))
        for batch in mpips.data.read(days, batch_size=batch_size):
            rows = rows_of(batch)
            slopes = 1 / (1 + np.exp(-tables.margins(rows))) - batch.labels[:, None]
            tables.weights.push(rows.keys, rows.gradient(slopes.astype(np.float32)))
            tables.bias.push(BIAS_KEY, slopes.sum(0))
        (held_out,) = mpips.data.read(test, batch_size=1 << 24)
        signed = tables.margins(rows_of(held_out))[:, 0] * (1 - 2 * held_out.labels)
        nonzeros = sum(np.count_nonzero(values) for _, values in tables.weights.scan())
        return {"logloss": float(np.logaddexp(0, signed).mean()), "nonzeros": int(nonzeros)}

    return mpips.run(work)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000, help="of each day")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        *days, test = write_days(folder, DAYS, options.rows)
        daily = day_by_day(days, test, folder / "daily")
        keys = sum(daily["keys_per_server"]["weights"])
        bounded = day_by_day(days, test, folder / "bounded", "--max-rows", keys // 5)
        flags = ["--test", test, "--epochs", 1, "--l1", L1, "--out", folder / "mixed"]
        run_mpips("train", "linear", *days, *flags, ranks=2)
        mixed = json.loads((folder / "mixed" / "summary.json").read_text())
        once = in_order(days, test, folder / "daily" / days[0].stem)
    report, loss, auc = Report("daily"), daily["test"]["logloss"], daily["test"]["auc"]
    label, other = "test log loss, less that of one pass in order", once["logloss"]
    report.figure(
        label, loss - other, at_least=-0.002, at_most=0.002, of=f"{loss:.4f} - {other:.4f}"
    )
    label = "non-zero weights / those of that pass"
    report.ratio(label, daily["nonzeros"], once["nonzeros"], at_least=0.9, at_most=1.1)
    label, other = "test log loss, less that of one run on all files", mixed["test"]["logloss"]
    report.figure(label, loss - other, at_most=0.002, of=f"{loss:.4f} - {other:.4f}")
    label = "non-zero weights / those of that run"
    report.ratio(label, daily["nonzeros"], mixed["nonzeros"], at_least=0.9, at_most=1.1)
    label, other = "AUC lost to a bound of a fifth of the keys", bounded["test"]["auc"]
    report.figure(
        label, auc - other, at_most=0.003, of=f"{auc:.4f} - {other:.4f}", keys=f"{keys:,}"
    )
    report.finish()


if __name__ == "__main__":
    main()
