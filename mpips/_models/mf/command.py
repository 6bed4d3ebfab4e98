"""The options of ``mpips train mf``."""

from typing import Any

import mpips
from mpips.training import INIT_VECTORS, Model, Option, OptionError, Settings, values

_ALPHA = values.number(lambda alpha: 1e-3 <= alpha <= 1e6, "from 0.001 to 1e6")


class MF(Model):
    """Train matrix factorization on ratings, or with --implicit on clicks or purchases.

    DATA are tables of user, item and rating: Parquet files or delimited text, with or without a
    header. Ids may be numbers or text. With no --epochs it sets ratings aside, and stops when they
    no longer improve; --implicit takes 6 epochs.

    Example:
      mpiexec -n 4 mpips train mf ratings.csv --test test.csv --out run1
    """

    name = "mf"
    formats = ("ratings", "pairs")
    options = (
        Option(
            "implicit",
            values.SWITCH,
            "The rows are things that happened, with an optional count or weight in place of the "
            "rating. Learn to rank them above those that did not.",
            False,
        ),
        Option(
            "rank",
            values.whole(0, 1024, "K"),
            "Factors for each user and item; 0 fits biases alone.  "
            "[default: 32; with --implicit, from the data and the servers' memory]",
        ),
        Option.chosen("lr", "A constant learning rate, in place of one for each row and epoch."),
        Option.chosen(
            "l2",
            "Penalty on a row, for each of its ratings; with --implicit, on a row of mean size.",
            values.NON_NEGATIVE,
        ),
        Option.chosen("alpha", "With --implicit, the weight of a pair that happened.", _ALPHA),
        Option.chosen(
            "count_power",
            "With --implicit, a pair's weight grows as this power of the logarithm of its count.",
            values.number(lambda power: 0 <= power <= 4, "from 0 to 4"),
        ),
        Option.chosen(
            "balance",
            "With --implicit, how far the pairs of active users and popular items count less.",
            values.number(lambda balance: 0 <= balance <= 1, "from 0 to 1"),
        ),
        INIT_VECTORS,
    )

    @classmethod
    def variant(cls, settings: Settings) -> type[Model]:
        if not settings.implicit:
            if {settings.alpha, settings.count_power, settings.balance} != {None}:
                raise OptionError(
                    "--alpha, --balance and --count-power weigh pairs; add --implicit"
                )
            from mpips._models.mf.ratings import Ratings

            return Ratings
        if not isinstance(settings.consistency, mpips.ASP | None):
            raise OptionError("--implicit takes no steps; leave out --consistency")
        sets_aside = not settings.valid and (settings.valid_share or settings.patience)
        if settings.continue_from and sets_aside:
            raise OptionError("a continued run of --implicit cannot set pairs aside; give --valid")
        if settings.rank == 0:
            raise OptionError("--implicit has no biases, so it needs a --rank of 1 or more")
        from mpips._models.mf.als.model import Implicit

        return Implicit

    @classmethod
    def upgrade(cls, given: dict[str, Any], chosen: dict[str, Any], state: dict[str, Any]) -> None:
        if "exact_ids" not in state and given.get("rank") is not None:
            chosen["rank"], given["rank"] = given["rank"], None  # it may have been the default
        if "exact_ids" not in state and given["implicit"] and not given["epochs"]:
            chosen.setdefault("epochs", 12)  # the default of 0.2.0
        state |= {"exact_ids": False, "by_identity": False, "id_widths": [0, 0]} | state
