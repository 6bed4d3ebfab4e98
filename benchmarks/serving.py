"""Serving: one row from a dict, batches on two threads, and ONNX Runtime against ``predict``.

``MPIPS_BASELINE`` may name the ``mpips`` command of release 0.2.0, whose time for a one-row data
frame is then the baseline. That release has no deep model, so its fm stands in.
"""

import argparse
import json
import logging
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from harness import PEERS, Report, ask_peer, interleave, run, timed
from onnx_scoring import scores, session
from pyarrow import compute

import mpips

BASELINE = os.environ.get("MPIPS_BASELINE")
KINDS = {"linear": 0.1, "fm": 0.1, "deep": 0.2}  # and the most of a one-row data frame's time
TABLES = [
    ("tables/adult", "income", "logistic"),
    ("tables/adult", "relationship", "softmax"),
    ("tables/adult", "fnlwgt", "squared"),
    ("tables/adult", "education-num", "poisson"),
    ("clicks/amazon-access", "label", "logistic"),
    ("clicks/lastfm-tag", "label", "logistic"),
    ("ratings/ml-latest-small", "rating", "squared"),
]


def real(name: str, part: str) -> Path:
    return Path(os.environ["MPIPS_DATA"], f"{name}.{part}.csv.gz").resolve()


def batches_a_second(model, batches: list, threads: int, seconds: float = 0.5) -> float:
    def serve(_: int) -> int:
        done = 0
        while time.perf_counter() < start + seconds:
            for batch in batches:
                model.predict(batch)
            done += len(batches)
        return done

    with ThreadPoolExecutor(threads) as pool:
        start = time.perf_counter()
        return sum(pool.map(serve, range(threads))) / (time.perf_counter() - start)


def compare_speed(report: Report, repeats: int) -> None:
    train = real("tables/adult", "train")
    frame = pd.read_csv(real("tables/adult", "test"), skipinitialspace=True, nrows=2000)
    rows = frame.drop(columns="income").to_dict("records")
    batches = [rows[first : first + 100] for first in range(0, len(rows), 100)]

    def one_row_frame(kind: str) -> float:
        release = BASELINE and ["env", "-u", "PYTHONPATH", Path(BASELINE).with_name("python")]
        command = [*(release or [sys.executable]), PEERS / "one_row.py", kind, train, "income"]
        return json.loads(run(command, cwd=tempfile.gettempdir(), timeout=600).stdout)

    runs = {"lightgbm": lambda: ask_peer("one_row", "lightgbm", train, "income")}
    for kind in KINDS:
        model = mpips.train(kind, train, label="income", quiet=True)
        model.predict(rows[0])
        runs[kind] = timed(lambda model=model: list(map(model.predict, rows)), 3)
        runs[kind, 1], runs[kind, 2] = (
            partial(batches_a_second, model, batches, n) for n in (1, 2)
        )
    runs |= {(kind, "frame"): partial(one_row_frame, kind) for kind in ("linear", "fm")}
    found, version = interleave(runs, repeats), "0.2.0" if BASELINE else "this version"
    for kind, most in KINDS.items():
        one_row, old = (
            1e6 * found[kind] / len(rows),
            found.get((kind, "frame"), found["fm", "frame"]),
        )
        report.ratio(
            f"{kind}, a dict over a one-row frame in {version}",
            one_row,
            1e6 * old,
            "µs",
            at_most=most,
        )
    report.figure("LightGBM, one row of numbers", 1e6 * found["lightgbm"], "µs")
    for kind in KINDS:
        report.ratio(
            f"{kind}, two threads over one",
            found[kind, 2],
            found[kind, 1],
            "batches/s",
            at_least=1.6,
        )


def difference(model, graph, frame: pd.DataFrame) -> float:
    found, *shares = scores(graph, frame)
    if not shares:
        return float(np.abs(found - model.predict(frame)).max())
    labels, expected = model.predict(frame, top=len(model.classes))
    return float(np.abs(-np.sort(-shares[0]) - expected).max() + (found != labels[:, 0]).mean())


def compare_answers(report: Report, folder: Path) -> None:
    """A twentieth of the cells is emptied, and as many are changed to values never seen."""
    random, differences = np.random.default_rng(0), []
    for name, label, loss in TABLES:
        frame = pd.read_csv(real(name, "test"), dtype=str, keep_default_na=False, nrows=5000)
        frame, draws = frame.rename(columns=str.strip), random.random(frame.shape)
        frame = frame.mask(draws < 0.05, "").mask(draws > 0.95, frame + "07")
        for kind in KINDS:
            model = mpips.train(
                kind, real(name, "train"), label=label, loss=loss, epochs=1, quiet=True
            )
            model.export(folder / "model.onnx")
            differences.append(difference(model, session(folder / "model.onnx"), frame))
    label = f"ONNX Runtime, largest difference in {len(differences)} models"
    report.figure(label, np.max(differences), at_most=1e-5)


def export_many_keys(report: Report, folder: Path, keys: int) -> None:
    ids = compute.binary_join_element_wise(
        "u", pa.array(np.arange(keys // 5)).cast(pa.string()), ""
    )
    clicks = np.random.default_rng(0).integers(0, 2, len(ids))
    table = pa.table({**dict.fromkeys("abcde", ids), "click": clicks})
    model = mpips.train("fm", table, label="click", epochs=1, min_count=1, quiet=True)
    writing = timed(lambda: model.export(folder / "model.onnx"))()
    start = time.perf_counter()
    graph = session(folder / "model.onnx")
    loading = time.perf_counter() - start
    gap = difference(model, graph, table.slice(0, 1000).to_pandas())
    size = f"{len(model['weights']):,} keys"
    report.figure(
        f"ONNX, {size}, writing and loading",
        writing + loading,
        "s",
        of=f"{writing:.3g} + {loading:.3g}",
    )
    report.figure(f"ONNX, {size}, largest difference", gap, at_most=1e-5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", type=int, default=5_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--only", choices=("speed", "answers", "keys"))
    given, report = parser.parse_args(), Report("serving")
    logging.getLogger("mpips").addFilter(lambda record: "unknown to the" not in record.getMessage())
    with tempfile.TemporaryDirectory() as folder:
        parts = {
            "speed": partial(compare_speed, report, given.repeats),
            "answers": partial(compare_answers, report, Path(folder)),
            "keys": partial(export_many_keys, report, Path(folder), given.keys),
        }
        for name in [given.only] if given.only else parts:
            parts[name]()
    report.finish()


if __name__ == "__main__":
    main()
