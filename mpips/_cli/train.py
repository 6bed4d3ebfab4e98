"""``mpips train``, and how each of its commands starts its application."""

from __future__ import annotations

import logging
from contextlib import closing
from typing import TYPE_CHECKING, Any

import click

from mpips._cli import launch
from mpips._cli.progress import Progress, describe
from mpips._cli.registry import LazyGroup
from mpips.errors import InputError, Preempted

if TYPE_CHECKING:
    from mpips._apps.application import Application, Metrics
    from mpips._apps.job import Job
    from mpips._apps.position import Position

log = logging.getLogger("mpips")

COMMANDS = {
    "linear": "mpips._cli.train_linear:linear",
    "fm": "mpips._cli.train_linear:fm",
    "mf": "mpips._cli.train_mf:mf",
    "lda": "mpips._cli.train_lda:lda",
}


@click.group(
    cls=LazyGroup,
    lazy=COMMANDS,
    epilog="\b\nExample:\n  mpiexec -n 4 mpips train linear train.svm --test test.svm --out run1",
)
def train() -> None:
    """Train a model. The same command resumes a stopped run, on any number of ranks."""


def run_training(job: Job, kind: type[Application], settings: Any) -> Metrics | None:
    """Train, print the outcome and return the summary on one rank. Collective."""
    from mpips._apps import loop
    from mpips._apps.position import Position

    def prepare() -> tuple[Position, Metrics | None]:
        try:
            start = Position.at_start(job, kind.name, settings)
            _check_folders(job)
            return start, loop.finished_summary(job, start)
        except OSError as error:
            raise InputError(f"cannot use {error.filename}: {error.strerror}") from None

    start, summary = launch.on_first(prepare)
    if summary is not None:
        if not launch.is_first():
            return None
        advice = "lower --tol" if summary.get("converged") else "raise --epochs"
        click.echo(f"{job.out} is already finished; to train further, {advice}")
    else:
        try:
            with closing(Progress(job.epochs)) as progress:
                summary = loop.train(job, kind, settings, start, progress)
        except Preempted:
            if launch.is_first():
                log.warning("stopped early and saved in %s; the same command resumes", job.out)
            raise
    if summary is not None:
        shown = {**summary, "seconds": round(summary["seconds"], 2)}
        shown |= {"workers": None, "setup_seconds": None}
        click.echo(f"{job.out}: {', '.join(describe(shown))}")
    return summary


def _check_folders(job: Job) -> None:
    if job.init_from and job.init_from.resolve() == job.out.resolve():
        raise InputError("--init-from and --out are one folder; a run resumes without --init-from")
