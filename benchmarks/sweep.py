"""Times every command and public call once, with default settings, and sorts by the gap to a floor.

Times are CPU seconds of one rank with one thread. A floor is a peer's time, or what libraries need
for the work that cannot be avoided: importing them, reading the files, gathering a row for each
cell, multiplying and printing. It finds what is out of line; the other benchmarks race the peers.

The parts of ``mpips.training`` are timed within the built-in models, which are made of them. All
lines are kept in ``sweep.txt`` beside the results, as they come. A case that fails, crashes or
hangs loses no other.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import argparse
import faulthandler
import gc
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from harness import RESULTS, Report
from sweep_calls import function_cases, reading_cases
from sweep_libraries import sklearn_cases, torch_cases
from sweep_models import SHELL_SECONDS, Case, model_cases, other_commands
from sweep_ranks import rank_cases
from sweep_tables import table_cases, worker_cases

UNNOTICED = 0.02  # seconds, added to each floor so that no gap comes from a time that nobody feels
_CASE_SECONDS = 2.5 * SHELL_SECONDS  # a command, and the training that it needs first
_GROUPS = (
    *(model_cases, table_cases, worker_cases, function_cases, reading_cases, rank_cases),
    *(sklearn_cases, torch_cases),
)


class Result(NamedTuple):
    label: str
    seconds: float = 0
    floor: float = 0
    error: str = ""

    @property
    def gap(self) -> float:
        return float("inf") if self.error else self.seconds / self.floor

    def __str__(self) -> str:
        if self.error:
            return f"FAILED  {self.label}: {self.error}"
        return f"{self.gap:7.1f} times {self.seconds:7.2f} s {self.floor:7.2f} s  {self.label}"


def cases(folder: Path, only: str) -> Iterator[Case]:
    sized = (
        case for group in _GROUPS for size in ("small", "large") for case in group(folder, size)
    )
    return (case for case in (*other_commands(), *sized) if re.search(only, case.label))


def measure(journal: Path, only: str) -> None:
    """Append to ``journal`` the result of each case that it lacks."""
    folder = Path(tempfile.mkdtemp(dir=journal.parent))
    for case in islice(cases(folder, only), len(read(journal)), None):
        faulthandler.dump_traceback_later(_CASE_SECONDS, exit=True)
        gc.collect()
        gc.freeze()  # or a case could pay for a walk over all that earlier ones imported
        try:
            result = Result(case.label, case.seconds(), case.floor() + UNNOTICED)
        except Exception as error:
            result = Result(case.label, error=repr(error)[-500:])
        append(journal, result)


def append(journal: Path, result: Result) -> None:
    with journal.open("a") as file:
        print(json.dumps(result), file=file)
    print(result, file=sys.stderr, flush=True)
    lines = sorted(read(journal), key=lambda result: -result.gap)
    (RESULTS / "sweep.txt").write_text("".join(f"{line}\n" for line in lines))


def read(journal: Path) -> list[Result]:
    return [Result(*json.loads(line)) for line in journal.read_text().splitlines()]


def main(only: str, labels: list[str], worst: int) -> None:
    report = Report("sweep")
    RESULTS.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="mpips-sweep-") as scratch:
        (journal := Path(scratch, "journal")).touch()
        try:
            while len(read(journal)) < len(labels):
                done = subprocess.run([sys.executable, __file__, only, "--journal", journal])
                if (at := len(read(journal))) < len(labels):
                    append(journal, Result(labels[at], error=f"exit status {done.returncode}"))
        except KeyboardInterrupt:
            print("cut off; these are the cases so far", file=sys.stderr)
        results = sorted(read(journal), key=lambda result: -result.gap)
    print(*results, sep="\n")
    timed = [result for result in results if not result.error]
    for result in timed[:worst]:
        report.ratio(result.label, result.seconds, result.floor, "s")
    report.figure("cases timed", len(timed), at_least=len(labels))
    report.finish()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a regular expression for the labels")
    parser.add_argument("--list", action="store_true", help="print the labels, and run nothing")
    parser.add_argument("--worst", type=int, default=10, help="how many gaps to keep as figures")
    parser.add_argument("--journal", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    labels = [case.label for case in cases(Path(), options.only)]
    if options.journal:
        measure(options.journal, options.only)
    elif options.list:
        print(*labels, sep="\n")
    else:
        main(options.only, labels, options.worst)
