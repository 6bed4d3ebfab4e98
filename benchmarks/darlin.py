"""Darlin against LIBLINEAR's -s 6: whole processes, to within 0.1% of the L1 logistic optimum.

Both read the same generated click log, and save a model. Each stops as early as it can: LIBLINEAR
at the loosest tolerance that gets there, Darlin after the first pass that does. LIBLINEAR has one
thread, so Darlin also runs on one core.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from harness import Report, interleave, one_core, run, timed
from planted_clicks import ClickLog
from solver_problems import write_rows
from training import first_epoch, train

import mpips

TOLERANCES = [0.01 / 2**halvings for halvings in range(8)]


def write_log(path: Path, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels and the features, which have no gaps, since LIBLINEAR pays for those."""
    ClickLog(fields=39).write(path, count)
    (rows,) = mpips.data.read(path, batch_size=count)
    features = np.unique(rows.keys, return_inverse=True)[1].reshape(count, -1)
    labels = np.where(rows.labels > 0, 1, -1)
    write_rows(path, labels, features + 1)
    return labels, features


def objective_of(model: Path, labels: np.ndarray, features: np.ndarray) -> float:
    """LIBLINEAR's weights are those of the first label in its header."""
    header, _, numbers = model.read_text().partition("\nw\n")
    weights = np.array(numbers.split(), float) * int(header.partition("label")[2].split()[0])
    return np.logaddexp(0, -labels * weights[features].sum(axis=1)).sum() + np.abs(weights).sum()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--repeats", type=int, default=5)
    options, report = parser.parse_args(), Report("darlin")
    with tempfile.TemporaryDirectory() as scratch:
        data, model, out = (Path(scratch, name) for name in ("train.svm", "model", "run"))
        rows = write_log(data, options.rows)
        darlin = partial(train, out, "linear", data, "--solver", "darlin", "--no-bias", "--l1", 1)
        exact = darlin("--tol", 1e-5)
        goal = 1.001 * exact["objective"]

        def liblinear(tolerance: float) -> dict[str, float]:
            command = ["liblinear-train", "-s", 6, "-c", 1, "-e", tolerance, "-q", data, model]
            seconds = timed(lambda: run(command, timeout=900))()
            return {"process": seconds, "objective": objective_of(model, *rows)}

        def passes_in(summary: dict) -> int:
            return first_epoch(summary, lambda epoch: epoch["objective"] <= goal)["epoch"]

        def ours(passes: int, **where: int) -> dict[str, float]:
            summary = darlin("--tol", 1e-5, "--epochs", passes, **where)
            return {name: summary[name] for name in ("process", "objective")}

        tolerance = next(each for each in TOLERANCES if liblinear(each)["objective"] <= goal)
        passes = passes_in(exact)
        alone = passes_in(darlin("--tol", 1e-5, "--epochs", 2 * passes, ranks=1))
        sides = {
            "LIBLINEAR": partial(liblinear, tolerance),
            "Darlin": partial(ours, passes),
            "Darlin on one core": one_core(partial(ours, alone, ranks=1)),
        }
        found = interleave(sides, options.repeats)
    theirs, both, one = (side["process"] for side in found.values())
    title = "Darlin to 0.1% of the optimum"
    report.ratio(f"{title}: against LIBLINEAR", theirs, both, "s", at_least=2)
    report.ratio(f"{title}, on one core: against LIBLINEAR", theirs, one, "s")
    for name, side in found.items():
        excess = 100 * (side["objective"] / exact["objective"] - 1)
        report.figure(f"{name}: objective above the optimum", excess, "%", at_least=0, at_most=0.1)
    report.finish()


if __name__ == "__main__":
    main()
