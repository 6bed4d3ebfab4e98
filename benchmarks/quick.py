"""Runs a short form of each race with a peer, and fails if a ratio has fallen by a fifth.

Start-up weighs more on a small input, and ratios differ by more than a fifth between processors.
So each is compared with that of the same short form on the same processor, in baselines.json.
"""

import argparse
import json
import re
import shlex
import statistics
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from harness import ROOT, end_jobs_on_sigterm, processor, run_python

BASELINES = ROOT / "benchmarks" / "baselines.json"
LEAST_SHARE = 0.8
RUNS = 3


class ShortForm(NamedTuple):
    """``label`` is a pattern that finds the ratios to check among the figures of ``script``."""

    script: str
    flags: str
    label: str = "against"


SHORT_FORMS = [
    ShortForm("ftrl", "--rows 500000 --epochs 1 --repeats 3", "log, 1 epoch: against"),
    ShortForm("text", "--messages 200000 --races speed --repeats 3"),
    ShortForm("mf", "--ratings 3000000 --repeats 3"),
    ShortForm("darlin", "--rows 100000"),
    ShortForm("recommend", "--pairs 2000000 --repeats 3"),
    ShortForm("graph", "--only umls --epochs 3 --repeats 1"),
    ShortForm("graph", "--only fb15k-237 --epochs 1 --repeats 1"),
    ShortForm("lda", "--topics 100 --sweeps 100 --repeats 3"),
    ShortForm("dense", "gloo", "all-reduce, 'mpi'.*gloo"),
    ShortForm("tables", "--only 'one node' --no-peer", "one node.*pull, to numpy.take"),
]
Measure = Callable[[ShortForm], dict[str, float]]


def run_short_form(form: ShortForm) -> dict[str, float]:
    script, flags = ROOT / "benchmarks" / f"{form.script}.py", shlex.split(form.flags)
    with tempfile.TemporaryDirectory() as folder:
        # The targets are for the full sizes, so the status of a run that saved its figures is moot.
        done = run_python(script, *flags, env={"MPIPS_RESULTS": folder}, timeout=600, status=None)
        results = Path(folder, f"{form.script}.json")
        figures = json.loads(results.read_text())["figures"] if results.exists() else []
    if ratios := {f["label"]: f["value"] for f in figures if re.search(form.label, f["label"])}:
        return ratios
    sys.exit(f"{script.name} {form.flags} gave no ratio:\n{done.stdout}{done.stderr}")


def medians(runs: Sequence[Mapping[str, float]]) -> dict[str, float]:
    return {label: statistics.median(run[label] for run in runs) for label in runs[0]}


def _unrecorded(what: str) -> SystemExit:
    return SystemExit(
        f"{BASELINES.name} has {what} for {processor()!r}: "
        "run `make bench-quick QUICK_ARGS=--record` on the code from before your change"
    )


def check(forms: Sequence[ShortForm], measure: Measure) -> None:
    """Exit with status 1 if a ratio has fallen, or has no baseline."""
    if not (baseline := json.loads(BASELINES.read_text()).get(processor())):
        raise _unrecorded("no record")

    def fallen(ratios: Mapping[str, float]) -> list[str]:
        return [label for label in ratios if ratios[label] <= LEAST_SHARE * baseline[label]]

    failures = []
    for form in forms:
        ratios = measure(form)
        if unknown := sorted(ratios.keys() - baseline.keys()):
            raise _unrecorded(f"no ratio {unknown[0]!r}")
        if fallen(ratios):  # one run may have met a noisy minute
            ratios = medians([ratios, *(measure(form) for _ in range(RUNS - 1))])
        for label, ratio in ratios.items():
            print(f"{label:<72}{ratio:>7.3g}, baseline {baseline[label]:g}", flush=True)
        failures += fallen(ratios)
    if failures:
        sys.exit(f"fallen by a fifth: {'; '.join(failures)}")


def record(forms: Sequence[ShortForm], measure: Measure, repeats: int = RUNS) -> None:
    """Add the ratios to this processor's record, saving after each form."""
    baselines = json.loads(BASELINES.read_text())
    for form in forms:
        for label, ratio in medians([measure(form) for _ in range(repeats)]).items():
            baselines.setdefault(processor(), {})[label] = float(f"{ratio:.3g}")
            print(f"{label:<72}{ratio:>7.3g}", flush=True)
        BASELINES.write_text(json.dumps(baselines, indent=1, sort_keys=True) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    scripts = sorted({form.script for form in SHORT_FORMS})
    parser.add_argument("--only", nargs="+", choices=scripts, default=scripts)
    parser.add_argument("--record", action="store_true", help="measure this processor's baseline")
    parser.add_argument("--repeats", type=int, default=RUNS, help="of each, with --record")
    options = parser.parse_args()
    forms = [form for form in SHORT_FORMS if form.script in options.only]
    end_jobs_on_sigterm()
    if options.record:
        record(forms, run_short_form, options.repeats)
    else:
        check(forms, run_short_form)


if __name__ == "__main__":
    main()
