"""The options of one model's ``train`` command."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mpips.training import _shared_options as shared
from mpips.training._model import FEATURES

if TYPE_CHECKING:
    from mpips.training._model import Model
    from mpips.training._option import Option


def options_of(kind: type[Model]) -> dict[str, Option]:
    """Return them by name, in the order of the help: its own, and then those of all models."""
    own = {option.name: option for option in (shared.DATA, *kind.options)}
    others = (
        *column_options(kind),
        *shared.TRAINING,
        *shared.VALIDATION,
        shared.format_option(kind.formats),
        *shared.READING,
        *shared.TABLES,
        *shared.RUN,
        shared.CONFIG,
        shared.QUIET,
    )
    return own | {option.name: option for option in others if option.name not in own}


def column_options(kind: type[Model]) -> tuple[Option, ...]:
    """Return those that are arguments of ``Columns``."""
    if kind.formats != FEATURES:
        return ()
    return (*shared.LABELS, *shared.COLUMNS) if kind.labelled else shared.COLUMNS
