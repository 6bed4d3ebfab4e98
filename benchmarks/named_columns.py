"""Training on a table, against Vowpal Wabbit and against the same log as LIBSVM: whole processes.

The log has 39 columns. In one table all are categories; in the other 13 are counts, as in Criteo's
logs, and give up to five keys each where LIBSVM has one. Parquet has pyarrow's default settings.
Vowpal Wabbit gets a million rows of the second in its own format, as `PLACE=CELL`: a key for each
cell.
"""

import argparse
import json
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from ftrl import TEST_ROWS, train_vw, vw_loss
from harness import Report, interleave, run_mpips, run_python, timed
from planted_clicks import ClickLog
from pyarrow import compute, csv, parquet
from training import RANKS, train

FIELDS = 39
TABLES = {"categories": 0, "mixed": 13}  # and how many of the columns are counts
TARGETS = {"csv": 1.3, "parquet": 1.0}
TIMES_VW = {"csv": 2.5, "parquet": 3.5}
VW_BITS = 20
NAMES = {"csv": "CSV", "parquet": "Parquet"}
ONE_EPOCH = ("--epochs", 1)
PEAK_MEMORY = """
import resource, subprocess, sys
subprocess.run([sys.executable, "-m", "mpips", *sys.argv[1:]], check=True, stdout=sys.stderr)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def table_of(log: ClickLog, path: Path, rows: int, counts: int) -> pa.Table:
    """Write new rows as LIBSVM, and return them as a table whose first columns are ``counts``."""
    clicks, _ = log.write(path, rows)
    # Every line is a label and then 39 times " dddddd:1".
    lines = np.memmap(path, np.uint8, "r").reshape(rows, -1)
    columns = {"click": clicks.astype(np.int8)}
    for field in range(FIELDS):
        digits = lines[:, 2 + 9 * field : 8 + 9 * field].copy()
        column = pa.array(digits.view("S6").ravel()).cast(pa.string())
        if field < counts:
            numbers = column.cast(pa.int64()).to_numpy()
            columns[f"count{field}"] = numbers - numbers.min()
        else:
            columns[f"kind{field}"] = compute.binary_join_element_wise("ab", column, "")
    return pa.table(columns)


def write_table(table: pa.Table, stem: Path) -> None:
    csv.write_csv(table, stem.with_suffix(".csv"), csv.WriteOptions(quoting_style="none"))
    parquet.write_table(table, stem.with_suffix(".parquet"))


def write_vw(table: pa.Table, path: Path) -> None:
    clicks, *columns = table.columns
    cells = [compute.if_else(compute.equal(clicks, 1), "1 |", "-1 |")]
    for place, column in enumerate(columns):
        cells.append(compute.binary_join_element_wise(str(place), column.cast(pa.string()), "="))
    lines = pa.table({"line": compute.binary_join_element_wise(*cells, " ")})
    csv.write_csv(lines, path, csv.WriteOptions(include_header=False, quoting_style="none"))


def race(report: Report, folder: Path, rows: int, repeats: int) -> None:
    log = ClickLog(FIELDS)
    for name, count in ("train", rows), ("test", TEST_ROWS):
        table = table_of(log, folder / "log.svm", count, TABLES["mixed"])
        write_table(table, folder / name)
        write_vw(table, folder / f"{name}.vw")
    os.sync()  # writing the data back would otherwise slow the first runs

    def ours(kind: str):
        command = ["linear", folder / f"train.{kind}", "--label", "click", *ONE_EPOCH]
        return lambda: train(folder / kind, *command)["process"]

    racers = {kind: ours(kind) for kind in TIMES_VW}
    seconds = interleave(racers | {"vw": timed(lambda: train_vw(folder, "-b", VW_BITS))}, repeats)
    theirs = vw_loss(folder, 2 * table["click"].to_numpy() - 1)
    for kind, least in TIMES_VW.items():
        title = f"mixed, {NAMES[kind]}, 1 epoch"
        label = f"{title}: against Vowpal Wabbit"
        report.ratio(label, seconds["vw"], seconds[kind], "s", at_least=least)
        loss = json.loads(run_mpips("evaluate", kind, "test.csv", cwd=folder).stdout)["logloss"]
        label = f"{title}: test log loss above Vowpal Wabbit's"
        report.figure(label, loss - theirs, at_most=0, of=f"{loss:.4f} - {theirs:.4f}")


def compare_times(report: Report, folder: Path, name: str, repeats: int) -> None:
    def training(path: Path, *flags: str):
        out = folder / f"run{path.suffix}"
        return lambda: train(out, "linear", path, *flags, *ONE_EPOCH)["process"]

    def predicting(path: Path):
        out = folder / f"run{path.suffix}"
        return timed(lambda: run_mpips("predict", out, path, ranks=RANKS, timeout=1800))

    runs = {"libsvm": training(folder / "log.svm")}
    for kind in TARGETS:
        runs[kind] = training(folder / f"{name}.{kind}", "--label", "click")
        runs[f"predict {kind}"] = predicting(folder / f"{name}.{kind}")
    seconds = interleave(runs, repeats)
    for kind, most in TARGETS.items():
        title, trained = f"{name}, {NAMES[kind]}", seconds[kind]
        report.ratio(
            f"{title}, training over LIBSVM's", trained, seconds["libsvm"], "s", at_most=most
        )
        predicted = seconds[f"predict {kind}"]
        report.ratio(f"{title}, predicting over training", predicted, trained, "s", at_most=1)


def compare_memory(report: Report, folder: Path, kind: str) -> None:
    path, out, parts = folder / f"mixed.{kind}", folder / "run", folder / f"ten-{kind}"
    parts.mkdir(exist_ok=True)
    for index in range(10):
        (parts / f"part-{index}").unlink(missing_ok=True)
        (parts / f"part-{index}").hardlink_to(path)

    def peak(data: Path) -> float:
        shutil.rmtree(out, ignore_errors=True)
        command = ["train", "linear", data, "--label", "click", *ONE_EPOCH, "--out", out]
        return float(run_python("-c", PEAK_MEMORY, *command, timeout=3600).stdout)

    title = f"mixed, {NAMES[kind]}, peak memory at ten times the rows"
    report.ratio(title, peak(parts), peak(path), "MB", at_most=1.1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--race-rows", type=int, default=1_000_000)
    parser.add_argument("--only-race", action="store_true", help="against Vowpal Wabbit")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    report = Report("named_columns")
    with tempfile.TemporaryDirectory() as scratch:
        race(report, folder := Path(scratch), options.race_rows, options.repeats)
        if not options.only_race:
            for name, counts in TABLES.items():
                table = table_of(ClickLog(FIELDS), folder / "log.svm", options.rows, counts)
                write_table(table, folder / name)
                compare_times(report, folder, name, options.repeats)
            for kind in TARGETS:
                compare_memory(report, folder, kind)
    report.finish()


if __name__ == "__main__":
    main()
