"""``mpips demo``."""

from contextlib import ExitStack
from itertools import islice
from pathlib import Path

import click

from mpips._cli.train import train_and_report
from mpips._files import scratch_folder
from mpips._launcher import start_mpi
from mpips._models.kinds import kind_of
from mpips.training import _ranks as ranks
from mpips.training._plan import Plan

_OPTIONS = {"label": "churned", "text": "message"}
_LINES_SHOWN = 5


@click.command(epilog="\b\nExample:\n  mpiexec -n 4 mpips demo --out demo")
@click.option(
    "--rows", type=click.IntRange(1000), metavar="N", default=20_000, help="Rows to train on."
)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Keep the data and the run in this folder.  [default: keep nothing]",
)
def demo(rows: int, out: Path | None) -> None:
    """Train on a generated table of customers, and compare with the model that generated it."""
    shared = start_mpi().size > 1
    with ExitStack() as cleanup:
        folder = out or ranks.on_first(lambda: scratch_folder(cleanup, shared))
        best = ranks.on_first(lambda: _generate(folder, rows))
        files = {"data": folder / "train.csv", "test": folder / "test.csv", "out": folder / "run"}
        summary = train_and_report(Plan(kind_of("linear"), files | _OPTIONS))
    if summary is not None:
        click.echo(f"test AUC {summary['test']['auc']:.4f}; the best possible is {best:.4f}")


def _generate(folder: Path, rows: int) -> float:
    """Write and show the data, and return the planted model's AUC on the test rows."""
    import numpy as np

    from mpips._cli.demo_table import write_customers
    from mpips.metrics import auc

    random = np.random.default_rng(0)
    write_customers(folder / "train.csv", rows, random)
    best = auc(*write_customers(folder / "test.csv", rows // 4, random))
    flags = " ".join(f"--{name} {column}" for name, column in _OPTIONS.items())
    with open(folder / "train.csv") as table:
        click.echo(f"$ head -{_LINES_SHOWN} train.csv\n{''.join(islice(table, _LINES_SHOWN))}")
    click.echo(f"$ mpips train linear train.csv {flags} --test test.csv --out run")
    return best
