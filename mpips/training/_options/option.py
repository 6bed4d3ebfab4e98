"""One option, and how a set of them gets its values."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from mpips.training._option import OptionError as OptionError
from mpips.training._options.values import DATA, SWITCH, Value


@dataclass(frozen=True)
class Option:
    """``name`` is the Python keyword; its flag has dashes for the underscores."""

    name: str
    value: Value
    help: str
    default: Any = None
    repeats: bool = False
    """Whether it may be given several times, or as a list. Its value is then a tuple."""
    hidden: bool = False
    """Left out of the help, since the command takes only its default."""

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def negatable(self) -> bool:
        """Whether it is a switch that is on unless ``--no-NAME`` is given."""
        return self.value is SWITCH and self.default is True

    def parse(self, given: Any) -> Any:
        """Return the value that ``given`` stands for; None stands for the default."""
        given = self.default if given is None else given
        if given is None:
            return () if self.repeats else None
        if self.value is DATA:
            return given
        several = isinstance(given, Iterable) and not isinstance(given, str)
        if several and not self.repeats:
            raise OptionError(f"{self.flag} is given a list; it takes one value")
        if isinstance(given, set):
            given = sorted(given, key=str)  # each rank's set has an order of its own
        try:
            parsed = tuple(map(self.value.parse, given if several else [given]))
        except ValueError as error:
            raise OptionError(f"{self.flag}: {error}") from None
        return parsed if self.repeats else parsed[0]


def by_name(options: Sequence[Option], given: Mapping[str, Any], origin: str) -> dict[str, Any]:
    """Return what is ``given`` under the options' own names. ``origin`` is for the message."""
    known = {option.name: option for option in options}
    named = {}
    for spelled, value in given.items():
        name = spelled.lower().replace("-", "_")
        negated = known.get(name.removeprefix("no_"))
        if name not in known and negated and negated.negatable:
            name, value = negated.name, None if value is None else not negated.parse(value)
        if name not in known:
            close = get_close_matches(name, known, 1)
            advice = f"did you mean {close[0]!r}?" if close else "see the command's --help"
            raise OptionError(f"{origin} sets {spelled!r}, which is no option here; {advice}")
        if value is not None:
            named[name] = value
    return named
