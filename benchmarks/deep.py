"""`train deep`: its default quality, its races on a real click log, and a large generated one."""

import argparse
import math
import os
import tempfile
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from harness import Report, ask_peer, interleave, timed
from pair_log import PairLog
from pyarrow import compute, parquet
from training import RANKS, epochs_to, train

# isort: split
from commands import real
from overlapping_steps import train_overlapping
from references import CLICK_COLUMNS, DEEP_HIGHEST, DEEP_LOWEST, MOST_ABOVE_LINEAR

LAYOUTS = {"1 worker": {"ranks": 1}, "4 over TCP": {"ranks": 4, "nodes": 2}}
LARGEST_COLUMN, PARTS, GROUP_CHUNKS, TEST_ROWS = 4_000_000, 10, 8, 200_000
COLUMNS = [f"c{field}" for field in range(39)]
ONE_PASS = "--label", "click", "--epochs", 1


def files_of(name: str) -> list[Path]:
    return real(Path(os.environ["MPIPS_DATA"]).resolve(), name)


def quality(report: Report, folder: Path, options: argparse.Namespace) -> None:
    for (layout, where), name in product(LAYOUTS.items(), options.sets):
        data, test = files_of(name)
        flags = data, "--test", test, *CLICK_COLUMNS[name]
        ours, linear = (
            train(folder / "run", it, *flags, **where)["test"] for it in ("deep", "linear")
        )
        for score, least in DEEP_LOWEST.get(name, {}).items():
            report.figure(f"{name}, {layout}: AUC", ours[score], at_least=least)
        for score, most in DEEP_HIGHEST.get(name, {}).items():
            report.figure(f"{name}, {layout}: log loss", ours[score], at_most=most)
        above = ours["logloss"] - linear["logloss"]
        report.figure(
            f"{name}, {layout}: log loss above linear's", above, at_most=MOST_ABOVE_LINEAR
        )


def races(report: Report, folder: Path, options: argparse.Namespace) -> None:
    data, test = files_of("lastfm-tag")
    valid, scores = data.with_name(data.name.replace("train", "valid")), {}

    def theirs(peer: str) -> None:
        scores[peer] = ask_peer("clicks", peer, data, valid, test, RANKS)

    def ours(*flags: object) -> dict[str, Any]:
        return train(folder / "run", "deep", data, "--label", "label", "--test", test, *flags)

    curve = [epoch["test"]["auc"] for epoch in ours("--epochs", 10)["metrics"]]

    def reaching(peer: str) -> float:
        """The fewest epochs that reach it; a run that then falls short does not count."""
        epochs = epochs_to(scores[peer], curve)
        while (run := ours("--epochs", epochs))["test"]["auc"] < scores[peer]:
            if (epochs := epochs + 1) > len(curve):
                raise SystemExit(f"the AUC of {peer}, {scores[peer]}, was not reached again")
        return run["process"]

    runs = {"default": lambda: ours()["process"]}
    for peer in "DeepFM", "LightGBM":
        runs |= {peer: timed(partial(theirs, peer)), f"to {peer}": partial(reaching, peer)}
    seconds = interleave(runs, options.repeats)
    for peer, least in ("DeepFM", 4), ("LightGBM", 3):
        times = seconds[peer], seconds[f"to {peer}"]
        title = f"{peer}'s time over ours to its AUC"
        report.ratio(title, *times, "s", at_least=least, AUC=round(scores[peer], 4))
    times = seconds["DeepFM"], seconds["default"]
    report.ratio("DeepFM's time over our default run's", *times, "s", at_least=2)


def write_log(folder: Path, rows: int) -> tuple[Path, Path]:
    """Write the parts of a log, and other rows to test on."""
    log, parts, test = (
        PairLog(len(COLUMNS), LARGEST_COLUMN),
        folder / "log",
        folder / "test.parquet",
    )
    parts.mkdir()

    def row_group(chunks: Any) -> pa.Table:
        keys, clicks = map(np.concatenate, zip(*map(log.chunk, chunks), strict=True))
        ids = (compute.binary_join_element_wise("v", pa.array(it).cast("str"), "") for it in keys.T)
        return pa.table([clicks, *ids], ["click", *COLUMNS])

    shares = enumerate(np.array_split(log.chunks(rows), PARTS))
    files = {parts / f"{part}.parquet": chunks for part, chunks in shares if len(chunks)}
    for path, chunks in (files | {test: log.chunks(TEST_ROWS, held_out=True)}).items():
        groups = list(map(row_group, np.array_split(chunks, math.ceil(len(chunks) / GROUP_CHUNKS))))
        parquet.write_table(pa.concat_tables(groups), path, row_group_size=len(groups[0]))
    return parts, test


def large(report: Report, folder: Path, options: argparse.Namespace) -> None:
    parts, _ = write_log(folder, options.rows)
    last: dict[str, Any] = {}

    def ours(data: Path = parts) -> float:
        last.update(train(folder / "run", "deep", data, *ONE_PASS))
        return last["rows_seen"] / last["process"]

    def theirs() -> float:
        settings = last["settings"]
        shape = settings["dim"], ",".join(map(str, settings["layers"]))
        return ask_peer("torch_sparse_deepfm", parts, *shape, RANKS)

    rates = interleave({"mpips": ours, "torch": theirs}, options.repeats)
    report.figure("keys", sum(last["keys_per_server"]["vectors"]), at_least=5e6)
    report.ratio("rows a second over PyTorch's", *rates.values(), "rows/s", at_least=2.5)

    # A worker's peak includes the tables that it has touched, so the keys must stay the same.
    peaks, copies = [], folder / "copies"
    copies.mkdir()
    for count in 1, 4:
        for copy in range(len(list(copies.iterdir())), count):
            (copies / f"{copy}.parquet").hardlink_to(parts / "0.parquet")
        ours(copies)
        peaks.append(max(rank["peak_memory"] for rank in last["ranks"]) / 2**20)
    report.ratio("peak memory at four times the rows", *peaks[::-1], "MB", at_most=1.1)


def overlap(report: Report, folder: Path, options: argparse.Namespace) -> None:
    parts, test = write_log(folder, options.rows)
    command, ranks = ("deep", parts, *ONE_PASS, "--test", test), options.ranks
    alone = train(folder / "alone", *command, ranks=1)["test"]["logloss"]
    where = {"ranks": ranks, "nodes": max(ranks // 8, 2), "timeout": 3600}
    many = train_overlapping(folder / "many", *command, **where)["test"]["logloss"]
    title = f"{ranks} overlapping ranks: log loss above one worker's"
    report.figure(title, many - alone, at_most=0.003, alone=round(alone, 4))


def main() -> None:
    parts = {part.__name__: part for part in (quality, races, large, overlap)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--sets", nargs="+", default=list(CLICK_COLUMNS), help="for quality")
    parser.add_argument("--rows", type=int, default=10_000_000, help="of the generated log")
    parser.add_argument("--ranks", type=int, default=32, help="that overlap")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    for variable in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE":  # they would hold the BLAS back
        os.environ.pop(variable, None)
    report = Report(f"deep-{options.part}")
    with tempfile.TemporaryDirectory() as scratch:
        parts[options.part](report, Path(scratch), options)
    report.finish()


if __name__ == "__main__":
    main()
