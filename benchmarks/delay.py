"""The applications on two hosts, with 1 ms of delay each way against none.

The hosts are network namespaces, which need root. Both settings send their packets through the
same relay, which shares the cores with the ranks. Start-up is not timed.
"""

import argparse
import json
import re
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from harness import ROOT, Report, interleave, kos, run

# isort: split
from commands import real
from launcher import mpi_name, mpiexec
from planted_clicks import ClickLog
from planted_ratings import write_ratings

DELAY_MS = 1
APPLICATIONS = ("linear", "fm", "mf", "lda", "graph")


def on_two_hosts(delay: float, *arguments: object) -> str:
    per_host = ["-ppn", 1] if mpi_name() == "mpich" else ["--map-by", "ppr:1:node"]
    hosts = [
        ROOT / "tests" / "support" / "netns-hosts.sh",
        "--delay",
        delay,
        2,
        mpiexec(),
        "-n",
        2,
        *per_host,
    ]
    return run([*hosts, sys.executable, "-m", "mpips", *arguments], timeout=900).stdout


def round_trip_ms(delay: float) -> float:
    return float(re.findall(r"MPI alone (\d+) us", on_two_hosts(delay, "doctor"))[0]) / 1000


def training_seconds(delay: float, out: Path, *arguments: object) -> float:
    shutil.rmtree(out, ignore_errors=True)
    on_two_hosts(delay, "train", *arguments, "--out", out)
    return json.loads((out / "summary.json").read_text())["seconds"]


def arguments_of(application: str, folder: Path, rows: int) -> list[object]:
    if application == "lda":
        return [kos(), "--topics", 100, "--epochs", 20]
    if application == "graph":
        return [real(kos().parents[1], "fb15k-237")[0], "--epochs", 1]
    if application == "mf":
        ratings, _ = write_ratings(folder, rows, 1, rows // 100, rows // 500, rank=8)
        return [ratings, "--rank", 32, "--epochs", 2]
    ClickLog(39).write(folder / "clicks.svm", rows)
    return [folder / "clicks.svm", "--epochs", 1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=APPLICATIONS, default=APPLICATIONS)
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    report, delays = Report("delay"), {"near": 0, "far": DELAY_MS}
    for delay in delays.values():
        report.figure(f"MPI's round trip with {delay} ms of delay", round_trip_ms(delay), "ms")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for application in options.only:
            command = [
                folder / "run",
                application,
                *arguments_of(application, folder, options.rows),
            ]
            runs = {name: partial(training_seconds, ms, *command) for name, ms in delays.items()}
            seconds = interleave(runs, options.repeats)
            label = f"{application}: share of its speed that is kept"
            report.ratio(label, *seconds.values(), "s", at_least=0.85, runs=options.repeats)
    report.finish()


if __name__ == "__main__":
    main()
