"""What a run decides about its input once, at its start, and then keeps in its record."""

from __future__ import annotations

import logging
from dataclasses import replace
from typing import TYPE_CHECKING

from mpips._answers.model import load
from mpips.data import Columns
from mpips.data._checksums import whole_checksums
from mpips.data._files import listed
from mpips.errors import InputError
from mpips.training._formats import as_trained
from mpips.training._options import COLUMNS
from mpips.training._validation import PLENTY_OF_ROWS, Validation

if TYPE_CHECKING:
    import mpips
    from mpips.training._application import Application
    from mpips.training._job import Job
    from mpips.training._position import Position
    from mpips.training._source import Source

log = logging.getLogger("mpips")

_BYTES_PER_ROW = 200  # of a large file; only the order of magnitude matters


def with_listed_files(ps: mpips.Worker, job: Job) -> Job:
    """Find the job's files once, so that no worker lists or opens them all. Collective."""
    data, test, valid = (
        replace(source, paths=listed(source.paths, ps))
        if source and not source.in_memory
        else source
        for source in (job.data, job.test, job.valid)
    )
    return replace(job, data=data, test=test, valid=valid)


def check_content(ps: mpips.Worker | None, job: Job, position: Position) -> None:
    """Refuse to go on with large files that were edited. Collective, unless ``ps`` is None."""
    for role, source in (("training", job.data), ("--valid", job.valid)):
        found = whole_checksums(source.files(), ps)
        if found and position.checksums.setdefault(role, found) != found:
            raise InputError(
                f"{job.out} holds a run with other input (the {role} files have changed). Restore "
                f"them to resume it, or give a new --out (with --continue-from {job.out} to go on "
                "from it)"
            )


def settle_columns(ps: mpips.Worker, job: Job, position: Position) -> Job:
    """Return the job with its inputs in the run's format; a new run fits that. Collective."""
    # A matrix goes through Columns too, which gives its labels their numbers if they are words.
    is_matrix = job.reads_features and job.data.is_matrix
    asked = Columns(label=job.data.label) if is_matrix else job.columns
    if asked and position.columns is None:
        columns = _inherited_columns(ps, job, position) or asked
        columns = columns.fit(job.data.paths, ps, job.data.skip_bad_lines)
        position.columns = columns.to_json()
        if ps.rank == 0 and position.format == "table":
            lines, warnings = columns.report()
            for line in lines:
                log.info("%s", line)
            for warning in warnings:
                log.warning("%s", warning)
    data, test, valid = (as_trained(rows, position) for rows in (job.data, job.test, job.valid))
    return replace(job, data=data, test=test, valid=valid)


def _inherited_columns(ps: mpips.Worker, job: Job, position: Position) -> Columns | None:
    """Return the reading of the --init-from run, whose weights belong to its own bins."""
    if not (job.init_from and job.columns):
        return None
    old = load(job.init_from)._position
    differing = [o.flag for o in COLUMNS if old.settings.get(o.name) != position.settings[o.name]]
    if old.columns and not differing:
        return Columns.from_json(old.columns)
    if ps.rank == 0:
        log.warning(
            "%s was trained with another %s, so the columns are judged anew; "
            "its weights carry over only where a feature has the same name",
            job.init_from,
            " and ".join(differing),
        )
    return None


def settle_validation(
    ps: mpips.Worker, job: Job, kind: type[Application], asked: Validation | None
) -> Validation | None:
    """Return how a new run validates, if it does. Collective."""
    validation = asked
    if (
        not asked
        and kind.validates
        and job.valid_share is None
        and (job.patience or not job.epochs)
    ):
        rows = int(ps.allreduce(0 if ps.rank else _estimate_rows(job.data)))
        validation = Validation.chosen_for(rows, may_refit=not (job.epochs or job.continue_from))
        if validation and ps.rank == 0:
            log.info(
                "%.3g%% of the rows are set aside, to tell when to stop", 100 * validation.share
            )
    if validation and job.patience:
        validation.patience = job.patience
    return validation


def _estimate_rows(data: Source) -> int:
    """Return the number of rows: exactly, unless there are plenty."""
    if isinstance(data.format, Columns):
        return data.format.rows
    rows = 0
    for batch in data.read(1 << 14):
        rows += len(batch)
        if rows >= PLENTY_OF_ROWS:
            return max(rows, data.stored_bytes() // _BYTES_PER_ROW)
    return rows
