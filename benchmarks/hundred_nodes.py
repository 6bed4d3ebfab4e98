"""How well an FM trains on 2,800 simulated workers, and the simulation beside 32 real ranks.

Scores are test log losses. An FM's gain is how far its best lies below one linear worker's.
"""

import argparse
import json
import tempfile
from pathlib import Path

from harness import Report

# isort: split
from overlapping_steps import train_overlapping
from pair_log import PairLog
from simulated_cluster import TEST_ROWS, Cluster

NODES, WORKERS = 100, 2800
REAL_NODES, REAL_RANKS, REAL_WORKERS = 4, 32, 27
MOST_EPOCHS = 3


def curve(cluster: Cluster, epochs: int) -> list[float]:
    """Return the score of each epoch, up to the first that is no better."""
    scores = [cluster.train_epoch()]
    while len(scores) < epochs and (len(scores) < 2 or scores[-1] < scores[-2]):
        scores.append(cluster.train_epoch())
    return [round(score, 4) for score in scores]


def at_scale(report: Report, log: PairLog, rows: int, epochs: int) -> None:
    linear, alone = (curve(Cluster(model, log, rows, 1, 1), epochs) for model in ("linear", "fm"))
    cluster = Cluster("fm", log, rows, NODES, WORKERS)
    many = curve(cluster, 2 * (alone.index(min(alone)) + 1))
    report.figure(
        f"fm, {rows:,} rows: share of one worker's gain that {WORKERS:,} keep",
        (min(linear) - min(many)) / (min(linear) - min(alone)),
        at_least=0.9,
        linear=linear,
        one_worker=alone,
        all_workers=many,
        batch_size=cluster.settings.batch_size,
    )


def beside_real_ranks(report: Report, log: PairLog, rows: int, folder: Path) -> None:
    rows = log.write(folder / "train.svm", rows)
    log.write(folder / "test.svm", TEST_ROWS, held_out=True)
    for model in "linear", "fm":
        flags = ["--test", folder / "test.svm", "--epochs", 2, "--server-memory", "500M"]
        where = {"ranks": REAL_RANKS, "nodes": REAL_NODES, "timeout": 1800}
        train_overlapping(folder / model, model, folder / "train.svm", *flags, **where)
        epochs = map(json.loads, (folder / model / "metrics.jsonl").read_text().splitlines())
        real = [round(epoch["test"]["logloss"], 4) for epoch in epochs]
        simulated = curve(Cluster(model, log, rows, REAL_NODES, REAL_WORKERS), 2)
        gap = max(abs(one - other) for one, other in zip(real, simulated, strict=True))
        label = f"{model}, {rows:,} rows: the simulation's distance from {REAL_RANKS} ranks"
        report.figure(label, gap, real=real, simulated=simulated)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=30_000_000, help="0 leaves this part out")
    parser.add_argument("--real-rows", type=int, default=500_000, help="likewise")
    parser.add_argument("--epochs", type=int, default=MOST_EPOCHS, help="of one worker, at most")
    options, report, log = parser.parse_args(), Report("hundred_nodes"), PairLog()
    if options.rows:
        at_scale(report, log, options.rows, options.epochs)
    if options.real_rows:
        with tempfile.TemporaryDirectory() as folder:
            beside_real_ranks(report, log, options.real_rows, Path(folder))
    report.finish()


if __name__ == "__main__":
    main()
