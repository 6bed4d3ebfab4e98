"""``--continue-from``: the options that a run takes over from the one that it continues."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from mpips.errors import CheckpointError
from mpips.training._model import Model
from mpips.training._option import OptionError, Role, shown
from mpips.training._record import Record
from mpips.training._shared_options import COLUMN_KINDS, options_of

_DECIDE_THE_EPOCHS = {"epochs", "valid", "valid_share", "patience", "min_gain"}


class Inherited(NamedTuple):
    options: dict[str, Any]
    overrides: tuple[str, ...] = ()
    """Words for each option that is given another value."""
    epochs: int | None = None
    """If no day has given --epochs: how many the last validated one found best."""
    format: str | None = None
    """Of the old run's rows of features."""


def inherit(kind: type[Model], given: Mapping[str, Any]) -> Inherited:
    from mpips._checkpoint import load
    from mpips.training._stored import read_run

    folder, out = Path(str(given["continue_from"])), given.get("out")
    try:
        saved = load(folder)
    except CheckpointError:
        # A run that has saved once no longer needs the old one, which may have been deleted.
        if folder.exists() or out is None or not any(Path(str(out)).glob("step-*")):
            raise
        saved = load(str(out))
    record, old = read_run(saved.states, kind, folder)
    taken, overrides = {}, []
    for name, option in options_of(kind).items():
        if option.role is Role.LAUNCHES:
            continue
        before = old.given[name]
        if name not in given:
            taken[name] = before
            continue
        # Each format makes its keys in its own way. The old one may have been detected.
        is_fixed = option.role is Role.DEFINES or (name == "format" and record.format)
        now = option.recorded(option.parse(given[name]))
        used = record.format if name == "format" else old.chosen.get(name, before)
        if option in COLUMN_KINDS and _adds_only_new_columns(now, before, record):
            taken[name] = list(dict.fromkeys(before + now))
            continue
        if is_fixed and now not in (before, used):
            raise OptionError(
                f"{option.flag} cannot change in a continued run, and was {shown(used)} in "
                f"{folder}; leave it out, or start from that model with --init-from"
            )
        if is_fixed:
            taken[name] = before
        elif now != before:
            overrides.append(f"{option.flag} is {given[name]}, and was {shown(before)} in {folder}")
    epochs = None
    if not (old.given["epochs"] or given.keys() & _DECIDE_THE_EPOCHS):
        found = old.chosen.get("epochs") or record.epochs_done
        epochs = (record.validation.best_epoch if record.validation else found) or None
    return Inherited(taken, tuple(overrides), epochs, record.format)


def _adds_only_new_columns(now: list[str], before: list[str], old: Record) -> bool:
    from mpips.data import Columns
    from mpips.data.tables.names import folded

    if not old.columns:
        return False
    features = Columns.from_json(old.columns)._decided.features
    added = ",".join(item for item in now if item not in before)
    named = set(map(folded, re.split("[,:]", added)))
    return not any(folded(feature.name) in named for feature in features if feature.used)
