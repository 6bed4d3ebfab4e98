"""The kinds of model that ``mpips train`` knows. Each is imported only when it is asked for."""

from __future__ import annotations

from collections.abc import Callable
from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from mpips.training._application import Scorer
    from mpips.training._options import Command


class Kind(NamedTuple):
    """Where a kind's ``Command`` and its ``Scorer`` are, as ``module:name`` in this package."""

    command_name: str
    scorer_name: str

    @property
    def command(self) -> Command:
        return resolve_name(f"mpips._models.{self.command_name}")

    @property
    def scorer(self) -> Callable[..., Scorer]:
        return resolve_name(f"mpips._models.{self.scorer_name}")


KINDS = {
    "linear": Kind("linear.command:LINEAR", "linear.model:Model"),
    "fm": Kind("linear.command:FM", "linear.model:Model"),
    "mf": Kind("mf.command:MF", "mf.model:open_factors"),
    "graph": Kind("graph.command:COMMAND", "graph.model:Model"),
    "lda": Kind("lda.command:COMMAND", "lda.model:Model"),
}
