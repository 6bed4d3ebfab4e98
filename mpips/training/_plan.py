"""From the options that a user gives, in any of three ways, to the plan of a run."""

from __future__ import annotations

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from mpips.training import _shared_options as shared
from mpips.training._inheritance import Inherited, inherit
from mpips.training._model import FEATURES, Model
from mpips.training._option import Option, OptionError, Role, Settings
from mpips.training._shared_options import column_options, options_of
from mpips.training._source import Source


@dataclass(frozen=True)
class Plan:
    """All that the loop needs to know of what the user has asked for."""

    kind: type[Model]
    """The class that names the command."""
    model: type[Model]
    """Its variant, which trains."""
    options: dict[str, Option]
    settings: Settings
    """The parsed values. ``data``, ``valid`` and ``test`` are a ``Source`` each."""
    inherited: Inherited
    workers: int | None = None
    """Those of the job that --plan describes, in place of this job's."""

    @property
    def recorded(self) -> dict[str, Any]:
        """The settings that a run's record keeps."""
        return {
            name: option.recorded(getattr(self.settings, name))
            for name, option in self.options.items()
            if option.role is not Role.LAUNCHES
        }

    @property
    def epochs(self) -> int | None:
        """--epochs, or else what the run that this one continues has found."""
        return self.settings.epochs or self.inherited.epochs

    @property
    def reads_features(self) -> bool:
        return self.kind.formats == FEATURES

    @property
    def column_roles(self) -> dict[str, Any]:
        """The arguments of ``Columns`` that were given."""
        names = (option.name for option in column_options(self.kind))
        return {name: value for name in names if (value := getattr(self.settings, name))}


def make_plan(kind: type[Model], given: Mapping[str, Any], needs_out: bool = True) -> Plan:
    """Options that are ``given`` win over a config file's, and those over a continued run's."""
    options = options_of(kind)
    named = _by_name(options, given, f"mpips.train({kind.name!r})")
    if config := shared.CONFIG.parse(named.get("config")):
        named = _by_name(options, _read_config(config), config) | named
    inherited = inherit(kind, named) if "continue_from" in named else Inherited({})
    named |= inherited.options
    settings = Settings(**{name: each.parse(named.get(name)) for name, each in options.items()})
    if needs_out and settings.out is None:
        raise OptionError("--out DIR is missing; it names the folder for the model")
    reading = {option.name: getattr(settings, option.name) for option in shared.READING}
    for name in shared.INPUTS:
        setattr(settings, name, Source.of(getattr(settings, name), settings.format, **reading))
    _complete(settings)
    _check(settings)
    _refuse_unsupported(kind, options, settings)
    plan = Plan(kind, kind.variant(settings), options, settings, inherited)
    _refuse_unsupported(plan.model, options, settings)
    _check_columns(plan)
    return plan


def _by_name(options: dict[str, Option], given: Mapping[str, Any], origin: str) -> dict[str, Any]:
    """Return what is ``given`` under the options' own names. ``origin`` is for the message."""
    named = {}
    for spelled, value in given.items():
        name = spelled.lower().replace("-", "_")
        negated = options.get(name.removeprefix("no_"))
        if name not in options and negated and negated.negatable:
            name, value = negated.name, None if value is None else not negated.parse(value)
        if name not in options:
            close = get_close_matches(name, options, 1)
            advice = f"did you mean {close[0]!r}?" if close else "see the command's --help"
            raise OptionError(f"{origin} sets {spelled!r}, which is no option here; {advice}")
        if value is not None:
            named[name] = value
    return named


def _read_config(path: str) -> dict[str, Any]:
    try:
        settings = tomllib.loads(Path(path).read_text("utf-8-sig"))
    except OSError as error:
        raise OptionError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise OptionError(f"{path} is not TOML: {error}") from None
    for name, value in settings.items():
        if isinstance(value, dict) or name == "config":
            raise OptionError(
                f"{path} sets {name!r}, which is no option here; "
                "write one `flag = value` a line, with no [sections]"
            )
    return settings


def _complete(settings: Settings) -> None:
    settings.filter = sum(settings.filter, ())
    if (settings.key_start, settings.key_end) != (None, None):
        settings.key_start = start = settings.key_start or 0
        settings.key_end = end = 2**64 if settings.key_end is None else settings.key_end
        if start >= end:
            raise OptionError(f"--key-start {start} must be below --key-end {end}")


def _check(settings: Settings) -> None:
    if not settings.data:
        raise OptionError("there is no DATA to train on; name a file, a folder or a glob")
    if settings.valid and settings.valid_share is not None:
        raise OptionError("--valid and --valid-share both name the validation rows; give one")
    if settings.valid_share == 0 and asks_to_stop_early(settings):
        raise OptionError(
            "--patience and --min-gain need validation rows, and --valid-share 0 leaves none"
        )
    if settings.refit and (settings.valid or settings.continue_from):
        raise OptionError("--refit goes with neither --valid nor --continue-from; leave it out")
    for other in ("init_from", "init_vectors"):
        if settings.continue_from and getattr(settings, other, None):
            flag = f"--{other.replace('_', '-')}"
            raise OptionError(f"--continue-from and {flag} both say where to start; give one")


def asks_to_stop_early(settings: Settings) -> bool:
    return bool(settings.patience) or settings.min_gain is not None


def _refuse_unsupported(kind: type[Model], options: dict[str, Option], settings: Settings) -> None:
    for name, reason in kind.unsupported.items():
        if (value := getattr(settings, name)) and value != options[name].default:
            raise OptionError(f"{reason}; leave out {options[name].flag}")


def _check_columns(plan: Plan) -> None:
    settings, roles = plan.settings, plan.column_roles
    data, format, labelled = settings.data, settings.format, plan.kind.labelled
    flag = plan.options[next(iter(roles), "format")].flag
    if data.is_matrix:
        if not plan.reads_features:
            raise OptionError("a matrix is for linear and fm; give a table with named columns")
        if roles or format:
            raise OptionError(f"{flag} is for files and tables, and (X, y) has no named columns")
        if labelled and not data.label:
            raise OptionError("a matrix has no labels; give (X, y)")
    elif plan.reads_features:
        if labelled and data.label:
            if (settings.label or data.label) != data.label:
                raise OptionError("(X, y) has its labels in y; leave out label=, or give one table")
            settings.label = data.label
        if labelled and not settings.label and (roles or format == "table"):
            flag += "" if roles else " table"
            raise OptionError(f"{flag} needs --label COLUMN, the column to predict")
        if plan.column_roles and format not in (None, "table"):
            raise OptionError(f"{flag} reads a table with named columns, not --format {format}")
