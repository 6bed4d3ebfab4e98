"""Signals the built-in models at random moments, on one node and over TCP.

Each run is stopped again and again, on changing ranks, and then finished. A stop that ends in
anything but a new checkpoint and status 75 ends the benchmark.
"""

import argparse
import random
import tempfile
from pathlib import Path

from harness import Report

# isort: split
from random_stops import RUNS, stop_repeatedly, write_inputs

STOPS_A_RUN = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--signals", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    draw, saves, wrong = random.Random(options.seed), 0, 0
    with tempfile.TemporaryDirectory() as scratch:
        write_inputs(folder := Path(scratch))
        while saves < options.signals:
            for name in RUNS:
                wrong += stop_repeatedly(name, folder, STOPS_A_RUN, draw)
                saves += STOPS_A_RUN
                print(f"{saves} saves, up to {name}; {wrong} epochs with a wrong count", flush=True)
    report = Report("stops")
    report.figure("stop signals that ended in a save", saves, at_least=300, seed=options.seed)
    report.figure("epochs with a row skipped or repeated", wrong, at_most=0)
    report.finish()


if __name__ == "__main__":
    main()
