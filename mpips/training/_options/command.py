"""A kind of model that ``mpips train`` knows: its options, and what they come to."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from mpips.training._options.option import Option

if TYPE_CHECKING:
    from mpips.training._application import Application, Metrics
    from mpips.training._job import Job


class Plan(NamedTuple):
    """All that the training loop needs. ``settings`` is the application's own dataclass."""

    job: Job
    kind: type[Application]
    settings: Any


@dataclass(frozen=True)
class Command:
    name: str
    help: str
    example: str
    formats: tuple[str, ...]
    options: tuple[Option, ...]
    """Its own, and the shared ones that it takes."""
    plan: Callable[..., Plan]
    """Takes the ``Job`` and the values of its own options; raises ``OptionError`` on a clash."""
    report: Callable[[Job, Metrics], Iterable[str]] = lambda job, summary: ()
    """Gives the lines that the command line prints after the summary's numbers."""
