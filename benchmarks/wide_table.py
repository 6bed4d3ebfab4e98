"""Training on a wide table against a tall one of as many cells: whole processes, one epoch."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from harness import Report, interleave
from pyarrow import csv, parquet
from training import train

SHAPES = {"wide": (4000, 1000), "tall": (40, 100_000)}  # columns and rows
CELLS = {
    "decimals": lambda rng, rows: rng.normal(size=rows).round(2),
    "counts": lambda rng, rows: rng.geometric(0.05, rows),
    "categories": lambda rng, rows: np.char.add("v", rng.geometric(0.05, rows).astype(str)),
}
WRITERS = {"csv": csv.write_csv, "parquet": parquet.write_table}
CASES = [("decimals", "csv"), ("counts", "csv"), ("categories", "csv"), ("decimals", "parquet")]


def write_table(path: Path, cells: str, columns: int, rows: int) -> None:
    rng = np.random.default_rng(0)
    table = {f"c{column}": CELLS[cells](rng, rows) for column in range(columns)}
    WRITERS[path.suffix[1:]](pa.table({**table, "y": rng.integers(0, 2, rows)}), path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats, report = parser.parse_args().repeats, Report("wide_table")
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "run")

        def training(path: Path):
            return lambda: train(out, "linear", path, "--label", "y", "--epochs", 1)["process"]

        for cells, kind in CASES:
            paths = {shape: Path(scratch, f"{shape}.{kind}") for shape in SHAPES}
            for shape, path in paths.items():
                write_table(path, cells, *SHAPES[shape])
            seconds = interleave({shape: training(path) for shape, path in paths.items()}, repeats)
            title = f"{cells}, {kind}: 4,000 columns by 1,000 rows over 40 by 100,000"
            report.ratio(title, seconds["wide"], seconds["tall"], "s", at_most=3)
    report.finish()


if __name__ == "__main__":
    main()
