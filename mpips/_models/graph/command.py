"""The options of ``mpips train graph``."""

from functools import partial
from typing import Any

from mpips._models.graph.defaults import LARGEST_STEP
from mpips.training import INIT_VECTORS, Model, Option, OptionError, Role, Settings, values

_tunes, _steers = partial(Option, role=Role.TUNES), partial(Option, role=Role.STEERS)
_MOST_SCORES = 1 << 27  # of a step, in one direction


class Graph(Model):
    """Train embeddings of a graph's entities on a list of its edges.

    DATA are Parquet files or delimited text, with or without a header. Three columns are head,
    relation and tail; two are a plain graph. Ids are any text. With no --epochs it stops when
    held-out edges no longer improve.

    Example:
      mpiexec -n 4 mpips train graph train.tsv --valid valid.tsv --test test.tsv --out kg
    """

    name = "graph"
    formats = ("edges",)
    unsupported = dict.fromkeys(
        ["key_start", "key_end", "admit_after"],
        "every entity needs a row, under the hash of its name",
    )
    options = (
        Option(
            "model",
            values.choice("complex", "distmult", "transe", "dot"),
            "How an edge is scored.  [default: complex for three columns, dot for two]",
        ),
        Option("dim", values.whole(1, 4096), "Numbers in a row; even, for complex.", 256),
        _tunes(
            "negatives",
            values.whole(1, 1 << 16),
            "Entities that the edges of a batch are all scored against.",
            512,
        ),
        _tunes("lr", values.POSITIVE, "Adagrad's learning rate in the first epoch.", 0.25),
        Option.chosen("penalty", "N3: on the cubes in an edge's rows.", values.NON_NEGATIVE),
        _steers(
            "batch_size",
            values.whole(1, 1 << 16),
            "Edges between a worker's pull and its push.  [default: from the data's size]",
        ),
        _steers(
            "prefetch",
            values.SWITCH,
            "Fetch rows from other nodes a step ahead.  [default: from a million edges]",
        ),
        _tunes(
            "split_by",
            values.choice("edge", "pair"),
            "What is set aside together: an edge in both directions, or all edges between two "
            "entities.  [default: pair, if relations have inverses]",
        ),
        INIT_VECTORS,
    )

    @classmethod
    def variant(cls, settings: Settings) -> type[Model]:
        if (settings.batch_size or LARGEST_STEP) * settings.negatives > _MOST_SCORES:
            raise OptionError(f"--batch-size times --negatives must not pass {_MOST_SCORES:,}")
        if settings.max_rows and settings.max_rows < settings.negatives:
            raise OptionError(
                f"--max-rows must be at least the {settings.negatives} of --negatives"
            )
        from mpips._models.graph.training import GraphTraining

        return GraphTraining

    @classmethod
    def upgrade(cls, given: dict[str, Any], chosen: dict[str, Any], state: dict[str, Any]) -> None:
        if "model" in state:  # 0.2.0
            chosen["model"] = state.pop("model")
        state |= state.pop("format", {"version": 1, "by_identity": False} | state)
