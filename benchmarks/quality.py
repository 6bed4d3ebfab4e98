"""What default settings reach, mostly on real data and beside single-machine tools."""

import argparse
import json
import os
import signal
import sys
import tempfile
from itertools import product
from pathlib import Path
from typing import Any

from harness import Job, Report, run_mpips
from training import train

# isort: split
from commands import real
from overlapping_steps import train_overlapping, write_correlated_table
from planted_clicks import ClickLog
from references import (
    CLASSIFICATION_SETS,
    HIGHEST,
    HIGHEST_RMSE,
    LIKELIHOODS,
    LOWEST,
    LOWEST_MRR,
    LOWEST_RECALL,
    MOST_LOST_BY_DEFAULT,
    VOWPAL_WABBIT,
    default_and_best,
    graph_files,
    mean_likelihood,
)

DATA = Path(os.environ["MPIPS_DATA"]).resolve()
LAYOUTS = {
    "1 worker": {"ranks": 1},
    "4 workers": {"ranks": 4},
    "4 workers over TCP": {"ranks": 4, "nodes": 2},
}


def linear(report: Report, out: Path) -> None:
    for name, (loss, auc) in VOWPAL_WABBIT.items():
        data, test = real(DATA, name)
        flags = ["--no-bias", "--epochs", 5]
        scores = train(out, "linear", data, "--test", test, *flags, ranks=4)["test"]
        report.figure(f"{name}: log loss", scores["logloss"], at_most=loss + 0.03, VW=loss)
        report.figure(f"{name}: AUC", scores["auc"], at_least=auc - 0.01, VW=auc)


def write_click_logs(folder: Path) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    clicks, files = ClickLog(fields=39), [folder / "train.svm", folder / "test.svm"]
    for path, rows in zip(files, (500_000, 50_000), strict=True):
        clicks.write(path, rows)
    return files


def fm(report: Report, out: Path) -> None:
    """Large batches of long rows, on which workers that do not wait can make factors diverge."""
    files = write_click_logs(out)

    def logloss(**where: int) -> float:
        command = ["fm", files[0], "--test", files[1], "--epochs", 2]
        return train(out / "run", *command, **where)["test"]["logloss"]

    alone = logloss(ranks=1)
    for ranks in 2, 4, 8, 16:
        worst = max(logloss(ranks=ranks, nodes=2) for _ in range(5))
        label = f"{ranks} workers over TCP: log loss above one worker's"
        report.figure(
            label, round(worst - alone, 4), at_most=0.005, of=f"{worst:.4f} - {alone:.4f}"
        )


def workers(report: Report, out: Path) -> None:
    """Many workers that all step at once, as they do on a cluster, against one."""
    logs = write_click_logs(out)
    tables = write_correlated_table(out, 400_000, 50_000)
    amounts = ["--label", "amount", "--ignore", "label", "--loss", "squared"]
    problems = {
        "click log": (logs, "logloss", []),
        "table, two classes": (tables, "logloss", ["--label", "label", "--ignore", "amount"]),
        "table, amounts": (tables, "rmse", amounts),
    }
    for model, (name, (files, score, flags)) in product(("linear", "fm"), problems.items()):
        command = [model, files[0], "--test", files[1], "--epochs", 2, *flags]
        found = {}
        for ranks in 1, 4, 32:
            where = {"ranks": ranks, "nodes": min(ranks, 2), "timeout": 900}
            run = out / f"{model} {name} {ranks}"
            found[ranks] = round(train_overlapping(run, *command, **where)["test"][score], 4)
        details = {"on 4": found[4], "on 1": found[1]}
        report.figure(f"{model}, {name}: {score} on 32 workers", found[32], **details)


def defaults(report: Report, out: Path) -> None:
    """Default runs against their targets, and against the best of 1 to 10 epochs."""
    for model, (layout, where) in product(("linear", "fm"), LAYOUTS.items()):
        found = default_and_best(DATA, CLASSIFICATION_SETS, model, out / model / layout, **where)
        for name, (scores, best) in found.items():
            lost = scores["logloss"] - best
            label = f"{model}, {name}, log loss above the best epoch's: {layout}"
            report.figure(label, round(lost, 4), at_most=MOST_LOST_BY_DEFAULT)
            for score in [*HIGHEST.get(name, {}), *LOWEST.get(name, {})]:
                report.figure(
                    f"{model}, {name}, {score}: {layout}",
                    scores[score],
                    at_most=HIGHEST.get(name, {}).get(score),
                    at_least=LOWEST.get(name, {}).get(score),
                )


def mf(report: Report, out: Path) -> None:
    for name, highest in HIGHEST_RMSE.items():
        data, test = real(DATA, name)
        rmse = train(out, "mf", data, "--test", test, ranks=4)["test"]["rmse"]
        report.figure(f"{name}: test RMSE on 4 workers", rmse, at_most=highest)


def lda(report: Report, out: Path) -> None:
    for name, reference in LIKELIHOODS.items():
        for model in (f"ssp:{staleness}" for staleness in range(4)):
            found = mean_likelihood(DATA / "lda" / name, out / model, model, ranks=4, nodes=2)
            bounds = {"at_least": reference - 0.05, "at_most": reference + 0.05}
            report.figure(f"{name}, {model}", found, **bounds, reference=reference)


def graph(report: Report, out: Path) -> None:
    for name, lowest in LOWEST_MRR.items():
        command = ["graph", *graph_files(DATA, name)]
        alone = train(out, *command, ranks=1)["test"]
        hits = {f"hits_at_{top}": round(alone[f"hits_at_{top}"], 3) for top in (1, 10)}
        report.figure(f"{name}: filtered MRR, 1 worker", alone["mrr"], at_least=lowest, **hits)
        spread = train(out, *command, ranks=4, nodes=4)["test"]["mrr"]
        resumed = stopped_and_resumed(out.with_name(name), *command)["test"]["mrr"]
        for label, mrr, most in [
            ("4 workers on 4 nodes", spread, 0.01),
            ("a stop, and a resume on 2 workers", resumed, 0.005),
        ]:
            lost, parts = round(alone["mrr"] - mrr, 4), f"{alone['mrr']:.4f} - {mrr:.4f}"
            report.figure(f"{name}: MRR lost to {label}", lost, at_most=most, of=parts)


def stopped_and_resumed(out: Path, *arguments: object) -> dict[str, Any]:
    """Stop one worker by a signal after its second epoch, and return the summary of two."""
    command, metrics = ["train", *arguments, "--out", out], out / "metrics.jsonl"
    with Job([sys.executable, "-m", "mpips", *command]) as job:
        job.wait_until(lambda: metrics.exists() and metrics.read_text().count("\n") >= 2, 600)
        job.process.send_signal(signal.SIGUSR1)
        job.wait(status=75)
    run_mpips(*command, ranks=2, timeout=1800)
    return json.loads((out / "summary.json").read_text())


def implicit(report: Report, out: Path) -> None:
    data, test = real(DATA, "lastfm")
    for layout, where in LAYOUTS.items():
        found = train(out, "mf", data, "--implicit", "--test", test, **where)["test"]
        label, ndcg = f"lastfm, recall@20: {layout}", round(found["ndcg_at_20"], 4)
        report.figure(label, found["recall_at_20"], at_least=LOWEST_RECALL, NDCG=ndcg)


def half(report: Report, out: Path) -> None:
    """Scores with --storage float16, at dim 64, against those of float32."""
    ratings = {name: real(DATA, name) for name in (*HIGHEST_RMSE, "lastfm")}
    runs = {
        name: ["mf", data, "--test", test, "--rank", 64] for name, (data, test) in ratings.items()
    }
    runs["lastfm"].append("--implicit")
    runs |= {name: ["graph", *graph_files(DATA, name), "--dim", 64] for name in LOWEST_MRR}
    for name, command in runs.items():
        full, halved = (
            train(out, *command, "--storage", storage, ranks=1)["test"]
            for storage in ("float32", "float16")
        )
        score = next(score for score in ("mrr", "recall_at_20", "rmse") if score in full)
        change, parts = halved[score] - full[score], f"{halved[score]:.4f} - {full[score]:.4f}"
        bounds = {"at_least": -0.005, "at_most": 0.005}
        report.figure(f"{name}: change in {score}", round(change, 4), **bounds, of=parts)


if __name__ == "__main__":
    every = linear, fm, workers, defaults, mf, lda, graph, implicit, half
    parts = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=parts)
    model = parser.parse_args().model
    report = Report(f"quality-{model}")
    with tempfile.TemporaryDirectory() as scratch:
        parts[model](report, Path(scratch, "run"))
    report.finish()
