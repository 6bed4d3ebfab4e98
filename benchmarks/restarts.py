"""Kills random ranks of jobs that run under `mpips guard --restarts`, with combining on.

Each job must end by itself, and have counted every row once an epoch.
"""

import argparse
import os
import random
import signal
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from harness import ROOT, Job, Report

# isort: split
from counting_job import checked_counts, write_rows
from launcher import launch_prefix

ROWS, EPOCHS, KILLS_A_JOB = 5000, 12, 10
LAYOUTS = [(2, 1), (2, 2), (4, 2), (3, 1)]  # ranks, nodes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    draw, kills, jobs, wrong = random.Random(options.seed), 0, 0, 0
    with tempfile.TemporaryDirectory() as scratch:
        data = write_rows(Path(scratch, "rows.svm"), ROWS)
        while kills < options.kills:
            folder = Path(scratch, f"run-{jobs}")
            kills += run_and_kill(data, folder, draw)
            wrong += int((checked_counts(folder, ROWS) != EPOCHS).sum())
            jobs += 1
    report = Report("restarts")
    report.figure("kills outlived", kills, at_least=200, jobs=jobs, seed=options.seed)
    report.figure("rows skipped or repeated", wrong, at_most=0)
    report.finish()


def run_and_kill(data: Path, folder: Path, draw: random.Random) -> int:
    """Return how many kills the job outlived. Each start saves once, or the guard gives up."""
    ranks, nodes = draw.choice(LAYOUTS)
    guard = [sys.executable, "-m", "mpips", "guard", "--restarts", KILLS_A_JOB]
    program = [sys.executable, ROOT / "tests" / "support" / "counting_job.py", data, folder, EPOCHS]
    program += ["--every", 0.02, "--pause", 0.005, "--combine"]
    with Job([*guard, *launch_prefix(ranks, nodes), *program], cwd=folder.parent) as job:

        def await_unless_ended(condition) -> None:
            job.wait_until(lambda: job.process.poll() is not None or condition())

        for start in range(KILLS_A_JOB):
            await_unless_ended(lambda start=start: job.stdout.count("started") > start)
            for _ in range(2):  # the first may be at the clock from which it resumed
                saved = (folder / "latest").resolve()
                await_unless_ended(lambda saved=saved: (folder / "latest").resolve() != saved)
            time.sleep(draw.uniform(0, 0.1))
            with suppress(KeyError, ProcessLookupError):  # it has just finished
                os.kill(job.rank_pids()[draw.randrange(ranks)], signal.SIGKILL)
        return job.wait().stderr.count("; restart ")


if __name__ == "__main__":
    main()
