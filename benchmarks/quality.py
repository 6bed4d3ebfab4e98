"""What default settings reach on real data, beside the results of single-machine tools."""

import argparse
import os
import tempfile
from pathlib import Path

from harness import Report
from training import train

# isort: split
from commands import real
from references import HIGHEST_RMSE, LIKELIHOODS, VOWPAL_WABBIT, mean_likelihood

DATA = Path(os.environ["MPIPS_DATA"]).resolve()


def linear(report: Report, out: Path) -> None:
    for name, (loss, auc) in VOWPAL_WABBIT.items():
        data, test = real(DATA, name)
        scores = train(out, "linear", data, "--test", test, "--no-bias", ranks=4)["test"]
        report.figure(f"{name}: log loss", scores["logloss"], at_most=loss + 0.03, VW=loss)
        report.figure(f"{name}: AUC", scores["auc"], at_least=auc - 0.01, VW=auc)


def mf(report: Report, out: Path) -> None:
    for name, highest in HIGHEST_RMSE.items():
        data, test = real(DATA, name)
        rmse = train(out, "mf", data, "--test", test, ranks=4)["test"]["rmse"]
        report.figure(f"{name}: test RMSE on 4 workers", rmse, at_most=highest)


def lda(report: Report, out: Path) -> None:
    for name, reference in LIKELIHOODS.items():
        for model in (f"ssp:{staleness}" for staleness in range(4)):
            found = mean_likelihood(DATA / "lda" / name, out / model, model, ranks=4, nodes=2)
            bounds = {"at_least": reference - 0.05, "at_most": reference + 0.05}
            report.figure(f"{name}, {model}", found, **bounds, reference=reference)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (linear, mf, lda)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=parts)
    model = parser.parse_args().model
    report = Report(f"quality-{model}")
    with tempfile.TemporaryDirectory() as scratch:
        parts[model](report, Path(scratch, "run"))
    report.finish()
