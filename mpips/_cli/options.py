"""The options that commands share."""

from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from pathlib import Path
from typing import Any

import click

import mpips
from mpips._apps.job import Job, Source
from mpips._cli import launch, values
from mpips._cli.config import read_config

Command = Callable[..., Any]


def input_options(command: Command) -> Command:
    """Add ``DATA...`` and how to read it; the command gets ``data``, a ``Source``."""

    @click.argument("data", nargs=-1, required=True)
    @click.option(
        "--format",
        type=click.Choice(
            ["libsvm", "criteo", "ratings", "uci", "ldac", "text"], case_sensitive=False
        ),
        help="Format of the input.  [default: from its name or first lines]",
    )
    @click.option(
        "--skip-bad-lines",
        is_flag=True,
        help="Count and skip unreadable lines instead of stopping.",
    )
    @wraps(command)
    def with_source(
        data: tuple[str, ...], format: str | None, skip_bad_lines: bool, **others: Any
    ) -> Any:
        return command(data=Source(data, format, skip_bad_lines), **others)

    return with_source


def job_options(
    *, epochs: int | None, tol: float | None = None, test: bool = True
) -> Callable[[Command], Command]:
    """Add the options of every ``train`` command; it gets them as ``job``, a ``Job``.

    With ``epochs=None`` the command must replace a ``job.epochs`` of 0 by its own default.
    """
    option = click.option
    shared = [
        option(
            "--out",
            required=True,
            metavar="DIR",
            type=click.Path(file_okay=False, path_type=Path),
            help="Folder for the model and its reports. If it holds a run, that run resumes.",
        ),
        option(
            "--test",
            multiple=True,
            metavar="DATA",
            help="Held-out data to score after each epoch; may be repeated.",
        ),
        option(
            "--epochs",
            type=click.IntRange(1),
            metavar="N",
            default=epochs,
            help="Passes over the data, in all. Raise it to continue a finished run.",
        ),
        option(
            "--tol",
            type=values.NON_NEGATIVE,
            default=tol,
            help="Stop early once training is within this relative tolerance.",
        ),
        option("--seed", type=click.IntRange(0, 2**63 - 1), metavar="N", default=0, help="Seed."),
        option(
            "--init-from",
            type=values.RUN_FOLDER,
            metavar="DIR",
            help="Start from the model of another run.",
        ),
        option(
            "--consistency",
            type=values.CONSISTENCY,
            help="asp, ssp:S, bsp, bsp:LAG or softsync:N.  [default: what suits the solver]",
        ),
        option(
            "--servers",
            type=values.SERVERS,
            default="auto",
            help="N ranks only serve, or every rank both works and serves.",
        ),
        option(
            "--server-memory",
            type=values.BYTES,
            help="Memory for each server's tables, such as 8G.  [default: a share of the node's]",
        ),
        option(
            "--key-start",
            type=values.KEY,
            help="Divide the keys from here among the servers as they are, unmixed.",
        ),
        option("--key-end", type=values.KEY, help="The end of that range, which is not in it."),
        option(
            "--admit-after",
            type=click.IntRange(1),
            metavar="N",
            default=1,
            help="Store a key only once it has been pushed N times.",
        ),
        option(
            "--filter",
            "filters",
            type=values.FILTERS,
            multiple=True,
            help="Shrink traffic between nodes: keys, compress, fp16 or int8; may be repeated.",
        ),
        option(
            "--checkpoint-every",
            type=values.SECONDS,
            default="10m",
            help="Time between checkpoints.",
        ),
        option(
            "--keep-checkpoints",
            type=click.IntRange(1),
            metavar="N",
            default=2,
            help="How many checkpoints to keep.",
        ),
        option(
            "--time-limit",
            type=values.SECONDS,
            help="Save and exit with status 75 before this time.  [default: the Slurm job's]",
        ),
        option(
            "--config",
            type=click.Path(exists=True, dir_okay=False, path_type=Path),
            is_eager=True,
            expose_value=False,
            callback=read_config,
            help="TOML file of `flag = value` lines; the command line wins over it.",
        ),
        option("--quiet", "-q", is_flag=True, help="Log only warnings."),
    ]
    if not test:
        del shared[1]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_job(quiet: bool, **given: Any) -> Any:
            launch.start_logging(quiet)
            return command(job=_take_job(given), **given)

        decorated: Command = with_job
        for add in reversed(shared):
            decorated = add(decorated)
        return input_options(decorated)

    return decorate


def _take_job(given: dict[str, Any]) -> Job:
    """Move the shared options out of ``given``."""
    data = given["data"]
    given["test"] = Source(given.get("test", ()), data.format, data.skip_bad_lines)
    given["epochs"] = given["epochs"] or 0
    given["filters"] = sum(given["filters"], ())
    given["key_range"] = _key_range(given.pop("key_start"), given.pop("key_end"))
    return Job(**{field.name: given.pop(field.name) for field in fields(Job)})


def _key_range(start: int | None, end: int | None) -> "mpips.KeyRange | None":
    if start is None and end is None:
        return None
    start, end = start or 0, 2**64 if end is None else end
    if start >= end:
        raise click.UsageError(f"--key-start {start} must be below --key-end {end}.")
    return mpips.KeyRange(start, end)
