"""``mpips train mf``."""

from typing import Any

import click

from mpips._apps.job import Job
from mpips._cli import values
from mpips._cli.options import job_options
from mpips._cli.train import run_training
from mpips._cli.train_linear import MAX_RANK


@click.command(
    epilog="\b\nExample:\n  mpiexec -n 4 mpips train mf ratings.csv --test test.csv --out run1"
)
@click.option(
    "--rank",
    type=click.IntRange(0, MAX_RANK),
    metavar="K",
    default=32,
    help="Factors for each user and item; 0 fits biases alone.",
)
@click.option(
    "--lr",
    type=values.POSITIVE,
    help="A constant learning rate.  [default: from the ratings' spread, falling each epoch]",
)
@click.option(
    "--l2",
    type=values.NON_NEGATIVE,
    help="Penalty on a user's and an item's row, for each of their ratings.  "
    "[default: from the training error, and higher for rows with few ratings]",
)
@click.option(
    "--batch-size",
    type=click.IntRange(1, 2**24),
    metavar="N",
    help="Ratings between a worker's pull and its push.  [default: from the data's size]",
)
@job_options(epochs=20)
def mf(job: Job, **settings: Any) -> None:
    """Train biased matrix factorization on tables of user, item and rating.

    DATA are Parquet files or delimited text, with or without a header; ids may be numbers or text.
    """
    from mpips._apps.mf import MatrixFactorization, MFSettings

    run_training(job, MatrixFactorization, MFSettings(**settings))
