"""Implicit feedback on Gowalla: the default recall@20, and the time to 0.18 against two libraries.

All are timed as whole processes that read the same file and save a model. mpips has its default
settings. The peers are given the weight and the penalty that it chose, and its rank or --peer-rank.
Each side stops at its first epoch that reaches the goal, known from a run that is not timed. A peer
that does not get there is timed for all of its epochs, so the ratio is then a lower bound.
"""

import argparse
import os
import tempfile
from functools import partial
from pathlib import Path

from commands import real
from harness import Report, ask_peer, interleave, time_peer
from training import RANKS, epochs_to, train

GOAL, BEST_PUBLISHED = 0.18, 0.187
PEERS = "implicit", "irspack-CG", "irspack-IALSPP"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--peer-rank", type=int)
    parser.add_argument("--peer-epochs", type=int, default=8, help="the most that a peer takes")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    report, (data, test) = Report("gowalla"), real(Path(os.environ["MPIPS_DATA"]), "gowalla")
    with tempfile.TemporaryDirectory() as scratch:
        run = partial(train, Path(scratch, "run"), "mf", data, "--implicit")
        summary = run("--test", test)
        settings, scores = summary["settings"], summary["test"]
        details = {"rank": settings["rank"], "NDCG": round(scores["ndcg_at_20"], 4)}
        report.figure(
            "Gowalla: recall@20", scores["recall_at_20"], at_least=BEST_PUBLISHED, **details
        )
        epochs = epochs_to(GOAL, [epoch["test"]["recall_at_20"] for epoch in summary["metrics"]])

        sides, reached = {"ours": lambda: run("--epochs", epochs)["process"]}, {}
        shared = options.peer_rank or settings["rank"], settings["alpha"], settings["l2"], RANKS
        for peer in options.peers:
            curve = ask_peer("large_als", peer, data, *shared, options.peer_epochs, test, GOAL)
            reached[peer] = f"{curve[-1]:.4f} after {len(curve)} epochs"
            saved = Path(scratch, "peer.npz")
            sides[peer] = partial(time_peer, "large_als", peer, data, *shared, len(curve), saved)
        seconds = interleave(sides, options.repeats)
    for peer in options.peers:
        label, details = f"To a recall of {GOAL}: against {peer}", {"theirs": reached[peer]}
        report.ratio(label, seconds[peer], seconds["ours"], "s", at_least=2, **details)
    report.finish()


if __name__ == "__main__":
    main()
