"""FTRL from text against Vowpal Wabbit: whole processes, at equal test loss.

Both read the same generated click log, each in its own text format, on the same cores. Vowpal
Wabbit parses on one thread and learns on another. As its manual advises, it has enough bits for
every feature, and for several epochs it builds its binary cache in the first. Scoring is not timed.
The short form is `--rows 500000 --epochs 1 --repeats 3`.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from harness import PEER_PYTHON, Report, interleave, one_core, run, run_mpips, timed
from planted_clicks import ClickLog
from training import RANKS, train


class Log(NamedTuple):
    values: int | None  # of each field
    bits: int  # the fewest that give each key a weight of its own in Vowpal Wabbit
    epochs: tuple[int, ...]


class Target(NamedTuple):
    speed: float
    excess_loss: float


FIELDS = 39
TEST_ROWS = 100_000
LOGS = {"mixed": Log(None, 20, (1, 5)), "wide": Log(100_000, 22, (1,))}
TARGETS = {1: Target(3, 0), 5: Target(4.5, 0.002)}
# The package has no program of its own; this runs its C++ driver on the given flags.
DRIVER = "import sys, vowpalwabbit; vowpalwabbit.Workspace(arg_list=sys.argv[1:]).finish()"
VW = [PEER_PYTHON, "-c", DRIVER, "--quiet"]
VW_FLAGS = "--ftrl --ftrl_alpha 0.1 --ftrl_beta 1 --loss_function logistic --holdout_off"


def write_both(log: ClickLog, path: Path, rows: int) -> np.ndarray:
    """Write ``path`` as LIBSVM, and its twin for Vowpal Wabbit; return the labels as -1 and 1."""
    clicks, _ = log.write(path, rows)
    # Every line is a label and then 39 times " KEY:1". Vowpal Wabbit needs no ":1".
    lines = np.memmap(path, np.uint8, "r").reshape(rows, -1)
    width = lines.shape[1] // FIELDS
    kept = [1 + width * field + place for field in range(FIELDS) for place in range(width - 2)]
    starts = np.frombuffer(b"-1 |+1 |", np.uint8).reshape(2, 4)
    with open(path.with_suffix(".vw"), "wb") as file:
        for begin in range(0, rows, 1 << 14):
            here = slice(begin, begin + (1 << 14))
            rest = lines[here].take([*kept, -1], axis=1)
            file.write(np.hstack([starts[clicks[here].astype(int)], rest]).data)
    return np.where(clicks, 1, -1)


def train_vw(folder: Path, *flags: object) -> None:
    """Train on the folder's train.vw, and save the model."""
    command = [*VW, *VW_FLAGS.split(), *flags, "-d", "train.vw", "-f", "model.vw"]
    run(command, cwd=folder, timeout=900)


def vw_loss(folder: Path, labels: np.ndarray) -> float:
    """Return that model's log loss on test.vw."""
    run([*VW, "-t", "-i", "model.vw", "-d", "test.vw", "-p", "margins"], cwd=folder)
    return np.logaddexp(0, -labels * np.loadtxt(folder / "margins")).mean()


def compare(report: Report, folder: Path, log: str, labels: np.ndarray, epochs: int, options):
    flags = ["-b", LOGS[log].bits]
    flags += ["--passes", epochs, "-c", "-k"] if epochs > 1 else []

    def ours(out: str, ranks: int) -> float:
        command = ["linear", folder / "train.svm", "--epochs", epochs]
        return train(folder / out, *command, ranks=ranks)["process"]

    racers = {"mpips": lambda: ours("run", RANKS), "vw": timed(lambda: train_vw(folder, *flags))}
    if epochs == 1:
        racers["alone"] = one_core(lambda: ours("run-alone", 1))
    seconds = interleave(racers, options.repeats)
    our_loss = json.loads(run_mpips("evaluate", "run", "test.svm", cwd=folder).stdout)["logloss"]
    their_loss = vw_loss(folder, labels)

    title, target = f"FTRL, {log} log, {epochs} epoch{'s' * (epochs > 1)}", TARGETS[epochs]
    report.figure(f"{title}: mpips", options.rows * epochs / seconds["mpips"] / 1e6, "M rows/s")
    race = f"{title}: against Vowpal Wabbit"
    report.ratio(race, seconds["vw"], seconds["mpips"], "s", at_least=target.speed)
    if "alone" in seconds:
        report.ratio(f"{race}, mpips on one core", seconds["vw"], seconds["alone"], "s")
    report.figure(
        f"{title}: test log loss above Vowpal Wabbit's",
        our_loss - their_loss,
        at_most=target.excess_loss,
        of=f"{our_loss:.4f} - {their_loss:.4f}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--logs", nargs="+", choices=LOGS, default=list(LOGS))
    parser.add_argument(
        "--epochs", type=int, nargs="+", choices=TARGETS, help="default: 1, and 5 on the mixed log"
    )
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    report = Report("ftrl")
    for name in options.logs:
        with tempfile.TemporaryDirectory(prefix="mpips-ftrl-") as scratch:
            folder, log = Path(scratch), ClickLog(FIELDS, values=LOGS[name].values)
            write_both(log, folder / "train.svm", options.rows)
            labels = write_both(log, folder / "test.svm", TEST_ROWS)
            os.sync()  # writing the data back would otherwise slow the first runs
            for epochs in options.epochs or LOGS[name].epochs:
                compare(report, folder, name, labels, epochs, options)
    report.finish()


if __name__ == "__main__":
    main()
