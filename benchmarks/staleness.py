"""Quality against time under each consistency model, with a straggler that moves.

    MPIPS_DATA=... python benchmarks/staleness.py [--plot docs/reference/staleness.png]

Four workers on two nodes train LDA on KOS, and logistic regression on a generated click log. One
worker at a time sleeps at each clock, and the role passes on every few clocks. It also counts the
bytes that LDA pulls over TCP with and without the row cache.
"""

import argparse
import json
import math
import shutil
import statistics
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from harness import RESULTS, Report, kos, run_python

WORKERS, NODES = 4, 2
CLOCKS_AS_STRAGGLER = 4
SSP = [f"ssp:{s}" for s in (1, 2, 4, 8, 16)]
RUNS = RESULTS / "staleness"


@dataclass(frozen=True)
class Task:
    title: str
    models: list[str]
    epochs: int
    target_epoch: int  # BSP's quality after this epoch is what every model has to reach
    quality: str
    sign: int  # 1 if higher is better

    def curve(self, run: Path) -> np.ndarray:
        """Return a row of seconds and quality for each epoch."""
        epochs = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
        return np.array([(e["seconds"], e.get("test", e)[self.quality]) for e in epochs])

    def seconds_to(self, target: float, curve: np.ndarray) -> float:
        reached = curve[self.sign * (curve[:, 1] - target) >= 0]
        return float(reached[0, 0]) if len(reached) else math.inf


TASKS = {
    "lda": Task("LDA on KOS", ["bsp", *SSP, "asp"], 24, 16, "log_likelihood_per_token", 1),
    "linear": Task(
        "Logistic regression on a click log",
        ["bsp", *SSP, "softsync:2", "asp"],
        12,
        8,
        "logloss",
        -1,
    ),
}


def sweep_by_groups(groups: int, cache_rows: int) -> None:
    """Make LDA go through groups of documents in turn, with a cache of its counts."""
    from mpips._models.lda import training
    from mpips.training import Run

    class Grouped(training.Corpus):
        def __init__(self, *arguments: object) -> None:
            super().__init__(*arguments)
            self.bags = self.bags.take((self.bags.documents % groups).argsort(kind="stable"))

    def table(run: Run, name: str, *shape: object, declare=Run.table, **options: object) -> object:
        rows = cache_rows if name == training.WORD_TOPIC else 0
        return declare(run, name, *shape, cache_rows=rows, **options)

    training.Corpus, Run.table = Grouped, table


def train_on_this_rank(spec: dict) -> None:
    import mpips

    clock = mpips.Worker.clock

    def straggling(ps: mpips.Worker) -> None:
        if ps.step // CLOCKS_AS_STRAGGLER % ps.size == ps.rank:
            time.sleep(spec["delay"])
        clock(ps)

    mpips.Worker.clock = straggling
    options = {name: spec[name] for name in ("out", "epochs", "seed")}
    options["consistency"] = spec["model"]
    if spec["task"] == "lda":
        options |= spec["tuning"]
        sweep_by_groups(options.pop("document_groups", 1), options.pop("cache_rows", 0))
        mpips.train("lda", kos(), clocks=32, **options)
    else:
        options |= {"solver": "adagrad", "lr": 0.01, "batch_size": 512}
        mpips.train("linear", RUNS / "train.svm", test=RUNS / "test.svm", **options)


def train(task: str, model: str, seed: int, delay: float, **tuning: int) -> Path:
    """Return the folder of a finished run, making it unless it is there."""
    out = RUNS / "-".join(map(str, [task, model, seed, delay, *tuning.values()])).replace(":", "")
    if not (out / "summary.json").exists():
        shutil.rmtree(out, ignore_errors=True)  # a resumed run's time would not be comparable
        spec = {"task": task, "model": model, "seed": seed, "delay": delay, "tuning": tuning}
        spec |= {"out": str(out), "epochs": TASKS[task].epochs}
        run_python(__file__, "--rank-of", json.dumps(spec), ranks=WORKERS, nodes=NODES)
    return out


def compare_models(report: Report, name: str, repeats: int, delay: float) -> tuple[dict, float]:
    """Report each model's time to BSP's quality; return the median curves and that quality."""
    task = TASKS[name]
    curves = {model: [] for model in task.models}
    for seed in range(repeats):
        for model in task.models:
            curves[model].append(task.curve(train(name, model, seed, delay)))
    medians = {model: np.median(runs, axis=0) for model, runs in curves.items()}
    target = medians["bsp"][task.target_epoch - 1, 1]
    seconds = {
        model: statistics.median(task.seconds_to(target, curve) for curve in runs)
        for model, runs in curves.items()
    }
    for model, curve in medians.items():
        quality = round(curve[task.target_epoch - 1, 1], 4)
        label = f"{name}, {model}: time to BSP's quality"
        report.figure(label, seconds[model], "s", quality_at_equal_epochs=quality)
    best = min(SSP, key=seconds.get)
    report.ratio(
        f"{name}: BSP's time over {best}'s", seconds["bsp"], seconds[best], "s", at_least=1.5
    )
    return medians, target


def compare_caches(report: Report) -> None:
    def pulled(model: str, groups: int, cache_rows: int) -> tuple[float, float]:
        # The likelihood is left to the end, since its scans would count as bytes received.
        tuning = {"document_groups": groups, "cache_rows": cache_rows, "likelihood_every": 1000}
        run = train("lda", model, 0, 0, **tuning)
        summary = json.loads((run / "summary.json").read_text())
        received = sum(server["bytes_received"] for server in summary["stats"]["servers"])
        return received / 1e6, round(summary["log_likelihood_per_token"], 3)

    # By document, common words are read at every clock. By word, a row is read once a sweep.
    for order, groups, model, target in [
        ("document", 32, "ssp:8", {}),
        ("document", 32, "ssp:16", {"at_least": 3}),
        ("word", 1, "ssp:16", {}),
    ]:
        plain, plain_quality = pulled(model, groups, 0)
        cached, cached_quality = pulled(model, groups, 10**4)
        label = f"lda by {order}, {model}: bytes pulled, uncached over cached"
        report.ratio(label, plain, cached, "MB", quality=[plain_quality, cached_quality], **target)


def draw(results: dict, path: Path) -> None:
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    colors = {"bsp": "black", "asp": "tab:red", "softsync:2": "tab:orange"}
    colors |= zip(SSP, colormaps["Blues"](np.linspace(0.4, 1, len(SSP))), strict=True)
    figure = Figure((11, 4), layout="constrained")
    for axes, (name, (curves, target)) in zip(figure.subplots(1, 2), results.items(), strict=True):
        for model, curve in curves.items():
            axes.plot(*curve.T, label=model, color=colors[model])
        axes.axhline(target, color="grey", linestyle=":", label="quality to reach")
        quality = TASKS[name].quality.replace("_", " ").replace("logloss", "test log loss")
        axes.set(title=TASKS[name].title, xlabel="seconds", ylabel=quality, xlim=0)
        axes.legend(ncols=2, frameon=False)
    figure.savefig(path, dpi=100)


def main() -> None:
    from planted_clicks import ClickLog

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--delay", type=float, default=0.005, help="seconds lost at each clock")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--plot", type=Path, default=RESULTS / "staleness.png")
    parser.add_argument("--resume", action="store_true", help="keep the runs already finished")
    options = parser.parse_args()

    if not options.resume:
        shutil.rmtree(RUNS, ignore_errors=True)
    RUNS.mkdir(parents=True, exist_ok=True)
    clicks = ClickLog(fields=16)
    clicks.write(RUNS / "train.svm", 65_536)
    clicks.write(RUNS / "test.svm", 8192)

    report = Report("staleness")
    results = {name: compare_models(report, name, options.repeats, options.delay) for name in TASKS}
    compare_caches(report)
    draw(results, options.plot)
    report.finish()


if __name__ == "__main__":
    train_on_this_rank(json.loads(sys.argv[2])) if sys.argv[1:2] == ["--rank-of"] else main()
