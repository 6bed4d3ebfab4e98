"""What saved models of ratings and of implicit feedback have in common."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar

from mpips._models.mf.ids import SIDES, Ids
from mpips._models.mf.pairs import Pairs
from mpips.errors import InputError
from mpips.training._application import Scorer
from mpips.training._ranking import Floats

if TYPE_CHECKING:
    from mpips._checkpoint import SavedModel
    from mpips.training._source import Source

SCORED_ROWS = 16384


class Factors(Scorer):
    """An item's score for a user rises with the dot product of its row and the user's query."""

    vector_tables = ("items", "users")
    first_factor: ClassVar[int] = 0
    """The column of a row at which its factors start."""
    history_format: ClassVar[str]

    def __init__(self, saved: SavedModel, settings: dict[str, Any], state: dict[str, Any]) -> None:
        super().__init__(saved, settings, state)
        self.users, self.items = saved["users"], saved["items"]

    def vectors(self, table: str) -> Ids:
        widths = dict(zip(SIDES, self.state.get("id_widths", (0, 0)), strict=True))
        return Ids(self.saved, table, widths[table], self.first_factor)

    def queries(self, users: Floats) -> Floats:
        """Return the query of each of some users' rows."""
        return users

    def scores(self, users: Floats, products: Floats) -> Floats:
        """Return what ``predict`` gives, from a row of dot products for each user."""
        return products

    @abstractmethod
    def fold_in(self, history: Pairs, repeats: Floats) -> Floats:
        """Return the rows that training would give these users. The model must know all items.

        Each pair's value is the sum of so many ``repeats``.
        """


def as_ratings(source: Source, format: str = "ratings") -> Source:
    """Return ``source``, set to one of the formats of rating tables."""
    if source.format not in (None, "ratings"):
        raise InputError(f"matrix factorization reads --format ratings, not {source.format}")
    source.format = format
    return source
