"""Runs a short form of each headline, and fails if a ratio has fallen by a fifth.

Small inputs have ratios of their own, so each is compared with the manual's figure for the same
short form, from a processor of the same maker. `--record` measures those figures, for publish.py.
"""

import argparse
import json
import shlex
import statistics
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from harness import ROOT, Report, end_jobs_on_sigterm, processor, run_python
from headlines import HEADLINES, Headline
from manual import published_ratios

LEAST_SHARE = 0.8
RUNS = 3
TABLE = f"quick-{processor('vendor_id')}"
Measure = Callable[[Headline], dict[str, float]]


def run_short_form(headline: Headline) -> dict[str, float]:
    script, flags = ROOT / "benchmarks" / f"{headline.script}.py", shlex.split(headline.short_form)
    with tempfile.TemporaryDirectory() as folder:
        # The targets are for the full sizes, so the status of a run that saved its figures is moot.
        done = run_python(script, *flags, env={"MPIPS_RESULTS": folder}, timeout=600, status=None)
        results = Path(folder, f"{headline.script}.json")
        figures = json.loads(results.read_text())["figures"] if results.exists() else []
    if ratios := headline.ratios({figure["label"]: figure["value"] for figure in figures}):
        return ratios
    sys.exit(f"{script.name} {headline.short_form} gave no ratio:\n{done.stdout}{done.stderr}")


def medians(runs: Sequence[Mapping[str, float]]) -> dict[str, float]:
    return {label: statistics.median(run[label] for run in runs) for label in runs[0]}


def check(headlines: Sequence[Headline], published: Mapping[str, float], measure: Measure) -> None:
    """Exit with status 1 if a ratio has fallen, or has no published figure."""

    def fallen(ratios: Mapping[str, float]) -> list[str]:
        return [label for label in ratios if ratios[label] <= LEAST_SHARE * published[label]]

    failures = []
    for headline in headlines:
        ratios = measure(headline)
        if unknown := sorted(ratios.keys() - published.keys()):
            sys.exit(
                f"the manual has no figure for {unknown[0]!r} in a table {TABLE!r}: "
                "see docs/reference/quick-check.md for how to record it"
            )
        if fallen(ratios):  # one run may have met a noisy minute
            ratios = medians([ratios, *(measure(headline) for _ in range(RUNS - 1))])
        for label, ratio in ratios.items():
            print(f"{label:<72}{ratio:>7.3g}, published {published[label]:g}", flush=True)
        failures += fallen(ratios)
    if failures:
        sys.exit(f"fallen by a fifth: {'; '.join(failures)}")


def record(repeats: int) -> None:
    report = Report(TABLE)
    rounds = [[run_short_form(headline) for headline in HEADLINES] for _ in range(repeats)]
    for headline, *runs in zip(HEADLINES, *rounds, strict=True):
        for label, ratio in medians(runs).items():
            command = f"`{headline.script}.py {headline.short_form}`"
            report.figure(label, ratio, "times", of=command, runs=repeats)
    report.finish()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--record", action="store_true", help="measure the figures to publish")
    parser.add_argument("--repeats", type=int, default=RUNS, help="of each, with --record")
    if (options := parser.parse_args()).record:
        record(options.repeats)
    else:
        end_jobs_on_sigterm()
        check(HEADLINES, published_ratios(TABLE), run_short_form)


if __name__ == "__main__":
    main()
