"""Times every command and public call once, with default settings, and sorts by the gap to a floor.

Times are CPU seconds of one rank with one thread. A floor is what libraries need for the work that
cannot be avoided: importing them, reading the files, gathering a row for each cell, multiplying and
printing. It finds what is out of line; the other benchmarks race the peers.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness import Report
from sweep_calls import function_cases, table_cases
from sweep_models import Case, model_cases, other_commands

UNNOTICED = 0.02  # seconds, added to each floor so that no gap comes from a time that nobody feels


def cases(folder: Path) -> Iterator[Case]:
    yield from other_commands()
    for size in "small", "large":
        for some in model_cases, table_cases, function_cases:
            yield from some(folder, size)


def _line(gap: float, seconds: float, floor: float, label: str) -> str:
    return f"{gap:7.1f} times {seconds:7.2f} s {floor:7.2f} s  {label}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a regular expression for the labels")
    parser.add_argument("--list", action="store_true", help="print the labels, and run nothing")
    parser.add_argument("--worst", type=int, default=8, help="how many gaps to keep as figures")
    options, results, failed = parser.parse_args(), [], []
    report = Report("sweep")
    with tempfile.TemporaryDirectory(prefix="mpips-sweep-") as scratch:
        for case in filter(lambda case: re.search(options.only, case.label), cases(Path(scratch))):
            if options.list:
                print(case.label)
                continue
            try:
                seconds, floor = case.seconds(), case.floor() + UNNOTICED
            except Exception as error:  # the other cases still count
                failed.append(f"{case.label}: {error}")
            else:
                results.append((seconds / floor, seconds, floor, case.label))
                print(_line(*results[-1]), file=sys.stderr, flush=True)
    results.sort(reverse=True)
    for result in results:
        print(_line(*result))
    for _, seconds, floor, label in results[: options.worst]:
        report.ratio(label, seconds, floor, "s")
    if failed:
        raise SystemExit("\n".join(["these cases failed:", *failed]))
    if results:
        report.finish()


if __name__ == "__main__":
    main()
