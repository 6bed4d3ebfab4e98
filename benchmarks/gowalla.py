"""Implicit feedback on Gowalla: the default recall@20, and the time to 0.18 against two libraries.

mpips has its default settings, stops after --epochs, and is timed as a whole process that saves its
model. Each peer then trains the epochs that fit into twice that time, and saves nothing. If it is
still short of 0.18, mpips is more than twice as fast. The peers' weights are the best of a few.
"""

import argparse
import os
import statistics
import tempfile
from functools import partial
from pathlib import Path

from harness import Report, ask_peer

# isort: split
from commands import real
from training import RANKS, train

import mpips

GOAL, BEST_PUBLISHED = 0.18, 0.187
PEERS = "implicit", "irspack-CG", "irspack-IALSPP"
PEER_ALPHA, PEER_L2 = 80, 150


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--peer-rank", type=int, default=512)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    report, (data, test) = Report("gowalla"), real(Path(os.environ["MPIPS_DATA"]), "gowalla")
    with tempfile.TemporaryDirectory() as scratch:
        run = partial(train, out := Path(scratch, "run"), "mf", data, "--implicit")
        summary, scores = run(), mpips.load(out).evaluate(test)
        details = {"rank": summary["settings"]["rank"], "seconds": round(summary["process"])}
        label = "Gowalla: recall@20"
        report.figure(label, scores["recall_at_20"], at_least=BEST_PUBLISHED, **details)
        times = [run("--epochs", options.epochs)["process"] for _ in range(options.repeats)]
        seconds, recall = statistics.median(times), mpips.load(out).evaluate(test)["recall_at_20"]
        label = f"after {options.epochs} epochs"
        report.figure(label, recall, at_least=GOAL, seconds=round(seconds, 1))
    for peer in options.peers:
        settings = options.peer_rank, PEER_ALPHA, PEER_L2, RANKS, 2 * seconds
        found = ask_peer("large_als", peer, data, test, *settings)
        report.figure(f"{peer}, in twice that time", found.pop("recall"), at_most=GOAL, **found)
    report.finish()


if __name__ == "__main__":
    main()
