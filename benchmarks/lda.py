"""LDA on KOS against tomotopy: time to the likelihood of its 200th sweep, on two workers each.

mpips's time includes reading the corpus and computing the likelihood; tomotopy's does not.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from harness import Report, ask_peer, kos
from training import RANKS, first_epoch, train

TARGETS = {100: 1.2, 1000: 3}
LIKELIHOOD = "log_likelihood_per_token"


def compare(report: Report, out: Path, topics: int) -> None:
    theirs, ours = [], []
    for seed in range(1, 6):
        theirs.append(ask_peer("tomotopy_lda", kos(), topics, RANKS, seed))
        flags = ["--topics", topics, "--seed", seed, "--likelihood-every", 10, "--epochs", 300]
        ours.append(train(out, "lda", kos(), *flags))
    goal = statistics.median(run["likelihood"] for run in theirs)
    reached = [first_epoch(run, lambda e: e.get(LIKELIHOOD, goal - 1) >= goal) for run in ours]
    report.ratio(
        f"LDA, {topics} topics: against tomotopy",
        *(statistics.median(run["seconds"] for run in side) for side in (theirs, reached)),
        "s",
        at_least=TARGETS[topics],
    )
    sweeps = statistics.median(epoch["epoch"] for epoch in reached)
    report.figure(f"LDA, {topics} topics: sweeps to a likelihood of {goal:.3f}", sweeps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--topics", type=int, nargs="+", choices=TARGETS, default=list(TARGETS))
    report = Report("lda")
    with tempfile.TemporaryDirectory() as scratch:
        for topics in parser.parse_args().topics:
            compare(report, Path(scratch, "run"), topics)
    report.finish()


if __name__ == "__main__":
    main()
