"""A run as a checkpoint holds it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from mpips._checkpoint import SavedModel, open_model
from mpips.errors import CheckpointError, InputError
from mpips.training._model import Model
from mpips.training._option import OptionError, Settings, options_of
from mpips.training._record import Record, record_in
from mpips.training._validation import BEST_TAG

Saved = TypeVar("Saved", bound=SavedModel)


class Stored:
    """What ``Model.open``, ``Model.start`` and ``Run.earlier`` are given."""

    name: str
    """The model's; empty if the checkpoint is not of the training loop."""
    folder: Path
    """Of the run."""
    given: dict[str, Any]
    """The recorded value of each option; None if it was left open."""
    settings: Settings
    """Those, parsed, with what ``Run.choose`` gave the open ones."""
    state: dict[str, Any]
    """The first worker's ``state_dict()``."""
    workers: int
    """How many there were."""
    epochs: int
    """How often its model has passed over its rows."""
    tables: Any
    """The tables and arrays by name, and ``tables.names(keys)``. None in ``Run.earlier``."""

    def __init__(
        self, saved: Sequence[Any], kind: type[Model], folder: Path, tables: Any = None
    ) -> None:
        """It is the run of this ``kind`` whose workers have ``saved`` these states, if any."""
        self.folder, self.tables, self.workers = folder, tables, len(saved)
        self._saved, self._kind, self._options = saved, kind, options_of(kind)
        record, self.state = self._read(0) if saved else (Record("", {}, ""), {})
        self._record, self.name, self.given = record, record.application, dict(record.settings)
        self.epochs = record.epochs_done - record.search_epochs
        self.settings = Settings(**(recorded := record.settings | record.chosen))
        for name in recorded.keys() & self._options:
            with suppress(OptionError):  # a file that it names may be gone
                setattr(self.settings, name, self._options[name].parse(recorded[name]))

    def states(self, part: tuple[int, int] = (0, 1)) -> Iterator[dict[str, Any]]:
        """Yield the ``state_dict()`` of each worker, or from the ``i``-th on, of every ``n``-th."""
        return (self._read(worker)[1] for worker in range(part[0], self.workers, part[1]))

    def _read(self, worker: int) -> tuple[Record, dict[str, Any]]:
        """Return a worker's record and its model's state, both brought up to date."""
        record = record_in([state := self._saved[worker]]) or refuse_other_program(self.folder)
        if (name := record.application) != self._kind.name:
            raise OptionError(
                f"{self.folder} holds a run of `mpips train {name}`, not {self._kind.name}"
            )
        # A run from before an option existed has that option's default.
        defaults = {name: it.recorded(it.parse(None)) for name, it in self._options.items()}
        record.settings = defaults | record.settings
        self._kind.upgrade(record.settings, record.chosen, state["app"])
        return record, state["app"]


def refuse_other_program(folder: Path) -> Record:
    raise InputError(f"{folder} was not made by `mpips train`; read its tables with mpips.load")


def open_run(folder: Path, kind: type[Model]) -> Stored:
    """Open the model in any ``folder``. Only a run of this ``kind`` is brought up to date by it."""
    saved = open_kept(SavedModel, folder)
    if not (record := record_in(saved.states)):
        return Stored((), kind, folder, saved)
    if record.application != kind.name:
        kind = type(record.application, (Model,), {"name": record.application, "formats": ()})
    return Stored(saved.states, kind, saved.path.parent, saved)


def kept_tag(newest: SavedModel, folder: str | os.PathLike[str]) -> str | None:
    """Return the tag of the model in ``folder``, unless that is its ``newest`` checkpoint."""
    names_a_run = Path(folder).resolve() == newest.path.parent  # and not one checkpoint
    record = names_a_run and record_in(newest.states)
    return BEST_TAG if record and record.keeps_best else None


def open_kept(as_type: type[Saved], folder: str | os.PathLike[str]) -> Saved:
    """Open the model that a run keeps: its best epoch if it validates, or else its newest."""
    newest = open_model(as_type, folder)
    if not (tag := kept_tag(newest, folder)):
        return newest
    try:
        best = open_model(as_type, folder, tag)
        best_epoch = newest.states[0]["run"]["validation"]["best_epoch"]
        if best.states[0]["run"]["epochs_done"] < best_epoch:
            raise CheckpointError(f"{best.path} is an earlier one")
    except CheckpointError as error:
        raise CheckpointError(
            f"the best epoch of {folder} is lost: {error}. Restore it, or to use the last epoch, "
            f"name {newest.path}"
        ) from None
    return best
