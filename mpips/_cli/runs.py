"""Opens the run that a command is about."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

import mpips

if TYPE_CHECKING:
    from mpips._answers.model import Model


def open_run(folder: Path, tag: str | None = None) -> Model:
    """Under ``mpips.training.main`` it is one of the script's own model."""
    return mpips.load(folder, tag, model=click.get_current_context().obj)
