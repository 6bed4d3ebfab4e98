"""``mpips predict`` and ``mpips evaluate``."""

import json
import logging
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mpips._cli import launch, values
from mpips._cli.options import parameter_for
from mpips._cli.runs import open_run
from mpips.training import _option as shared
from mpips.training import _ranks as ranks
from mpips.training._progress import logging_to_stderr

if TYPE_CHECKING:
    from mpips.training import Source

log = logging.getLogger("mpips")


def _input_parameters() -> list[click.Parameter]:
    format = shared.format_option(
        ("table", "libsvm", "criteo", "ratings", "pairs", "edges", "uci", "ldac", "text", "prose"),
        "Format of the input, among those of the model's `train` command.",
    )
    return [
        click.Argument(["directory"], metavar="DIR", type=values.RUN_FOLDER),
        click.Argument(["data"], nargs=-1, required=True),
        *map(parameter_for, (format, *shared.READING)),
    ]


@click.command(
    params=_input_parameters(),
    epilog="\b\nExample:\n  mpips predict run1 new.csv --keep customer_id > scores.csv",
)
@click.option(
    "--keep",
    multiple=True,
    metavar="COLUMNS",
    help="Write CSV with a header: these columns of the input, then the prediction.",
)
@click.option(
    "--top",
    type=click.IntRange(1),
    metavar="K",
    help="Print the K likeliest classes, each followed by its probability.",
)
def predict(directory: Path, keep: tuple[str, ...], top: int | None, **reading: Any) -> None:
    """Print a line for each input row, in order.

    It is the probability of the positive class if there are two, the class if there are more, a
    topic mixture for LDA, and otherwise the predicted value. A table needs no label. Under mpiexec
    or srun the ranks share the work.
    """
    from mpips._answers.printing import Printer

    launch.share_work()
    source = _source(**reading)
    with logging_to_stderr(quiet=not ranks.is_first()):
        printer = Printer(open_run(directory), source, keep, top)
        _report_skipped(printer.print_all(sys.stdout.buffer))


@click.command(params=_input_parameters(), epilog="\b\nExample:\n  mpips evaluate run1 test.csv")
@click.option("--group", metavar="COLUMN", help="Also score the ranking within each of its values.")
def evaluate(directory: Path, group: str | None, **reading: Any) -> None:
    """Print a model's quality on labelled data, as JSON."""

    source = _source(**reading)
    with logging_to_stderr():
        scores = ranks.on_first(lambda: open_run(directory)._evaluate(source, group))
        if ranks.is_first():
            click.echo(json.dumps(scores))
        _report_skipped(source.last.counts.skipped)


def _source(data: tuple[str, ...], format: str | None, **given: Any) -> "Source":
    from mpips.training import Source

    options = {option.name: option.parse(given[option.name]) for option in shared.READING}
    return Source.of(data, format, **options)


def _report_skipped(lines: int) -> None:
    if lines and ranks.is_first():
        log.warning("skipped %d bad lines", lines)
