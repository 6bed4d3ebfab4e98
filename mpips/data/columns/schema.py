"""What each column of a table is, as decided from the training data and saved with the model."""

import json
from dataclasses import dataclass, field, fields
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from mpips.data.columns.bins import Levels, lowered_for_float32
from mpips.data.columns.ids import Spelling

# A change to the keys that a saved feature gives must raise it, and keep the old keys in legacy.py.
VERSION = 2
BINNED = ("number", "time", "duration")
BAGS = ("list", "text", "matrix")


class Feature(NamedTuple):
    """How one column is read."""

    name: str
    kind: str  # "category", or one of BINNED or BAGS
    spelling: Spelling | None = None  # of its ids; a number that has one gives its own key too
    key_name: str = ""  # what its keys are named after, if it shares another column's ids
    levels: Levels = ()  # none if it has no bins; those of times are in seconds
    scale: tuple[float, ...] = ()  # if its value is a feature: the mean, deviation and limits
    key_values: tuple[float, ...] = (1.0, 1.0)  # of its own key, and of its bins
    cycles: tuple[str, ...] = ()  # "hour" and "weekday", as far as it gives them
    span: tuple[float, ...] = ()  # the first and last time seen, of a time or a Unix time
    date_order: str = "?"
    separator: str = ""  # of a list in text
    width: int = 0  # of a matrix
    used: bool = True  # false if it is read only to be crossed
    optional: bool = False  # whether some training data lacked it
    blank: bool = False  # whether it was empty in all sampled rows
    constant: str = ""  # the one word that it held at first; among later numbers it is a gap
    unknown: float = 0.0  # the share of its keys in new rows that training is not expected to know
    version: int = VERSION

    @property
    def prefix(self) -> str:
        return f"{self.key_name or self.name}="

    @property
    def edges(self) -> tuple[float, ...]:
        """What a value is compared with, to find its finest bin."""
        edges = self.levels[0] if self.levels else ()
        return edges if self.version == 1 else lowered_for_float32(edges)

    @property
    def has_edges(self) -> bool:
        return bool(self.levels and self.levels[0])


_DEFAULTS = {**Feature._field_defaults, "version": None}


@dataclass(frozen=True)
class Schema:
    features: tuple[Feature, ...]
    crosses: tuple[tuple[str, ...], ...]
    classes: tuple[str, ...] | None
    rows: int
    entries: int  # about how many codes a row takes in memory
    is_sorted: bool  # whether the labels come in runs
    unused: tuple[str, ...] = field(compare=False)
    lines: tuple[str, ...] = field(compare=False)
    warnings: tuple[str, ...] = field(compare=False)

    @cached_property
    def text(self) -> str:
        """Its JSON. A run's record is often copied, which for one string costs nothing."""
        saved = {part.name: getattr(self, part.name) for part in fields(self)}
        return json.dumps({**saved, "features": list(map(_changed_fields, self.features))})


@lru_cache(maxsize=2)
def schema_from(text: str) -> Schema:
    values = {name: _tuples(value) for name, value in json.loads(text).items()}
    values["features"] = tuple(map(_feature, values["features"]))
    vars(schema := Schema(**values))["text"] = text
    return schema


def _changed_fields(feature: Feature) -> dict[str, Any]:
    """Defaults are left out, so they must never change."""
    changed = {name: it for name, it in feature._asdict().items() if it != _DEFAULTS.get(name)}
    return changed | {"spelling": feature.spelling._asdict()} if feature.spelling else changed


def _feature(saved: dict[str, Any]) -> Feature:
    values = {name: _tuples(value) for name, value in saved.items()}
    if "spelling" in values:
        values["spelling"] = Spelling(**values["spelling"])
    return Feature(**values)


def _tuples(value: Any) -> Any:
    if not isinstance(value, list | tuple):
        return value
    is_nested = value and isinstance(value[0], list | tuple)
    return tuple(map(tuple, value)) if is_nested else tuple(value)
