"""Darlin against LIBLINEAR's -s 6: time to within 0.1% of the L1 logistic optimum.

Each side stops as early as it can: LIBLINEAR at the loosest tolerance that gets there, Darlin after
the first pass that does. LIBLINEAR is handed its matrix, so reading is left out of both times.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from harness import Report, ask_peer, interleave
from training import first_epoch, train

import mpips
from mpips._apps.click_log import ClickLog

TOLERANCES = [0.01 / 2**halvings for halvings in range(8)]


def save_for_peer(data: Path) -> Path:
    (rows,) = mpips.data.read(data, batch_size=2**24)
    columns = np.unique(rows.keys, return_inverse=True)[1]
    arrays = {"offsets": rows.offsets, "keys": columns, "values": rows.values.astype(float)}
    np.savez(data.with_suffix(".npz"), labels=np.where(rows.labels > 0, 1.0, -1.0), **arrays)
    return data.with_suffix(".npz")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000)
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as scratch:
        data, out = Path(scratch, "train.svm"), Path(scratch, "run")
        ClickLog(fields=39).write(data, rows)
        matrix = save_for_peer(data)
        darlin = ["linear", data, "--solver", "darlin", "--no-bias", "--l1", 1]

        exact = train(out, *darlin, "--tol", 1e-5)
        goal = 1.001 * exact["objective"]
        passes = first_epoch(exact, lambda epoch: epoch["objective"] <= goal)["epoch"]
        for tolerance in TOLERANCES:
            if ask_peer("liblinear_l1", matrix, tolerance)["objective"] <= goal:
                break

        def ours() -> dict[str, float]:
            run = train(out, *darlin, "--epochs", passes + 2)
            reached = first_epoch(run, lambda epoch: epoch["objective"] <= goal)
            solving = reached["seconds"] - run["setup_seconds"]
            return {"seconds": solving, "objective": reached["objective"], "all": run["process"]}

        found = interleave(
            {"mpips": ours, "peer": lambda: ask_peer("liblinear_l1", matrix, tolerance)}
        )
    report = Report("darlin")
    seconds = found["peer"]["seconds"], found["mpips"]["seconds"]
    report.ratio("Darlin to 0.1% of the optimum: against LIBLINEAR", *seconds, "s", at_least=2)
    report.figure("Darlin's whole process, reading included", found["mpips"]["all"], "s")
    for name, side in ("Darlin", "mpips"), ("LIBLINEAR", "peer"):
        excess = 100 * (found[side]["objective"] / exact["objective"] - 1)
        report.figure(f"{name}'s objective above the optimum", excess, "%", at_least=0, at_most=0.1)
    report.finish()


if __name__ == "__main__":
    main()
