"""``mpips train``: a command for each kind of model, made from its options."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from mpips._cli.options import parameter_for
from mpips._models.kinds import KINDS
from mpips.training._options import Command, OptionError, Plan
from mpips.training._progress import describe, logging_to_stderr

if TYPE_CHECKING:
    from mpips.training._application import Metrics


class _Kinds(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(KINDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _command_for(KINDS[cmd_name].command) if cmd_name in KINDS else None


@click.group(
    cls=_Kinds,
    epilog="\b\nExample:\n  mpiexec -n 4 mpips train linear train.csv --label income --out run1",
)
def train() -> None:
    """Train a model. The same command resumes a stopped run, on any number of ranks."""


def _command_for(command: Command) -> click.Command:
    def run(**flags: Any) -> None:
        try:
            plan = command.resolve({name: given for name, given in flags.items() if given != ()})
        except OptionError as error:
            raise click.UsageError(str(error)) from None
        if summary := train_and_report(plan):
            for line in command.report(plan.job, summary):
                click.echo(line)

    return click.Command(
        command.name,
        callback=run,
        params=list(map(parameter_for, command.all_options)),
        help=command.help,
        epilog=f"\b\nExample:\n  {command.example}",
    )


def train_and_report(plan: Plan) -> Metrics | None:
    """Train, and print and return the summary on one rank. Collective."""
    from mpips.training._training import run_training

    with logging_to_stderr(plan.job.quiet):
        summary, finished_before = run_training(plan)
    if summary is None:
        return None
    if finished_before:
        advice = "raise --epochs"
        if summary.get("converged"):
            advice = "lower --tol"
        elif summary.get("validation", {}).get("stopped_early"):
            advice = "raise --patience"
        click.echo(f"{plan.job.out} is already finished; to train further, {advice}")
    shown = {**summary, "seconds": round(summary["seconds"], 2)}
    shown |= {"workers": None, "setup_seconds": None}
    click.echo(f"{plan.job.out}: {', '.join(describe(shown))}")
    return summary
