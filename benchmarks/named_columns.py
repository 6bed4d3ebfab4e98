"""Training on a table against training on the same click log as LIBSVM: whole processes.

The log has 39 columns. In one table all are categories; in the other 13 are counts, as in Criteo's
logs, and give up to three keys each where LIBSVM has one. Parquet has pyarrow's default settings.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from harness import Report, interleave, run_mpips, run_python, timed
from planted_clicks import ClickLog
from pyarrow import compute, csv, parquet
from training import RANKS, train

FIELDS = 39
TABLES = {"categories": 0, "mixed": 13}  # and how many of the columns are counts
TARGETS = {"csv": 1.3, "parquet": 1.0}
NAMES = {"csv": "CSV", "parquet": "Parquet"}
ONE_EPOCH = ("--epochs", 1)
PEAK_MEMORY = """
import resource, subprocess, sys
subprocess.run([sys.executable, "-m", "mpips", *sys.argv[1:]], check=True, stdout=sys.stderr)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def write_inputs(folder: Path, rows: int) -> None:
    clicks, _ = ClickLog(FIELDS).write(folder / "log.svm", rows)
    # Every line is a label and then 39 times " dddddd:1".
    lines = np.memmap(folder / "log.svm", np.uint8, "r").reshape(rows, -1)
    digits = [lines[:, 2 + 9 * field : 8 + 9 * field].copy() for field in range(FIELDS)]
    ids = [pa.array(column.view("S6").ravel()).cast(pa.string()) for column in digits]
    for name, counts in TABLES.items():
        columns = {"click": clicks.astype(np.int8)}
        for field, column in enumerate(ids):
            if field < counts:
                numbers = column.cast(pa.int64()).to_numpy()
                columns[f"count{field}"] = numbers - numbers.min()
            else:
                columns[f"kind{field}"] = compute.binary_join_element_wise("ab", column, "")
        table = pa.table(columns)
        csv.write_csv(table, folder / f"{name}.csv", csv.WriteOptions(quoting_style="none"))
        parquet.write_table(table, folder / f"{name}.parquet")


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
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    report = Report("named_columns")
    with tempfile.TemporaryDirectory() as scratch:
        write_inputs(folder := Path(scratch), options.rows)
        for name in TABLES:
            compare_times(report, folder, name, options.repeats)
        for kind in TARGETS:
            compare_memory(report, folder, kind)
    report.finish()


if __name__ == "__main__":
    main()
