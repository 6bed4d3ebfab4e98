"""Finds the model of a saved run, and the application that made it."""

import os
from pathlib import Path
from typing import Any

from mpips._checkpoint import SavedModel, load
from mpips._checkpoint.listing import list_steps
from mpips._models.kinds import KINDS
from mpips.errors import InputError
from mpips.training._application import Scorer
from mpips.training._position import Position
from mpips.training._validation import BEST_TAG


def chosen_tag(directory: str | os.PathLike[str]) -> str | None:
    """Return the tag of a validated run's best epoch, or None if its model is the newest."""
    if not list_steps(Path(directory)):
        return None  # it is a single checkpoint
    state = load(directory).states[0]
    return BEST_TAG if is_run(state) and Position.of(state["run"]).keeps_best else None


def run_record(state: dict[str, Any], directory: Path) -> dict[str, Any]:
    """Return what the training loop wrote into a worker's ``state``."""
    if not is_run(state):
        raise InputError(
            f"{directory} was not made by `mpips train`; read its tables with mpips.load"
        )
    return state["run"]


def scorer_of(saved: SavedModel) -> Scorer:
    state = saved.states[0]
    record = run_record(state, saved.path.parent)
    return KINDS[record["application"]].scorer(saved, record["settings"], state["app"])


def is_run(state: dict[str, Any]) -> bool:
    record = state.get("run")
    return isinstance(record, dict) and record.get("application") in KINDS
