"""For the models that are not yet written against ``mpips.training``."""

from typing import Any

from mpips._answers.model import load


def scorer_of(saved: Any) -> Any:
    return getattr(load(saved.path)._trained, "scorer", None)
