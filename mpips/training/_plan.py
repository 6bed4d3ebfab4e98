"""From the options that a user gives, in any of three ways, to the plan of a run."""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from mpips._checkpoint import load
from mpips.data import Columns
from mpips.data.tables.names import folded
from mpips.errors import CheckpointError
from mpips.training import _option as shared
from mpips.training._model import FEATURES, Model
from mpips.training._option import OptionError, Role, Settings, shown
from mpips.training._source import Source
from mpips.training._stored import Stored

INPUTS = ("data", "valid", "test")
"""The settings that are a ``Source`` each."""
_DECIDE_THE_EPOCHS = {"epochs", "valid", "valid_share", "patience", "min_gain"}


class Plan:
    """All that the loop needs to know of what the user has asked for.

    Options that are ``given`` win over a config file's, and those over a continued run's.
    ``kind`` is the class that names the command, and ``model`` its variant, which trains.
    """

    workers: int | None = None
    """Those of the job that --plan describes, in place of this job's."""
    epochs: int | None = None
    """--epochs, or else how many the last validated day of a continued run found best."""
    old_format: str | None = None
    """Of the continued run's rows of features."""

    def __init__(self, kind: type[Model], given: Mapping[str, Any], needs_out: bool = True) -> None:
        self.kind, self.options = kind, shared.options_of(kind)
        self.reads_features = kind.formats == FEATURES
        self.overrides: list[str] = []
        """Words for each option of the continued run that is given another value."""
        named = self._by_name(given, f"mpips.train({kind.name!r})")
        if config := shared.CONFIG.parse(named.get("config")):
            named = self._by_name(_read_config(config), config) | named
        if "continue_from" in named:
            self._inherit(named)
        parsed = {name: option.parse(named.get(name)) for name, option in self.options.items()}
        if needs_out and parsed["out"] is None:
            raise OptionError("--out DIR is missing; it names the folder for the model")
        reading = {option.name: parsed[option.name] for option in shared.READING}
        parsed |= {name: Source.of(parsed[name], parsed["format"], **reading) for name in INPUTS}
        self.settings = settings = Settings(**parsed)
        self.epochs = settings.epochs or self.epochs
        self.asks_to_stop_early = bool(settings.patience) or settings.min_gain is not None
        settings.filter = sum(settings.filter, ())
        self._check_together()
        self.model = kind.variant(settings)
        self.unsupported = {**kind.unsupported, **self.model.unsupported}
        for name, reason in self.unsupported.items():
            if (value := getattr(settings, name)) and value != self.options[name].default:
                raise OptionError(f"{reason}; leave out {self.options[name].flag}")
        self._check_columns()

    @property
    def recorded(self) -> dict[str, Any]:
        """The settings that a run's record keeps."""
        kept = (option for option in self.options.values() if option.role is not Role.LAUNCHES)
        return {it.name: it.recorded(getattr(self.settings, it.name)) for it in kept}

    @property
    def column_roles(self) -> dict[str, Any]:
        """The arguments of ``Columns`` that were given."""
        names = (option.name for option in shared.column_options(self.kind))
        return {name: value for name in names if (value := getattr(self.settings, name))}

    def _by_name(self, given: Mapping[str, Any], origin: str) -> dict[str, Any]:
        """Return what is ``given`` under the options' own names. ``origin`` is for the message."""
        named = {}
        for spelled, value in given.items():
            name = spelled.lower().replace("-", "_")
            if name not in self.options:
                negated = self.options.get(name.removeprefix("no_"))
                if not (negated and negated.negatable):
                    close = get_close_matches(name, self.options, 1)
                    fix = f"did you mean {close[0]!r}?" if close else "see the command's --help"
                    raise OptionError(f"{origin} sets {spelled!r}, which is no option here; {fix}")
                name, value = negated.name, None if value is None else not negated.parse(value)
            if value is not None:
                named[name] = value
        return named

    def _inherit(self, named: dict[str, Any]) -> None:
        """Add to ``named`` the options of the run of --continue-from."""
        folder, out = Path(str(named["continue_from"])), Path(str(named.get("out")))
        try:
            saved = load(folder)
        except CheckpointError:
            # A run that has saved once no longer needs the old one, which may have been deleted.
            if folder.exists() or not any(out.glob("step-*")):
                raise
            saved = load(out)
        old = Stored(saved.states, self.kind, folder)._record
        self.old_format = old.format
        if not (old.settings["epochs"] or named.keys() & _DECIDE_THE_EPOCHS):
            found = old.chosen.get("epochs") or old.epochs_done
            self.epochs = (old.validation.best_epoch if old.validation else found) or None
        for name, option in self.options.items():
            if option.role is Role.LAUNCHES:
                continue
            given = named.get(name)
            named[name] = before = old.settings[name]
            if given is None or (now := option.recorded(option.parse(given))) == before:
                continue
            if option in shared.COLUMN_KINDS and _are_unused(set(now) - set(before), old.columns):
                named[name] = list(dict.fromkeys(before + now))
            # Each format makes its keys in its own way. The old one may have been detected.
            elif option.role is not Role.DEFINES and not (name == "format" and old.format):
                named[name] = given
                self.overrides += [f"{option.flag} is {given}, and was {shown(before)} in {folder}"]
            elif now != (used := old.format if name == "format" else old.chosen.get(name, before)):
                raise OptionError(
                    f"{option.flag} cannot change in a continued run, and was {shown(used)} in "
                    f"{folder}; leave it out, or start from that model with --init-from"
                )

    def _check_together(self) -> None:
        settings = self.settings
        if (settings.key_start, settings.key_end) != (None, None):
            settings.key_start = start = settings.key_start or 0
            settings.key_end = end = 2**64 if settings.key_end is None else settings.key_end
            if start >= end:
                raise OptionError(f"--key-start {start} must be below --key-end {end}")
        if not settings.data:
            raise OptionError("there is no DATA to train on; name a file, a folder or a glob")
        if settings.valid and settings.valid_share is not None:
            raise OptionError("--valid and --valid-share both name the validation rows; give one")
        if settings.valid_share == 0 and self.asks_to_stop_early:
            raise OptionError(
                "--patience and --min-gain need validation rows, and --valid-share 0 leaves none"
            )
        if settings.refit and (settings.valid or settings.continue_from):
            raise OptionError("--refit goes with neither --valid nor --continue-from; leave it out")
        for other in ("init_from", "init_vectors"):
            if settings.continue_from and getattr(settings, other, None):
                flag = self.options[other].flag
                raise OptionError(f"--continue-from and {flag} both say where to start; give one")

    def _check_columns(self) -> None:
        settings, roles = self.settings, self.column_roles
        data, format, labelled = settings.data, settings.format, self.kind.labelled
        flag = self.options[next(iter(roles), "format")].flag
        if data.is_matrix:
            if not self.reads_features:
                raise OptionError("a matrix is for linear and fm; give a table with named columns")
            if roles or format:
                raise OptionError(f"{flag} is for files and tables; (X, y) has no named columns")
            if labelled and not data.label:
                raise OptionError("a matrix has no labels; give (X, y)")
        elif self.reads_features:
            if labelled and data.label and settings.label not in (None, data.label):
                raise OptionError("(X, y) has its labels in y; leave out label=, or give one table")
            if labelled:
                settings.label = settings.label or data.label
                if not settings.label and (roles or format == "table"):
                    flag += "" if roles else " table"
                    raise OptionError(f"{flag} needs --label COLUMN, the column to predict")
            if self.column_roles and format not in (None, "table"):
                raise OptionError(f"{flag} reads a table with named columns, not --format {format}")


def _read_config(path: str) -> dict[str, Any]:
    import tomllib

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


def _are_unused(named: set[str], columns: dict[str, Any] | None) -> bool:
    """Say whether a model with these ``columns`` has no keys of any that are ``named``."""
    names = set(map(folded, re.split("[,:]", ",".join(named))))
    features = Columns.from_json(columns)._decided.features if columns else ()
    return bool(columns) and not any(it.used and folded(it.name) in names for it in features)
