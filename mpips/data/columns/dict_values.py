"""Python's values, and the keys of dicts, as the cells and the columns that a file would have."""

import logging
import sys
from collections.abc import Mapping, Sequence, Set
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from difflib import get_close_matches
from enum import Enum
from itertools import chain
from typing import Any
from unicodedata import normalize
from uuid import UUID

import numpy as np

from mpips._kernels.readers.cells import VERSION_1
from mpips.data.columns.ids import ROUNDED
from mpips.data.columns.schema import Feature
from mpips.data.columns.unicode import plain
from mpips.data.columns.values import cells_of
from mpips.data.columns.words import word_cells
from mpips.data.tables.arrow import cells_from, pa
from mpips.data.tables.names import find_column, folded
from mpips.errors import InputError

log = logging.getLogger("mpips")

_TIMES = datetime, time, timedelta, np.datetime64, np.timedelta64
_WRITTEN_AS_IN_FILES = {date, datetime, time, timedelta, UUID, np.bool_}
_MOST_OTHER_KEYS = 10_000  # that are remembered


def is_list(value: Any) -> bool:
    if value is None or isinstance(value, (str, int, float, bytes, Mapping)):
        return False
    return hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0


class DictValues:
    """What the kernel asks about all but the commonest keys and values; see its stub."""

    def __init__(self, features: Sequence[Feature], others: Sequence[str]) -> None:
        self._features = features
        self.places: dict[Any, int] = dict.fromkeys(others, -1)
        self.places |= {feature.name: place for place, feature in enumerate(features)}
        self._spellings = {folded(feature.name): place for place, feature in enumerate(features)}
        self._names = frozenset(self.places)
        self._last_keys: dict[int, Any] = {}

    def as_dict(self, row: Any) -> dict[Any, Any]:
        if not isinstance(row, Mapping):
            raise InputError(f"a list of dicts holds a {type(row).__name__}; give a dict each row")
        return dict(row)

    def place_of(self, key: Any, row: dict[Any, Any]) -> int:
        """As in a file, a name may differ in case and spaces, and other columns are passed over."""
        place = self.places.get(str(key), self._spellings.get(folded(str(key))))
        if place is not None:
            if place < 0 or self._features[place].name in row:
                return -1
            if self._last_keys.get(place) != key:  # true of one at least, if a row has two
                self._last_keys[place] = key
                find_column(
                    self._features[place].name, [*map(str, row or [key])], "a dict", self._names
                )
            return place
        if len(self.places) < len(self._features) + _MOST_OTHER_KEYS:
            self.places[key] = -1
            given = {folded(str(it)) for it in row}
            lacking = {it: at for it, at in self._spellings.items() if it not in given}
            is_foreign = len(lacking) == len(self._spellings)
            for near in get_close_matches(folded(str(key)), lacking, 1, 0 if is_foreign else 0.8):
                name = self._features[lacking[near]].name
                log.warning("the model has no column %r, and counts %r as empty", key, name)
        return -1

    def items_of(self, value: Any, column: int) -> Any:
        """Return the items of a list, or the words of text."""
        feature = self._features[column]
        if feature.kind == "text":
            assert feature.spelling
            cells = cells_from([self.text_of(value, column).decode(errors="surrogateescape")])
            rules = feature.spelling.rules() if feature.version > 1 else (VERSION_1, 0, 0, "")
            return word_cells(cells.joined(b"", rules))[1].to_pylist()
        if isinstance(value, str):
            return cells_from([value]).split(feature.separator.encode())[1].to_pylist()
        if isinstance(value, np.ndarray) and value.dtype.kind in "iuU" and value.ndim == 1:
            return value.tolist()
        if isinstance(value, Set):  # the order of the items decides how their sum is rounded
            return sorted(value, key=str)
        return value if is_list(value) else [value]

    def text_of(self, value: Any, column: int) -> bytes:
        if type(value) in _WRITTEN_AS_IN_FILES:
            return str(value).encode()
        feature = self._features[column]
        value = value.value if isinstance(value, Enum) else value
        if isinstance(value, bytes):
            is_uuid = len(value) == 16 and feature.version > 1
            value = cells_of(pa.array([value])).to_pylist()[0] if is_uuid else value
            value = value.decode(errors="surrogateescape") if isinstance(value, bytes) else value
        if not isinstance(value, str):
            return _written(value, feature).encode()
        if feature.kind in ("category", "list"):
            value = plain(normalize("NFKC", value) if feature.version == 1 else value)
        try:
            return value.encode(errors="surrogateescape")
        except UnicodeEncodeError:
            raise _refused(value, feature, "has half of a surrogate pair; mend it") from None


def has_times(rows: list[Any]) -> bool:
    cells = chain.from_iterable(row.values() for row in rows if hasattr(row, "values"))
    return any(issubclass(kind, _TIMES) for kind in set(map(type, cells)))


def stored_times(rows: list[Any], feature: Feature) -> Any:
    """Return a column as Arrow would store it, if it holds times: version 1 heeds their unit."""
    values = [row.get(feature.name) for row in rows]
    if feature.kind == "time" or not any(isinstance(value, _TIMES) for value in values):
        return None
    values = [it if getattr(it, "tzinfo", None) else getattr(it, "asm8", it) for it in values]
    try:
        return pa.array([it if it == it else None for it in values], from_pandas=True)
    except (pa.ArrowException, TypeError):
        return None


def _written(value: Any, feature: Feature) -> str:
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = value.astype(f"{value.dtype.kind}8[us]").item()
    if isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, bool):
        return "" if value != value else _number(value, feature)
    if isinstance(value, Decimal):
        return "" if value.is_nan() else f"{value:f}" if abs(value.adjusted()) < 64 else str(value)
    pandas = sys.modules.get("pandas")
    if (
        value is None
        or value is np.ma.masked
        or (pandas and (value is pandas.NA or value is pandas.NaT))
    ):
        return ""
    if isinstance(value, bool | np.bool_ | date | time | timedelta | UUID):
        return str(value)
    advice = "give one dict for each row" if is_list(value) else "give a number, a time or text"
    raise _refused(value, feature, f"is a {type(value).__name__}; {advice}")


def _number(value: Any, feature: Feature) -> str:
    spelling = feature.spelling if feature.version > 1 and feature.kind != "text" else None
    if spelling and spelling.needs_text:
        why = "is a number, but in training its zeros told the ids apart; give it as text"
        raise _refused(value, feature, why)
    if isinstance(value, int | np.integer):
        return str(int(value))
    size = abs(float(value))
    if spelling and 2.0 ** (np.finfo(type(value)).nmant + 1) <= size <= 2.0**64:
        raise _refused(value, feature, ROUNDED)
    return str(int(value)) if size < 2.0**63 and value == int(value) else str(value)


def _refused(value: Any, feature: Feature, why: str) -> InputError:
    return InputError(f"{value!r:.40} in column {feature.name!r} {why}")
