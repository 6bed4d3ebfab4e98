"""``mpips train``: a command for each kind of model, made from its options."""

from __future__ import annotations

import inspect
import textwrap
from typing import TYPE_CHECKING, Any

import click

from mpips._cli.options import parameter_for
from mpips._models.kinds import KINDS, kind_of
from mpips.training import Metrics, Model, OptionError
from mpips.training._option import options_of
from mpips.training._progress import describe, logging_to_stderr

if TYPE_CHECKING:
    from mpips.training._plan import Plan


class _Kinds(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(KINDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return command_for(kind_of(cmd_name), cmd_name) if cmd_name in KINDS else None


@click.group(
    cls=_Kinds,
    epilog="\b\nExample:\n  mpiexec -n 4 mpips train linear train.csv --label income --out run1",
)
def train() -> None:
    """Train a model. The same command resumes a stopped run, on any number of ranks."""


def command_for(kind: type[Model], name: str) -> click.Command:
    def run(job_size: str | None, **flags: Any) -> None:
        from mpips.training._plan import Plan

        try:
            given = {name: value for name, value in flags.items() if value != ()}
            plan = Plan(kind, given, needs_out=job_size is None)
        except OptionError as error:
            raise click.UsageError(str(error)) from None
        if job_size is None:
            train_and_report(plan)
            return
        from mpips._cli.sizing import describe_job

        with logging_to_stderr(quiet=True):
            for line in describe_job(plan, job_size):
                click.echo(line)

    job_size = click.Option(
        ["--plan", "job_size"],
        metavar="NODESxRANKS",
        help="Train nothing: print the keys, memory, checkpoint and batches of a job of this size.",
    )
    options = [parameter_for(it, it.name in kind.unsupported) for it in options_of(kind).values()]
    help, _, example = inspect.cleandoc(kind.__doc__ or "Train the model.").partition("Example:")
    example = textwrap.indent(textwrap.dedent(example).strip(), "  ")
    return click.Command(
        name,
        callback=run,
        params=[*options, job_size],
        help=help.rstrip("\b\n"),
        epilog=example and f"\b\nExample:\n{example}",
    )


def train_and_report(plan: Plan) -> Metrics | None:
    """Train, and print and return the summary on one rank. Collective."""
    from mpips.training._training import run_training

    with logging_to_stderr(plan.settings.quiet):
        outcome = run_training(plan)
    if outcome is None:
        return None
    (summary, lines, was_finished), out = outcome, plan.settings.out
    if was_finished:
        advice = "raise --epochs"
        if summary.get("converged"):
            advice = "lower --tol"
        elif summary.get("validation", {}).get("stopped_early"):
            advice = "raise --patience"
        click.echo(f"{out} is already finished; to train further, {advice}")
    shown = {**summary, "seconds": round(summary["seconds"], 2)}
    shown |= {"workers": None, "setup_seconds": None}
    for line in (f"{out}: {', '.join(describe(shown))}", *lines):
        click.echo(line)
    return summary
