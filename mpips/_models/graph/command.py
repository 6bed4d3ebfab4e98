"""The options of ``mpips train graph``."""

from typing import Any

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

_MAX_DIM, _MAX_NEGATIVES, _MAX_BATCH = 4096, 1 << 16, 1 << 16
_MAX_SCORES = 1 << 27  # of a batch, in one direction


def _plan(job: Job, **given: Any) -> Plan:
    from mpips._models.graph.settings import LARGEST_STEP, GraphSettings
    from mpips._models.graph.training import GraphEmbedding

    settings = GraphSettings(**given)
    if (settings.batch_size or LARGEST_STEP) * settings.negatives > _MAX_SCORES:
        raise OptionError(f"--batch-size times --negatives must not pass {_MAX_SCORES:,}")
    if job.key_range or job.admit_after > 1:
        raise OptionError(
            "every entity needs a row, under the hash of its name; "
            "leave out --key-start, --key-end and --admit-after"
        )
    if (job.max_rows or _MAX_SCORES) < settings.negatives:
        raise OptionError(f"--max-rows must be at least the {settings.negatives} of --negatives")
    return Plan(job.read_as("edges"), GraphEmbedding, settings)


_HIDDEN = {"hidden": True}

COMMAND = Command(
    name="graph",
    help="""Train embeddings of a graph's entities on a list of its edges.

    DATA are Parquet files or delimited text, with or without a header. Three columns are head,
    relation and tail; two are a plain graph. Ids are any text. With no --epochs it stops when
    held-out edges no longer improve.""",
    example="mpiexec -n 4 mpips train graph train.tsv --valid valid.tsv --test test.tsv --out kg",
    formats=("edges",),
    options=(
        Option(
            "model",
            values.choice("complex", "distmult", "transe", "dot"),
            "How an edge is scored.  [default: complex for three columns, dot for two]",
        ),
        Option("dim", values.whole(1, _MAX_DIM), "Numbers in a row; even, for complex.", 256),
        Option(
            "negatives",
            values.whole(1, _MAX_NEGATIVES),
            "Entities that the edges of a batch are all scored against.",
            512,
        ),
        Option("lr", values.POSITIVE, "Adagrad's learning rate in the first epoch.", 0.25),
        Option(
            "penalty",
            values.NON_NEGATIVE,
            "The N3 penalty, on the cubes of the numbers in an edge's rows.  "
            "[default: 0.05, less for a small graph]",
        ),
        Option(
            "batch_size",
            values.whole(1, _MAX_BATCH),
            "Edges between a worker's pull and its push.  [default: from the data's size]",
        ),
        INIT_VECTORS,
        *VALIDATION,
        *job_options(
            test={"help": "Held-out edges to rank at the end; may be repeated. They never steer."},
            key_start=_HIDDEN,
            key_end=_HIDDEN,
            admit_after=_HIDDEN,
        ),
    ),
    plan=_plan,
)
