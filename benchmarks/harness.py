"""What the benchmarks share: interleaved runs, medians, targets, ranks and a results file.

    report = Report("tables")
    seconds = interleave({"mpips": timed(pull), "take": timed(take)})
    report.ratio("pull, dim 1", seconds["take"], seconds["mpips"], unit="s", at_least=0.5)
    report.finish()

A benchmark that needs ranks launches itself with ``on_ranks``, and one rank answers with ``emit``.
"""

import json
import os
import re
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import mpips

ROOT = Path(__file__).resolve().parent.parent
sys.path.append(str(ROOT / "tests" / "support"))

from launcher import Job, end_jobs_on_sigterm, mpi_name, run, run_mpips, run_python  # noqa: E402

__all__ = [
    "PEERS",
    "PEER_PYTHON",
    "RESULTS",
    "ROOT",
    "Job",
    "Report",
    "ask_peer",
    "emit",
    "end_jobs_on_sigterm",
    "interleave",
    "kos",
    "megabytes",
    "on_ranks",
    "one_core",
    "read_answer",
    "reset_peak_memory",
    "run",
    "run_mpips",
    "run_python",
    "time_peer",
    "timed",
]

RESULTS = Path(os.environ.get("MPIPS_RESULTS", ROOT / "build" / "benchmarks"))
PEER_PYTHON = os.environ.get("MPIPS_PEER_PYTHON", str(ROOT / ".venv-peers" / "bin" / "python"))
"""The interpreter of the environment that holds what peers/requirements.txt lists."""
PEERS = ROOT / "benchmarks" / "peers"
_ANSWER = "benchmark-answer "


def timed(work: Callable[[], object], calls: int = 1) -> Callable[[], float]:
    """Return a measurement of the seconds that one call of ``work`` takes."""

    def measure() -> float:
        start = time.perf_counter()
        for _ in range(calls):
            work()
        return (time.perf_counter() - start) / calls

    return measure


def one_core(measure: Callable[[], Any]) -> Callable[[], Any]:
    """Return the same measurement, with every process that it starts held to one core."""

    def held() -> Any:
        cores = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {min(cores)})
        try:
            return measure()
        finally:
            os.sched_setaffinity(0, cores)

    return held


def interleave(measurements: Mapping[str, Callable[[], Any]], repeats: int = 5) -> dict[str, Any]:
    """Take the measurements in turn, so that drift hits all alike, and return their medians.

    A measurement returns a number, or a dict of numbers that each get their own median.
    """
    rounds = [{name: take() for name, take in measurements.items()} for _ in range(repeats)]
    return _median(rounds)


def _median(samples: list[Any]) -> Any:
    if isinstance(samples[0], Mapping):
        return {name: _median([sample[name] for sample in samples]) for name in samples[0]}
    return statistics.median(samples)


def emit(answer: object) -> None:
    """Hand a JSON value to the ``on_ranks`` call that launched this rank."""
    os.write(1, f"\n{_ANSWER}{json.dumps(answer)}\n".encode())


def on_ranks(*arguments: object, timeout: float = 900, **where: Any) -> Any:
    """Run ``python ARGUMENTS`` with ``ranks=``, ``nodes=`` and ``env=``; return what it emitted."""
    return read_answer(run_python(*arguments, timeout=timeout, **where).stdout)


def read_answer(output: str) -> Any:
    (answer,) = re.findall(f"^{_ANSWER}(.*)$", output, re.MULTILINE)
    return json.loads(answer)


def _run_peer(name: str, *arguments: object) -> str:
    return run([PEER_PYTHON, PEERS / f"{name}.py", *arguments], timeout=1800).stdout


def ask_peer(name: str, *arguments: object) -> Any:
    """Run a script of peers/ in their environment, and return the JSON that it prints."""
    return json.loads(_run_peer(name, *arguments))


def time_peer(name: str, *arguments: object) -> float:
    """Return the seconds of such a script's whole process."""
    return timed(lambda: _run_peer(name, *arguments))()


def kos() -> Path:
    """Return the KOS blog entries of UCI's Bag of Words, from the folder of real data sets."""
    return Path(os.environ["MPIPS_DATA"], "lda", "docword.kos.txt.gz").resolve()


def megabytes(field: str) -> float:
    """Return a field of this process's status, such as VmRSS or its peak, VmHWM."""
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def reset_peak_memory() -> float:
    """Forget this process's peak so far, and return the megabytes that are in use."""
    Path("/proc/self/clear_refs").write_text("5")
    return megabytes("VmRSS")


def processor() -> str:
    """Return the processor's name and its widest vectors, since virtual machines blur names."""
    about = Path("/proc/cpuinfo").read_text()
    name = re.search(r"model name\s*: (.*)", about)
    vectors = ", AVX-512" if "avx512f" in about else ", AVX2" if "avx2" in about else ""
    return (name[1] if name else os.uname().machine) + vectors


def measured_version() -> str:
    """Return the version of mpips, and its commit if this is a clone."""
    if not (ROOT / ".git").exists():
        return mpips.__version__
    commit = run(["git", "rev-parse", "--short", "HEAD"], cwd=ROOT).stdout.strip()
    return f"{mpips.__version__} at {commit}"


class Report:
    """Prints figures beside their targets, and saves them as ``RESULTS/NAME.json``."""

    def __init__(self, name: str) -> None:
        end_jobs_on_sigterm()
        self.name = name
        self.figures: list[dict[str, Any]] = []

    def figure(
        self,
        label: str,
        value: float,
        unit: str = "",
        *,
        at_least: float | None = None,
        at_most: float | None = None,
        **details: object,
    ) -> None:
        """Record a figure. ``details`` are printed and saved with it."""
        met = (at_least is None or value >= at_least) and (at_most is None or value <= at_most)
        target = {"at_least": at_least, "at_most": at_most}
        target = {bound: limit for bound, limit in target.items() if limit is not None}
        self.figures.append(
            {"label": label, "value": value, "unit": unit, "met": bool(met), **target, **details}
        )
        notes = [f"{bound.replace('_', ' ')} {limit:g}" for bound, limit in target.items()]
        notes += ["met" if met else "MISSED"] if target else []
        notes += [f"{name} {detail}" for name, detail in details.items()]
        print(f"{label:<56}{value:>11.4g} {unit:<12}{', '.join(notes)}", flush=True)

    def ratio(
        self, label: str, numerator: float, denominator: float, unit: str = "", **target: Any
    ) -> None:
        """Record the ratio of two measurements in ``unit``; ``target`` is as for ``figure``."""
        parts = f"{numerator:.4g} / {denominator:.4g} {unit}".strip()
        self.figure(label, numerator / denominator, "times", of=parts, **target)

    def finish(self) -> None:
        """Save the figures; exit with status 1 if a target was missed."""
        results = {
            "command": " ".join(["python", *sys.argv]),
            "version": measured_version(),
            "cpu": processor(),
            "cores": len(os.sched_getaffinity(0)),
            "mpi": mpi_name(),
            "figures": self.figures,
        }
        RESULTS.mkdir(parents=True, exist_ok=True)
        (RESULTS / f"{self.name}.json").write_text(json.dumps(results, indent=1, default=float))
        if missed := [figure["label"] for figure in self.figures if not figure["met"]]:
            sys.exit(f"missed: {'; '.join(missed)}")
