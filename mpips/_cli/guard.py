"""``mpips guard``."""

import click

from mpips._guard.guard import Guard


@click.command(
    context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False},
    epilog="\b\nExample:\n  exec mpips guard --restarts 5 mpiexec -n 16 python my_job.py",
)
@click.option(
    "--restarts",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="If a rank is killed, start the job again from its last checkpoint, up to N times.",
)
@click.argument("launcher", nargs=-1, required=True, type=click.UNPROCESSED)
def guard(restarts: int, launcher: tuple[str, ...]) -> int:
    """Run a launcher so that the job saves when preempted, and outlives a killed rank.

    SIGTERM and SIGUSR1 reach the ranks as SIGUSR1. The exit status is the job's.
    """
    return Guard(launcher).run(restarts)
