"""A kind of model that ``mpips train`` knows: its options, and what they come to."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from mpips.training._options import common
from mpips.training._options.config import read_config
from mpips.training._options.inheritance import Inherited, inherit
from mpips.training._options.option import Option, OptionError, by_name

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

    @property
    def all_options(self) -> tuple[Option, ...]:
        formats = common.format_option(self.formats)
        return (common.DATA, *self.options, formats, common.SKIP_BAD_LINES)

    def resolve(self, given: Mapping[str, Any], needs_out: bool = True) -> Plan:
        """Return what the options come to. Those ``given`` win over those of a config file."""
        options = self.all_options
        named = by_name(options, given, f"mpips.train({self.name!r})")
        if config := common.CONFIG.parse(named.get("config")):
            named = by_name(options, read_config(config), config) | named
        named, overrides, found_epochs = (
            inherit(self.name, options, named) if "continue_from" in named else Inherited(named)
        )
        parsed = {option.name: option.parse(named.get(option.name)) for option in options}
        if needs_out and parsed["out"] is None:
            raise OptionError("--out DIR is missing; it names the folder for the model")
        job = common.take_job(parsed, has_columns=common.COLUMNS[0] in options)
        return self.plan(replace(job, overrides=overrides, found_epochs=found_epochs), **parsed)
