"""What a finished run reports of itself."""

from __future__ import annotations

import logging

import numpy as np

import mpips
from mpips._answers.model import load
from mpips.training import _records as records
from mpips.training._application import CONSTANT, Application, Metrics
from mpips.training._position import Position

log = logging.getLogger("mpips")

# A row's training loss is taken before its step, so that of fewer steps is the untrained model's.
_FEWEST_STEPS = 5


def summarize(app: Application, position: Position, setup_seconds: float) -> Metrics | None:
    """Return the content of summary.json on worker 0. Collective."""
    ps, job = app.ps, app.job
    stats = _total_stats(ps)
    report = _report_of_kept_model(app, position)
    if job.data.skip_bad_lines:
        report["skipped_lines"] = position.skipped_lines
        if job.test:
            report["skipped_test_lines"] = ps.allreduce(job.test.skipped_lines)
    shard_sizes = {table.name: table.shard_sizes() for table in app.tables}
    if ps.rank:
        return None
    for name, sizes in shard_sizes.items():
        log.info("keys per server in %s: %s", name, " ".join(map(str, sizes)))
    for name, counts in stats["dropped"].items():
        log.info("dropped from %s: %d evicted, %d expired", name, *counts.values())
    _warn(app, position, report)
    validation = position.validation
    summary = {
        "application": app.name,
        "epochs": position.epochs_done,
        **({"best_epoch": validation.best_epoch} if validation else {}),
        "rows_seen": position.rows_done,
        "seconds": position.elapsed(),
        "setup_seconds": setup_seconds,
        **({} if job.tol is None else {"converged": position.converged}),
        **records.reported(report),
        **({"validation": validation.summary(position.epochs_done)} if validation else {}),
        "settings": position.settings | app.chosen_settings(),
        "workers": ps.size,
        "keys_per_server": shard_sizes,
        **({"dropped": stats["dropped"]} if stats["dropped"] else {}),
        "stats": stats,
    }
    return records.plain(summary)


def _report_of_kept_model(app: Application, position: Position) -> Metrics:
    """Return its epoch's metrics and the application's summary; score --test if that is new."""
    test, validation = app.job.test, position.validation
    best = (validation.best_report if validation else None) or {}
    if position.keeps_best:
        if test and "test" not in best:
            # The servers may hold a later epoch.
            own = None if app.ps.rank else load(app.job.out)._scorer.evaluate(test)
            best["test"] = records.plain(app.ps.comm.bcast(own))
        return dict(best)
    last = position.last_metrics or {}
    if test and "test" not in last:
        last["test"] = records.plain(app.score(test))
    return {**last, **({"valid": best["valid"]} if best else {}), **app.summary()}


def _warn(app: Application, position: Position, report: Metrics) -> None:
    job = app.job
    for name, source in {"skipped_lines": job.data, "skipped_test_lines": job.test}.items():
        if report.get(name):
            log.warning("skipped %d bad lines of %s", report[name], source)
    if job.tol is not None and not (position.converged or position.validation):
        log.warning(
            "not converged to --tol %g after %d epochs; run again with more --epochs to go on",
            job.tol,
            position.epochs_done,
        )
    if doubt := _doubt(app, report):
        log.warning("%s", doubt)


def _doubt(app: Application, report: Metrics) -> str | None:
    """Return why the model is of no use, if a constant prediction would do as well."""
    if report.get(CONSTANT) == 0:
        return app.all_equal.format(data=app.job.data)
    held_out = {"validation": report.get("valid"), "test": report.get("test")}
    # Held-out rows of one label say nothing about a constant.
    judges = {rows: scores for rows, scores in held_out.items() if scores and scores.get(CONSTANT)}
    name = app.criterion
    if not judges and report.get(CONSTANT) and app.ps.step >= _FEWEST_STEPS:
        judges, name = {"training": report}, "loss"
    for rows, scores in judges.items():
        if name and scores[name] is not None and scores[name] >= scores[CONSTANT]:
            return (
                f"the model is no better than a constant: its {rows} {name} is "
                f"{scores[name]:.4g}, against {scores[CONSTANT]:.4g}. Check that the labels belong "
                "to their rows, and that the features can say something about them"
            )
    return None


def _total_stats(ps: mpips.Worker) -> Metrics:
    """Return ``ps.stats()`` summed over the workers, in few round trips. Collective."""
    stats = ps.stats()
    servers, seconds, cache = stats["servers"], stats["seconds"], stats["cache"]
    # Histograms are as long as what each worker happened to see.
    histograms = stats["staleness"], stats["clock_lag"]
    lengths = ps.allreduce(np.array([len(each) or 1 for each in histograms]), op="max")
    parts = [
        *(each + [0] * (n - len(each)) for each, n in zip(histograms, lengths, strict=True)),
        [stats["scheduler_messages"]],
        *(list(counts.values()) for counts in (cache, *servers)),
    ]
    ends = np.cumsum([len(part) for part in parts])
    sums = np.split(ps.allreduce(np.concatenate(parts)), ends[:-1])
    staleness, clock_lag, (messages,), hits, *traffic = sums
    spent = ps.allreduce(np.array(list(seconds.values())))
    return stats | {
        "servers": [dict(zip(servers[0], row, strict=True)) for row in traffic],
        "seconds": dict(zip(seconds, spent, strict=True)),
        "staleness": staleness,
        "clock_lag": clock_lag,
        "cache": dict(zip(cache, hits, strict=True)),
        "scheduler_messages": messages,
    }
