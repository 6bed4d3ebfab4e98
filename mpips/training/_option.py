"""One option, and the values of a set of them."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from types import SimpleNamespace
from typing import Any

from mpips.errors import InputError
from mpips.training.values import DATA, SWITCH, Value


class OptionError(InputError):
    """An option is unknown, lacks its value, or does not go with another."""


class Role(Enum):
    """What an option is to a run. Its record, its resuming and its heirs all follow from this."""

    DEFINES = auto()
    """It says what the stored numbers mean. No resumed or continued run may change it."""
    TUNES = auto()
    """It shapes what is learned. A resumed run must repeat it; a continued one may override it."""
    STEERS = auto()
    """Like ``TUNES``, but a resumed run may change it too: --epochs, or a bound on memory."""
    LAUNCHES = auto()
    """It concerns one launch, and is neither recorded nor inherited."""


@dataclass(frozen=True)
class Option:
    """``name`` is the Python keyword and the name in a config file; the flag has dashes for ``_``.

    With no ``default``, its value is None until ``Run.choose`` gives it one.
    """

    name: str
    value: Value
    help: str
    default: Any = None
    role: Role = Role.DEFINES
    repeats: bool = False
    """Whether it may be given several times, or as a list. Its value is then a tuple."""

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def negatable(self) -> bool:
        """Whether it is a switch that also has the flag ``--no-NAME``."""
        return self.value is SWITCH and self.default is not False

    def parse(self, given: Any) -> Any:
        """Return the value that ``given`` stands for; None stands for the default."""
        given = self.default if given is None else given
        if given is None:
            return () if self.repeats else None
        if self.value is DATA:
            return given
        several = isinstance(given, Iterable) and not isinstance(given, str)
        several = several and not self.value.takes_list
        if several and not self.repeats:
            raise OptionError(f"{self.flag} is given a list; it takes one value")
        if isinstance(given, set):
            given = sorted(given, key=str)  # each rank's set has an order of its own
        try:
            parsed = tuple(map(self.value.parse, given if several else [given]))
        except ValueError as error:
            raise OptionError(f"{self.flag}: {error}") from None
        return parsed if self.repeats else parsed[0]

    def recorded(self, value: Any) -> Any:
        """Return a parsed ``value`` as the run's record holds it."""
        if value is None:
            return None
        return list(map(self.value.record, value)) if self.repeats else self.value.record(value)

    def spelled(self, recorded: Any) -> str:
        """Return the flag that gives the option a ``recorded`` value."""
        if self.value is SWITCH:
            return self.flag if recorded else f"--no-{self.flag[2:]}"
        return (
            f"{self.flag} {recorded:.3g}"
            if isinstance(recorded, float)
            else (f"{self.flag} {shown(recorded)}")
        )


def shown(recorded: Any) -> str:
    """Return a recorded value for a message."""
    if isinstance(recorded, list):  # of columns, or of pairs of them
        recorded = ",".join(":".join(s) if isinstance(s, list) else str(s) for s in recorded)
    return "unset" if recorded in (None, "") else str(recorded)


class Settings(SimpleNamespace):
    """The value of each option, as an attribute."""
