"""The options of ``mpips train deep``."""

from collections.abc import Sequence
from typing import Any

from mpips._models.linear.command import LINEAR_PART
from mpips.training import Model, Option, Settings, Supervised, values

_WIDTH, _MOST_LAYERS = values.whole(1, 4096), 8


def _widths(given: Any) -> tuple[int, ...]:
    is_list = isinstance(given, Sequence) and not isinstance(given, str)
    widths = given if is_list else str(given).split(",")
    if not 1 <= len(widths) <= _MOST_LAYERS:
        raise ValueError(f"give from 1 to {_MOST_LAYERS} widths, such as 256,256")
    return tuple(map(_WIDTH.parse, widths))


class Deep(Supervised):
    """Train a deep click model on tables, or on LIBSVM or Criteo files.

    Each value has a vector. A row's vectors, one for each column, and their pairwise products feed
    dense layers. A linear model is trained beside them, and held-out rows say how far to trust
    each. With no --epochs it stops when those rows no longer improve.

    Example:
      mpiexec -n 4 mpips train deep clicks/ --label click --group user --out ctr
    """

    name = "deep"
    options = (
        Option("dim", values.whole(1, 1024), "Numbers in a vector.  [default: from the data]"),
        Option(
            "layers",
            values.Value("N,N", _widths, takes_list=True),
            "Widths of the dense layers, such as 256,256.  [default: 128,64]",
        ),
        Option.chosen("vector_lr", "Adagrad's learning rate for the vectors."),
        Option.chosen(
            "vector_l2", "Penalty on sum v^2 / 2, from the second epoch.", values.NON_NEGATIVE
        ),
        Option.chosen(
            "vector_noise",
            "From then on, a step blurs a vector by this over the root of its count.",
            values.NON_NEGATIVE,
        ),
        Option.chosen("layer_lr", "Adam's learning rate for the layers."),
        *LINEAR_PART,
    )

    @classmethod
    def variant(cls, settings: Settings) -> type[Model]:
        from mpips._models.deep.training import DeepTraining

        return DeepTraining
