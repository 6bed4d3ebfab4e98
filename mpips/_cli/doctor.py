"""``mpips doctor``."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from mpips._cli import launch, values
from mpips.training import _ranks as ranks


@click.command(epilog="\b\nExample:\n  srun --mpi=pmix -N 2 -n 16 mpips doctor --out /scratch/run1")
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    default=".",
    metavar="DIR",
    help="The folder that the job will write.",
)
@click.option("--servers", type=values.SERVERS, default="auto", help="The job's layout.")
@click.option("--timeout", type=values.SECONDS, default="60s", help="For each check.")
def doctor(out: Path, servers: int | str, timeout: float) -> int:
    """Check that jobs can run here. Start it just as you would start the job.

    Each failure names its fix, and makes the status 2.
    """
    network = "check that the nodes can reach each other, and try the site's own MPI and launcher"
    with _deadline(timeout, "starting MPI", network):
        try:
            from mpips._launch import diagnosis, network_check
        except (ImportError, RuntimeError) as error:
            fix = "load the site's MPI module, or on a single machine `pip install mpich`"
            _show("FAILED", "MPI library", str(error).partition("\n")[0], fix)
            return launch.BAD_INPUT
        ranks.on_first(lambda: None)  # ends here if another rank had bad arguments
    from mpi4py import MPI

    comm = MPI.COMM_WORLD
    checks = [
        ("the launch", diagnosis.check_library(comm), network),
        ("nodes", diagnosis.check_nodes(comm), network),
        ("output folder", diagnosis.check_folder(comm, out), "use another filesystem"),
        ("RMA", diagnosis.check_windows(comm), diagnosis.OTHER_MPI),
        ("a small job", diagnosis.check_job(comm, servers), diagnosis.OTHER_MPI),
        ("the network", network_check.check_network(comm), network),
    ]
    failed = False
    for subject, findings, fix in checks:
        with _deadline(timeout, subject, fix):
            try:
                for finding in findings:
                    if comm.rank == 0:
                        _show(*finding)
                        failed |= finding.verdict == "FAILED"
            except MPI.Exception as error:
                _show("FAILED", subject, str(error), fix)
                launch.end_all(launch.BAD_INPUT)
    return launch.BAD_INPUT if comm.bcast(failed) else 0


def _show(verdict: str, subject: str, text: str, fix: str = "") -> None:
    click.echo(f"{verdict:<8}{subject:<15}{text}" + (f"\n{'':<8}{'fix':<15}{fix}" if fix else ""))


@contextmanager
def _deadline(seconds: float, subject: str, fix: str) -> Iterator[None]:
    """End the process if the block hangs, which is how many faults of MPI show."""

    def give_up() -> None:
        _show("FAILED", subject, f"no answer in {seconds:g} s", fix)
        os._exit(launch.BAD_INPUT)

    timer = threading.Timer(seconds, give_up)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
