"""What a finished run reports of itself."""

from itertools import starmap, zip_longest
from typing import Any

from mpips.training._model import CONSTANT, Metrics, Model
from mpips.training._reports import plain, reported
from mpips.training._stored import open_run


def summarize(model: Model, setup_seconds: float, ranks: list[Metrics]) -> Metrics | None:
    """Return the content of summary.json on worker 0, and log its gist. Collective."""
    run, ps, record, log = model.run, model.run.ps, model.run._record, model.run.log
    dropped = (stats := ps.stats()).pop("dropped")  # which is of all workers already
    stats = ps.comm.reduce(stats, _added) or {}
    report = _report_of_kept_model(model)
    _compare_with_constant(model, report)
    read, passed_over, skipped = record.counts
    for name, source in {"skipped_lines": run.data, "skipped_test_lines": run.test}.items():
        if source and source.skip_bad_lines:
            own = source.last.counts.skipped
            report[name] = skipped if source is run.data else ps.allreduce(own)
            if report[name]:
                log.warning("skipped %d bad lines of %s", report[name], source)
    if ps.rank:
        return None
    if passed_over:
        log.info("passed over %d rows of %s that hold no data", passed_over, run.data)
    counts = {"rows_read": read, "rows_passed_over": passed_over, "rows_skipped": skipped}
    shard_sizes = {table.name: table.shard_sizes() for table in run._sparse_tables()}
    for name, sizes in shard_sizes.items():
        log.info("keys per server in %s: %s", name, " ".join(map(str, sizes)))
    for name, lost in dropped.items():
        log.info("dropped from %s: %d evicted, %d expired", name, *lost.values())
    tol, validation, epochs = model.settings.tol, record.validation, record.epochs_done
    if tol is not None and not (record.converged or validation):
        advice = "run again with more --epochs to go on"
        log.warning("not converged to --tol %g after %d epochs; %s", tol, epochs, advice)
    rule = validation and {"criterion": model.criterion, **validation.summary(epochs)}
    settings = record.settings | record.chosen
    summary = {
        "application": record.application,
        "epochs": epochs,
        **({"best_epoch": validation.best_epoch} if validation else {}),
        "rows_seen": record.rows_done,
        "seconds": record.elapsed(),
        "setup_seconds": setup_seconds,
        **({} if tol is None else {"converged": record.converged}),
        **reported(report),
        **({"validation": rule} if validation else {}),
        "input": counts | ({"dialect": run._dialect} if run._dialect else {}),
        **({"unused_columns": run.data.format.unused} if record.format == "table" else {}),
        "settings": {name: settings[name] for name in run._plan.recorded | record.chosen},
        "chosen": sorted(record.chosen),
        "workers": ps.size,
        "keys_per_server": shard_sizes,
        **({"dropped": dropped} if dropped else {}),
        "stats": stats | {"dropped": dropped},
        "ranks": ranks,
    }
    return plain(summary)


def _report_of_kept_model(model: Model) -> Metrics:
    """Return its epoch's metrics and the model's summary; score --test if that is new."""
    run, plan, record = model.run, model.run._plan, model.run._record
    best = (record.validation.best_report if record.validation else None) or {}
    if record.keeps_best:
        if run.test and "test" not in best:  # the servers may hold a later epoch
            saved = None if run.ps.rank else plan.model.opened(open_run(run.folder, plan.kind))
            best["test"] = plain(run.ps.comm.bcast(saved and saved.evaluate(run.test)))
        return dict(best)
    last = record.last_metrics or {}
    if run.test and "test" not in last:
        last["test"] = plain(model.evaluate(run.test, run.ps))
    return {**last, **({"valid": best["valid"]} if best else {}), **model.summary()}


def _compare_with_constant(model: Model, report: Metrics) -> None:
    """Warn that the model is of no use, if a constant would do as well. Collective."""
    run, name = model.run, model.criterion
    if report.get(CONSTANT) == 0:
        run.log.warning("all labels in %s are equal, so there is nothing to learn", run.data)
        return
    # Held-out rows of one label say nothing about a constant.
    held_out = {"test": report.get("test"), "validation": report.get("valid")}
    judges = [(rows, found) for rows, found in held_out.items() if found and found.get(CONSTANT)]
    if not judges and report.get(CONSTANT) and (report.get("loss") or 0) >= report[CONSTANT]:
        # An epoch's loss is of the model as it was on the way, so this is only a reason to look.
        judges = [("training", plain(model.evaluate(run.training, run.ps)))]
    for rows, scores in judges[:1]:
        if None not in (scores[name], scores.get(CONSTANT)) and scores[name] >= scores[CONSTANT]:
            run.log.warning(
                f"the model is no better than a constant: its {rows} {name} is "
                f"{scores[name]:.4g}, against {scores[CONSTANT]:.4g}. Check that the labels belong "
                "to their rows, and that the features can say something about them"
            )


def _added(first: Any, second: Any) -> Any:
    if isinstance(first, dict):
        return {name: _added(value, second[name]) for name, value in first.items()}
    if isinstance(first, list):  # histograms are as long as what each worker happened to see
        return list(starmap(_added, zip_longest(first, second, fillvalue=0)))
    return first + second
