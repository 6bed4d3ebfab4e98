"""What a finished run reports of itself."""

from __future__ import annotations

import logging
from typing import Any

import numpy as np

import mpips
from mpips._apps import records
from mpips._apps.application import Application, Metrics
from mpips._apps.position import Position

log = logging.getLogger("mpips")


def summarize(app: Application, position: Position, setup_seconds: float) -> Metrics | None:
    """Return the content of summary.json on worker 0. Collective."""
    ps, job = app.ps, app.job
    stats = _total_stats(ps)
    results = app.summary()
    if job.data.skip_bad_lines:
        results["skipped_lines"] = position.skipped_lines
        if job.test:
            results["skipped_test_lines"] = ps.allreduce(job.test.skipped_lines)
    shard_sizes = {table.name: table.shard_sizes() for table in app.tables}
    if ps.rank:
        return None
    for name, sizes in shard_sizes.items():
        log.info("keys per server in %s: %s", name, " ".join(map(str, sizes)))
    for name, source in {"skipped_lines": job.data, "skipped_test_lines": job.test}.items():
        if results.get(name):
            log.warning("skipped %d bad lines of %s", results[name], source)
    if job.tol is not None and not position.converged:
        log.warning(
            "not converged to --tol %g after %d epochs; run again with more --epochs to go on",
            job.tol,
            position.epochs_done,
        )
    summary = {
        "application": app.name,
        "epochs": position.epochs_done,
        "rows_seen": position.rows_done,
        "seconds": position.elapsed(),
        "setup_seconds": setup_seconds,
        **({} if job.tol is None else {"converged": position.converged}),
        **(position.last_metrics or {}),
        **results,
        "settings": position.settings,
        "workers": ps.size,
        "keys_per_server": shard_sizes,
        "stats": stats,
    }
    return records.plain(summary)


def _total_stats(ps: mpips.Worker) -> Metrics:
    """Return ``ps.stats()`` summed over the workers. Collective."""

    def total(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: total(item) for name, item in value.items()}
        if not isinstance(value, list):
            return ps.allreduce(value)
        # Histograms are as long as what each worker happened to see.
        counts = np.zeros(int(ps.allreduce(len(value), op="max")) or 1, np.int64)
        counts[: len(value)] = value
        return ps.allreduce(counts)

    stats = ps.stats()
    servers = stats.pop("servers")
    counters = ps.allreduce(np.array([list(server.values()) for server in servers], np.int64))
    per_server = [dict(zip(servers[0], row, strict=True)) for row in counters]
    return {"servers": per_server, **total(stats)}
