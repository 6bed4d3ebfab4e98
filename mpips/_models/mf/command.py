"""The options of ``mpips train mf``."""

from dataclasses import replace
from typing import Any

import mpips
from mpips.training._job import Job
from mpips.training._options import (
    INIT_VECTORS,
    VALIDATION,
    Command,
    Option,
    OptionError,
    Plan,
    job_options,
    values,
)

_MAX_RANK = 1024
_VALID_SHARE = 0.1  # of pairs, if only --patience asks for validation


def _plan(job: Job, implicit: bool, alpha: float | None, **settings: Any) -> Plan:
    if implicit:
        return _plan_implicit(job, alpha=alpha, **settings)
    if alpha:
        raise OptionError("--alpha weighs implicit feedback; add --implicit, or leave it out")

    from mpips._models.mf.training import MatrixFactorization, MFSettings

    return Plan(job.read_as("ratings"), MatrixFactorization, MFSettings(**settings))


def _plan_implicit(job: Job, lr: float | None, batch_size: int | None, **settings: Any) -> Plan:
    from mpips._models.als.training import ImplicitFactorization, ImplicitSettings
    from mpips.data._formats import PAIRS

    if lr or batch_size or job.admit_after > 1 or not isinstance(job.consistency, mpips.ASP | None):
        raise OptionError(
            "--implicit solves for all users and then for all items, and takes no steps; "
            "leave out --lr, --batch-size, --admit-after and --consistency"
        )
    if not settings["rank"]:
        raise OptionError("--implicit has no biases, so it needs a --rank of 1 or more")
    if job.patience and not (job.valid or job.valid_share):
        job = replace(job, valid_share=_VALID_SHARE)
    if job.is_bounded:
        raise OptionError(
            "--implicit solves for all users and items; leave out --max-rows and --expire-after"
        )
    if job.continue_from and job.valid_share:
        raise OptionError("a continued run of --implicit cannot set pairs aside; give --valid")
    return Plan(job.read_as(PAIRS), ImplicitFactorization, ImplicitSettings(**settings))


MF = Command(
    name="mf",
    help="""Train matrix factorization on ratings, or with --implicit on clicks or purchases.

    DATA are tables of user, item and rating: Parquet files or delimited text, with or without a
    header. Ids may be numbers or text. With no --epochs it sets ratings aside, and stops when they
    no longer improve; --implicit takes 12 epochs.""",
    example="mpiexec -n 4 mpips train mf ratings.csv --test test.csv --out run1",
    formats=("ratings",),
    options=(
        Option(
            "implicit",
            values.SWITCH,
            "The rows are things that happened, with an optional count or weight in place of the "
            "rating. Learn to rank them above those that did not.",
            False,
        ),
        Option(
            "alpha",
            values.number(lambda alpha: 1e-3 <= alpha <= 1e6, "from 0.001 to 1e6"),
            "With --implicit, how much more a pair that happened counts than one that did not.  "
            "[default: by trials on a sample]",
        ),
        Option(
            "rank",
            values.whole(0, _MAX_RANK, "K"),
            "Factors for each user and item; 0 fits biases alone.",
            32,
        ),
        Option(
            "lr",
            values.POSITIVE,
            "A constant learning rate.  "
            "[default: for each row, falling with its count of ratings and each epoch]",
        ),
        Option(
            "l2",
            values.NON_NEGATIVE,
            "Penalty on a user's and an item's row, for each of their ratings.  "
            "[default: from the training error, and higher for rows with few ratings]  "
            "With --implicit, on a row with the mean number of pairs.  [default: by trials]",
        ),
        Option(
            "batch_size",
            values.whole(1, 2**24),
            "Ratings between a worker's pull and its push.  [default: from the data's size]",
        ),
        INIT_VECTORS,
        *VALIDATION,
        *job_options(),
    ),
    plan=_plan,
)
