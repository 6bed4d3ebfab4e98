"""A run as a checkpoint holds it."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from mpips._checkpoint import SavedModel, open_model
from mpips.errors import CheckpointError, InputError
from mpips.training._model import Model
from mpips.training._option import OptionError, Settings
from mpips.training._record import Record, is_run, upgrade
from mpips.training._shared_options import options_of
from mpips.training._validation import BEST_TAG

Saved = TypeVar("Saved", bound=SavedModel)


@dataclass(frozen=True)
class Stored:
    """What ``Model.open``, ``Model.start`` and ``Run.earlier`` are given."""

    name: str
    """The model's; empty if the checkpoint is not of the training loop."""
    folder: Path
    """Of the run."""
    given: dict[str, Any]
    """The recorded value of each option; None if it was left open."""
    chosen: dict[str, Any]
    """What ``Run.choose`` gave those that were left open."""
    settings: Settings
    """Both together, parsed."""
    state: dict[str, Any]
    """The first worker's ``state_dict()``."""
    states: Sequence[dict[str, Any]]
    """Each worker's, read when it is asked for."""
    epochs: int
    """How often its model has passed over its rows."""
    tables: Any = None
    """The tables and arrays by name, and ``tables.names(keys)``. None in ``Run.earlier``."""


class _States(Sequence[dict[str, Any]]):
    def __init__(self, saved: Sequence[Any], convert: Callable[[Any], dict[str, Any]]) -> None:
        self._saved, self._convert = saved, convert

    def __len__(self) -> int:
        return len(self._saved)

    def __getitem__(self, worker: Any) -> Any:
        return self._convert(self._saved[worker])


def record_of(state: dict[str, Any], folder: Path) -> Record:
    """Return what the loop wrote into a worker's ``state``."""
    if not is_run(state):
        raise InputError(f"{folder} was not made by `mpips train`; read its tables with mpips.load")
    return upgrade(state["run"])


def read_run(
    states: Sequence[Any], kind: type[Model], folder: Path, tables: Any = None
) -> tuple[Record, Stored]:
    """Return the run of this ``kind`` whose workers have saved ``states``."""
    options = options_of(kind)
    defaults = {name: option.recorded(option.parse(None)) for name, option in options.items()}

    def read(state: dict[str, Any]) -> tuple[Record, dict[str, Any]]:
        record = record_of(state, folder)
        if record.application != kind.name:
            raise OptionError(
                f"{folder} holds a run of `mpips train {record.application}`, not {kind.name}"
            )
        # A run from before an option existed has that option's default.
        record.settings = defaults | record.settings
        kind.upgrade(record.settings, record.chosen, state["app"])
        return record, state["app"]

    record, state = read(states[0])
    given, settings = dict(record.settings), record.settings | record.chosen
    for name in settings.keys() & options:
        with suppress(OptionError):  # a file that it names may be gone
            settings[name] = options[name].parse(settings[name])
    others = _States(states, lambda state: read(state)[1])
    epochs = record.epochs_done - record.search_epochs
    values = given, dict(record.chosen), Settings(**settings)
    return record, Stored(kind.name, folder, *values, state, others, epochs, tables)


def open_run(folder: Path, kind: type[Model]) -> tuple[Record | None, Stored]:
    """Open the model in any ``folder``. Only a run of this ``kind`` is brought up to date by it."""
    saved = open_kept(SavedModel, folder)
    if not is_run(state := saved.states[0]):
        return None, Stored("", folder, {}, {}, Settings(), {}, (), 0, saved)
    if (name := state["run"]["application"]) != kind.name:
        kind = type(name, (Model,), {"name": name, "formats": ()})
    return read_run(saved.states, kind, saved.path.parent, saved)


def kept_tag(newest: SavedModel, folder: str | os.PathLike[str]) -> str | None:
    """Return the tag of the model in ``folder``, unless that is its ``newest`` checkpoint."""
    if Path(folder).resolve() != newest.path.parent or not newest.states:
        return None  # it names one checkpoint
    return (
        BEST_TAG if is_run(state := newest.states[0]) and upgrade(state["run"]).keeps_best else None
    )


def open_kept(as_type: type[Saved], folder: str | os.PathLike[str]) -> Saved:
    """Open the model that a run keeps: its best epoch if it validates, or else its newest."""
    newest = open_model(as_type, folder)
    if not (tag := kept_tag(newest, folder)):
        return newest
    try:
        best = open_model(as_type, folder, tag)
        if (
            best.states[0]["run"]["epochs_done"]
            < newest.states[0]["run"]["validation"]["best_epoch"]
        ):
            raise CheckpointError(f"{best.path} is an earlier one")
    except CheckpointError as error:
        raise CheckpointError(
            f"the best epoch of {folder} is lost: {error}. Restore it, or to use the last epoch, "
            f"name {newest.path}"
        ) from None
    return best
