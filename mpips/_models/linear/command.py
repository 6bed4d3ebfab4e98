"""The options of ``mpips train linear`` and ``mpips train fm``."""

from dataclasses import replace
from typing import Any

import mpips
from mpips.training._job import Job
from mpips.training._options import (
    COLUMNS,
    VALIDATION,
    Command,
    Option,
    OptionError,
    Plan,
    job_options,
    refuse_endless,
    values,
)

_ONLINE_SOLVERS = ("ftrl", "adagrad", "sgd")
_FORMATS = ("table", "libsvm", "criteo", "ratings")
_DARLIN_TOL = 1e-3
_MAX_RANK = 1024

# The options of a linear model are those of an FM's linear part too.
_LINEAR_OPTIONS = (
    *COLUMNS,
    Option(
        "loss",
        values.choice("logistic", "softmax", "squared"),
        "logistic for two classes, softmax for more, squared for numbers.  "
        "[default: logistic, or softmax if the labels are more than two words]",
    ),
    Option(
        "positive",
        values.from_text("LABEL", str),
        "Of two labels, the one whose probability is predicted.  [default: the last in order]",
    ),
    Option("l1", values.NON_NEGATIVE, "Penalty on sum |w|.", 0),
    Option("l2", values.NON_NEGATIVE, "Penalty on sum w^2 / 2.", 0),
    Option("bias", values.SWITCH, "Fit an unpenalised intercept.", True),
    Option(
        "lr",
        values.POSITIVE,
        "Learning rate, on a batch's summed loss.  [default: from the data's scale]",
    ),
    Option(
        "batch_size",
        values.whole(1, 2**24),
        "Rows in a worker's step.  [default: 8 to 4096, from the data's size]",
    ),
    *VALIDATION,
    *job_options(),
)


def _loss_settings(loss: str | None, positive: str | None) -> dict[str, Any]:
    if positive is not None and loss not in (None, "logistic"):
        raise OptionError(f"--positive is for two classes under logistic loss, not --loss {loss}")
    return {"loss": loss or "logistic", "loss_is_given": loss is not None}


def _plan_linear(job: Job, schedule: str | None, kkt_filter: bool, **settings: Any) -> Plan:
    settings |= _loss_settings(settings["loss"], settings["positive"])
    if settings["solver"] == "darlin":
        return _plan_darlin(job, schedule=schedule or "cyclic", kkt_filter=kkt_filter, **settings)
    if schedule or not kkt_filter:
        raise OptionError("--schedule and --no-kkt-filter need --solver darlin")

    from mpips._models.linear.model import LinearSettings
    from mpips._models.linear.online import OnlineLinear

    return Plan(job, OnlineLinear, LinearSettings(**settings))


def _plan_darlin(job: Job, **settings: Any) -> Plan:
    from mpips._models.darlin import Darlin, Settings

    if not isinstance(job.consistency, mpips.BSP | None):
        raise OptionError("darlin sums over all workers at each step; use bsp or bsp:LAG")
    if settings["loss"] == "softmax":
        raise OptionError("darlin fits two classes or numbers; for softmax leave out --solver")
    if settings["lr"] or settings["batch_size"]:
        raise OptionError("darlin has no --lr and no --batch-size; leave them out")
    if job.valid or job.valid_share or job.patience:
        raise OptionError(
            "darlin goes on to the optimum and does not stop early; "
            "leave out --valid, --valid-share and --patience, and score with --test"
        )
    if job.admit_after > 1 or any(chosen._lossy for chosen in job.filters):
        raise OptionError(
            "darlin needs exact sums; leave out --admit-after and --filter fp16 or int8"
        )
    refuse_endless(job, "darlin finds the exact optimum of one data set")
    job = replace(job, tol=_DARLIN_TOL if job.tol is None else job.tol)
    return Plan(job, Darlin, Settings(**settings))


def _plan_fm(job: Job, **settings: Any) -> Plan:
    from mpips._models.linear.fm import FactorizationMachine, FMSettings

    settings |= _loss_settings(settings["loss"], settings["positive"])
    return Plan(job, FactorizationMachine, FMSettings(**settings))


LINEAR = Command(
    name="linear",
    help="""Train logistic, softmax or linear regression on tables, or on LIBSVM or Criteo files.

    It minimises the summed loss + l1 * sum |w| + l2 * sum w^2 / 2. With no --epochs it sets rows
    aside, and stops when they no longer improve. DATA are files, folders or globs, compressed or
    not.

    darlin goes on to --tol 0.001, for at most 1000 epochs, under bsp. It takes no --lr,
    --batch-size, --admit-after, softmax, validation or lossy filter.""",
    example="mpiexec -n 4 mpips train linear train.csv --label income --test test.csv --out run1",
    formats=_FORMATS,
    options=(
        Option(
            "solver",
            values.choice(*_ONLINE_SOLVERS, "darlin"),
            "ftrl, adagrad and sgd stream the data; darlin holds it, and finds the optimum.",
            "ftrl",
        ),
        Option(
            "schedule",
            values.choice("cyclic", "random", "dynamic"),
            "How darlin puts coordinates into blocks.  [default: cyclic]",
        ),
        Option(
            "kkt_filter",
            values.SWITCH,
            "Let darlin skip the features that stay at zero, between its full checks.",
            True,
        ),
        *_LINEAR_OPTIONS,
    ),
    plan=_plan_linear,
)

FM = Command(
    name="fm",
    help="""Train a factorization machine on tables, or on LIBSVM or Criteo files.

    It adds to a linear model a term for each pair of features: their factors' dot product. With no
    --epochs it sets rows aside, and stops when they no longer improve.""",
    example="mpiexec -n 4 mpips train fm 'logs/day-*.gz' --rank 16 --out run1",
    formats=_FORMATS,
    options=(
        Option("rank", values.whole(1, _MAX_RANK, "K"), "Factors a feature.", 8),
        Option(
            "min_count",
            values.whole(1),
            "A feature gets factors once it has been in N batches of the first epoch.",
            5,
        ),
        Option(
            "factor_lr",
            values.POSITIVE,
            "Adagrad's learning rate for the factors.  [default: from the data's scale]",
        ),
        Option(
            "factor_l2",
            values.NON_NEGATIVE,
            "Penalty on a feature's factors, each time it occurs.  "
            "[default: from the data's noise]",
        ),
        Option(
            "solver",
            values.choice(*_ONLINE_SOLVERS),
            "Solver of the linear part, which --lr, --l1 and --l2 also refer to.",
            "ftrl",
        ),
        *_LINEAR_OPTIONS,
    ),
    plan=_plan_fm,
)
