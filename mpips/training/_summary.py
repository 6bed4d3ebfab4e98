"""What a finished run reports of itself."""

from __future__ import annotations

import logging
from itertools import starmap, zip_longest
from typing import Any

import mpips
from mpips.training import _reports as reports
from mpips.training._model import CONSTANT, Metrics, Model
from mpips.training._plan import Plan
from mpips.training._record import Record
from mpips.training._run import Run
from mpips.training._stored import open_run

log = logging.getLogger("mpips")


def summarize(model: Model, plan: Plan, record: Record, setup_seconds: float) -> Metrics | None:
    """Return the content of summary.json on worker 0. Collective."""
    run, ps = model.run, model.run.ps
    stats = _total_stats(ps)
    report = _report_of_kept_model(model, plan, record)
    doubt = _doubt(model, report)
    if run.data.skip_bad_lines:
        report["skipped_lines"] = record.counts[2]
        if run.test:
            report["skipped_test_lines"] = ps.allreduce(run.test.skipped_lines)
    if ps.rank:
        return None
    shard_sizes = {table.name: table.shard_sizes() for table in run._sparse_tables()}
    for name, sizes in shard_sizes.items():
        log.info("keys per server in %s: %s", name, " ".join(map(str, sizes)))
    for name, counts in stats["dropped"].items():
        log.info("dropped from %s: %d evicted, %d expired", name, *counts.values())
    for name, source in {"skipped_lines": run.data, "skipped_test_lines": run.test}.items():
        if report.get(name):
            log.warning("skipped %d bad lines of %s", report[name], source)
    tol, validation = model.settings.tol, record.validation
    if tol is not None and not (record.converged or validation):
        log.warning(
            "not converged to --tol %g after %d epochs; run again with more --epochs to go on",
            *(tol, record.epochs_done),
        )
    if doubt:
        log.warning("%s", doubt)
    rule = validation and {"criterion": model.criterion, **validation.summary(record.epochs_done)}
    settings = record.settings | record.chosen
    summary = {
        "application": record.application,
        "epochs": record.epochs_done,
        **({"best_epoch": validation.best_epoch} if validation else {}),
        "rows_seen": record.rows_done,
        "seconds": record.elapsed(),
        "setup_seconds": setup_seconds,
        **({} if tol is None else {"converged": record.converged}),
        **reports.reported(report),
        **({"validation": rule} if validation else {}),
        "input": _account(run, record),
        **({"unused_columns": run.data.format.unused} if record.format == "table" else {}),
        "settings": {name: settings[name] for name in plan.recorded},
        "chosen": sorted(record.chosen),
        "workers": ps.size,
        "keys_per_server": shard_sizes,
        **({"dropped": stats["dropped"]} if stats["dropped"] else {}),
        "stats": stats,
    }
    return reports.plain(summary)


def _account(run: Run, record: Record) -> Metrics:
    read, passed_over, skipped = record.counts
    if passed_over:
        log.info("passed over %d rows of %s that hold no data", passed_over, run.data)
    counts = {"rows_read": read, "rows_passed_over": passed_over, "rows_skipped": skipped}
    return counts | ({"dialect": run._dialect} if run._dialect else {})


def saved_model(plan: Plan) -> Model:
    """Return the model that the run keeps, as any later command opens it."""
    return plan.model.opened(open_run(plan.settings.out, plan.kind)[1])


def _report_of_kept_model(model: Model, plan: Plan, record: Record) -> Metrics:
    """Return its epoch's metrics and the model's summary; score --test if that is new."""
    ps, test = model.run.ps, model.run.test
    best = (record.validation.best_report if record.validation else None) or {}
    if record.keeps_best:
        if test and "test" not in best:
            # The servers may hold a later epoch.
            own = None if ps.rank else saved_model(plan).evaluate(test)
            best["test"] = reports.plain(ps.comm.bcast(own))
        return dict(best)
    last = record.last_metrics or {}
    if test and "test" not in last:
        last["test"] = reports.plain(model.evaluate(test, ps))
    return {**last, **({"valid": best["valid"]} if best else {}), **model.summary()}


def _doubt(model: Model, report: Metrics) -> str | None:
    """Return why the model is of no use, if a constant would do as well. Collective."""
    run, name = model.run, model.criterion
    if report.get(CONSTANT) == 0:
        return f"all labels in {run.data} are equal, so there is nothing to learn"
    # Held-out rows of one label say nothing about a constant.
    held_out = {"test": report.get("test"), "validation": report.get("valid")}
    judges = [(rows, found) for rows, found in held_out.items() if found and found.get(CONSTANT)]
    if not judges and report.get(CONSTANT) and (report.get("loss") or 0) >= report[CONSTANT]:
        # An epoch's loss is of the model as it was on the way, so this is only a reason to look.
        judges = [("training", reports.plain(model.evaluate(run.training, run.ps)))]
    for rows, scores in judges[:1]:
        if None not in (scores[name], scores.get(CONSTANT)) and scores[name] >= scores[CONSTANT]:
            return (
                f"the model is no better than a constant: its {rows} {name} is "
                f"{scores[name]:.4g}, against {scores[CONSTANT]:.4g}. Check that the labels belong "
                "to their rows, and that the features can say something about them"
            )
    return None


def _total_stats(ps: mpips.Worker) -> Metrics:
    """Return on worker 0 ``ps.stats()`` summed over the workers. Collective."""
    stats = ps.stats()
    names = "servers", "seconds", "staleness", "clock_lag", "cache", "scheduler_messages"
    return stats | (ps.comm.reduce({name: stats[name] for name in names}, _added) or {})


def _added(first: Any, second: Any) -> Any:
    if isinstance(first, dict):
        return {name: _added(value, second[name]) for name, value in first.items()}
    if isinstance(first, list):  # histograms are as long as what each worker happened to see
        return list(starmap(_added, zip_longest(first, second, fillvalue=0)))
    return first + second
