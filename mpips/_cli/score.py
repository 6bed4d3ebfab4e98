"""``mpips predict`` and ``mpips evaluate``."""

from __future__ import annotations

import json
import logging
import os
import sys
import tempfile
from pathlib import Path
from typing import IO, TYPE_CHECKING

import click

from mpips._apps.job import Source
from mpips._cli import launch, values
from mpips._cli.options import input_options

if TYPE_CHECKING:
    from mpi4py import MPI

    from mpips._apps.application import Scorer

log = logging.getLogger("mpips")

_MESSAGE_BYTES = 1 << 20


@click.command(epilog="\b\nExample:\n  mpips predict run1 test.svm.gz > predictions.txt")
@click.argument("directory", metavar="DIR", type=values.RUN_FOLDER)
@input_options
def predict(directory: Path, data: Source) -> None:
    """Print a line for each input row, in order.

    It is the probability of the positive class under logistic loss, a topic mixture for LDA, and
    otherwise the predicted value. Under mpiexec or srun the ranks share the work.
    """
    from mpips._apps.saved import open_model

    launch.start_logging()
    launch.refuse_copies()
    comm = launch.world()
    model = open_model(directory)
    try:
        if comm is None or comm.size == 1:
            _write_predictions(model, data, None, sys.stdout.buffer)
            _report_skipped(data.skipped_lines)
        else:
            _predict_together(model, data, comm)
    except OSError as error:
        # Python would try again, and complain, when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            launch.end_all(0)  # the reader has seen enough
        click.echo(f"mpips: cannot write the predictions: {error.strerror}", err=True)
        launch.end_all(launch.BAD_INPUT)


def _predict_together(model: Scorer, data: Source, comm: MPI.Intracomm) -> None:
    """Each rank keeps its share's lines in a scratch file until the first is ready for them."""
    with tempfile.TemporaryFile() as kept:
        out = sys.stdout.buffer if comm.rank == 0 else kept
        _write_predictions(model, data, (comm.rank, comm.size), out)
        launch.agree()
        if comm.rank == 0:
            for rank in range(1, comm.size):
                while text := comm.recv(source=rank):
                    out.write(text)
        else:
            kept.seek(0)
            while text := kept.read(_MESSAGE_BYTES):
                comm.ssend(text, dest=0)
            comm.ssend(b"", dest=0)
    _report_skipped(comm.reduce(data.skipped_lines) or 0)


def _write_predictions(
    model: Scorer, data: Source, part: tuple[int, int] | None, out: IO[bytes]
) -> None:
    for block in model.predict(data, part):
        line = b" ".join([b"%.9g"] * (block.shape[1] if block.ndim > 1 else 1)) + b"\n"
        out.write(line * len(block) % tuple(block.ravel().tolist()))
        out.flush()


@click.command(epilog="\b\nExample:\n  mpips evaluate run1 test.svm.gz")
@click.argument("directory", metavar="DIR", type=values.RUN_FOLDER)
@input_options
def evaluate(directory: Path, data: Source) -> None:
    """Print a model's quality on labelled data, as JSON."""
    from mpips._apps.records import plain
    from mpips._apps.saved import open_model

    launch.start_logging()
    scores = launch.on_first(lambda: open_model(directory).evaluate(data))
    if launch.is_first():
        click.echo(json.dumps(plain(scores)))
        _report_skipped(data.skipped_lines)


def _report_skipped(lines: int) -> None:
    if lines:
        log.warning("skipped %d bad lines", lines)
