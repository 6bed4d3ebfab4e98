"""The options of ``mpips train mf``."""

from functools import partial
from typing import Any

import mpips
from mpips.training import INIT_VECTORS, Model, Option, OptionError, Role, Settings, values

_tunes = partial(Option, role=Role.TUNES)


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
        _tunes(
            "lr",
            values.POSITIVE,
            "A constant learning rate.  "
            "[default: for each row, falling with its count of ratings and each epoch]",
        ),
        _tunes(
            "l2",
            values.NON_NEGATIVE,
            "Penalty on a user's and an item's row, for each of their ratings.  "
            "[default: from the training error, and higher for rows with few ratings]  "
            "With --implicit, on a row with the mean number of pairs.  [default: by trials]",
        ),
        _tunes(
            "alpha",
            values.number(lambda alpha: 1e-3 <= alpha <= 1e6, "from 0.001 to 1e6"),
            "With --implicit, how much more a pair that happened counts than one that did not.  "
            "[default: by trials]",
        ),
        _tunes(
            "count_power",
            values.number(lambda power: 0 <= power <= 4, "from 0 to 4"),
            "With --implicit, a pair's weight grows as this power of the logarithm of its count.  "
            "[default: by trials]",
        ),
        _tunes(
            "balance",
            values.number(lambda balance: 0 <= balance <= 1, "from 0 to 1"),
            "With --implicit, how far the pairs of active users and popular items count less.  "
            "[default: from the data]",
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
