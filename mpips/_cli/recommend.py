"""``mpips recommend`` and ``mpips similar``."""

import os
import sys
from pathlib import Path
from typing import Any

import click

from mpips._cli import launch, values
from mpips._cli.options import parameter_for
from mpips.training import _option as shared
from mpips.training import _ranks as ranks
from mpips.training._progress import logging_to_stderr

_DIRECTORY = click.argument("directory", metavar="DIR", type=values.RUN_FOLDER)


@click.command(
    params=list(map(parameter_for, shared.READING)),
    epilog="\b\nExample:\n  mpips recommend run1 --top 20 --exclude train.csv > top.tsv",
)
@_DIRECTORY
@click.option(
    "--users",
    metavar="FILE",
    help="Serve these users: one a line, or a table with a column of them.  "
    "[default: those of --history, or else all]",
)
@click.option("--items", metavar="FILE", help="Recommend only these items, listed like --users.")
@click.option(
    "--fallback",
    type=click.Choice(["popular"]),
    help="Give unknown users the most popular items, and add a column that marks those lines.",
)
@click.option("--top", type=click.IntRange(1), metavar="K", default=10, help="Items for each user.")
@click.option(
    "--exclude",
    multiple=True,
    metavar="DATA",
    help="Pairs never to recommend, such as the training data; may be repeated.",
)
@click.option(
    "--history",
    multiple=True,
    metavar="DATA",
    help="Serve users from these pairs, which are read like the training data and are not "
    "recommended again. The model need not know the users; may be repeated.",
)
def recommend(directory: Path, top: int, fallback: str | None, **given: Any) -> None:
    """Print the best items for each user of a `train mf` run.

    The columns are user, item and score, with tabs between them. Under mpiexec or srun the ranks
    share the work.
    """
    from mpips._answers.model import load
    from mpips._answers.printing import print_tables
    from mpips.training import Source

    launch.share_work()
    with logging_to_stderr():
        recommender = ranks.on_all(lambda: load(directory)._recommender())
        reading = {option.name: option.parse(given.pop(option.name)) for option in shared.READING}
        inputs = {name: Source.of(paths, **reading) for name, paths in given.items() if paths}
        answer = recommender(
            top=top, fallback=fallback, comm=ranks.world(), on_all=ranks.on_all, **inputs
        )
        print_tables(answer.schema.names, answer.tables(), sys.stdout.buffer)


@click.command(
    epilog="\b\nExample:\n  mpips similar run1 Oslo Bergen --top 5\n"
    "  mpips similar run1 --all > neighbours.tsv"
)
@_DIRECTORY
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option(
    "--names",
    "file",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Take the names from this file.",
)
@click.option("--all", "every", is_flag=True, help="Take every name of the table.")
@click.option(
    "--table",
    metavar="NAME",
    help="The table that holds the names.  [default: items, entities, or the only one]",
)
@click.option("--top", type=click.IntRange(1), metavar="K", default=10, help="Neighbours of each.")
def similar(
    directory: Path,
    names: tuple[str, ...],
    file: Path | None,
    every: bool,
    table: str | None,
    top: int,
) -> None:
    """Print the nearest neighbours of each name, by the cosine of their vectors.

    The columns are name, neighbour and score, with tabs between them. Under mpiexec or srun the
    ranks share the work.
    """
    from mpips._answers.model import load
    from mpips._answers.vectors import SCHEMA, neighbours
    from mpips.data.tables.arrow import empty_table
    from mpips.data.tables.writing import write_csv

    if bool(names) + bool(file) + every != 1:
        raise click.UsageError("give names, --names FILE or --all, and only one of these")
    launch.share_work()
    vectors = ranks.on_all(lambda: load(directory)._vectors(table))
    given = file or list(map(os.fsencode, names)) or None
    blocks = neighbours(vectors, given, top, ranks.world())
    # The first block comes before the header, so that an unknown name prints nothing.
    first = next(blocks, empty_table(SCHEMA))
    if ranks.is_first():
        write_csv(first, sys.stdout.buffer, header=True, delimiter="\t")
    for block in blocks:
        write_csv(block, sys.stdout.buffer, header=False, delimiter="\t")
