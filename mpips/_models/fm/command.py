"""The options of ``mpips train fm``."""

from mpips._models.linear.command import LINEAR_PART, Linear
from mpips.training import Model, Option, Role, Settings, values


class FM(Linear):
    """Train a factorization machine on tables, or on LIBSVM or Criteo files.

    It adds to a linear model a term for each pair of features: their factors' dot product. With no
    --epochs it sets rows aside, and stops when they no longer improve.

    Example:
      mpiexec -n 4 mpips train fm 'logs/day-*.gz' --rank 16 --out run1
    """

    name = "fm"
    options = (
        Option("rank", values.whole(1, 1024, "K"), "Factors a feature.", 8),
        Option(
            "min_count",
            values.whole(1),
            "A feature gets factors once it has been in N batches of the first epoch.",
            5,
            Role.TUNES,
        ),
        Option.chosen("factor_lr", "Adagrad's learning rate for the factors."),
        Option.chosen("factor_beta", "Damps their first steps."),
        Option.chosen("factor_init", "The standard deviation of new factors."),
        Option.chosen(
            "factor_decay",
            "Penalty on a feature's factors each time it occurs, per unit of the batch's error.",
            values.NON_NEGATIVE,
        ),
        Option("factor_l2", values.NON_NEGATIVE, "A fixed penalty in its place.", role=Role.TUNES),
        *LINEAR_PART,
    )

    @classmethod
    def variant(cls, settings: Settings) -> type[Model]:
        from mpips._models.fm.training import FactorizationMachine

        return FactorizationMachine
