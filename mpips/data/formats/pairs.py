"""Tables of users and items as batches: a row's two keys are its ids, and its label their value."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.readers.cells import AMBIGUOUS, EMPTY, Cells
from mpips._kernels.readers.pair_fields import lenient_keys, read_plain_lines
from mpips._kernels.transport.slicing import mix
from mpips.data.columns.batch import Batch
from mpips.data.columns.hashing import NameKeys
from mpips.data.columns.ids import ROUNDED, Ids, read_ids
from mpips.data.columns.unicode import rewritten
from mpips.data.columns.values import numbers_of, shown, why_not
from mpips.data.formats.pair_columns import find_pair, names_columns
from mpips.data.tables.dialect import Hints
from mpips.data.tables.format import Encoder, TableFormat
from mpips.data.tables.records import Part, Places, Records
from mpips.data.tables.table import Table
from mpips.keys import Keys

_SIDES = ("user", "item")
_MISSING = "is missing"
_LOWEST_HASH = 1 << 40  # fewer than one hash in ten million is lower
_NO_BREAKS = str.maketrans("\u00a0\u202f", "  ", "\ufeff")


@dataclass(frozen=True)
class Pairs(TableFormat):
    """A user, an item, and a rating or a count. The count is 1 if there is no such column.

    An id that is a whole number with no sign or padding is its own key, and any other is hashed.
    """

    value: str | None = "count"
    """What the label is: "count", "rating", or None to read the ids alone."""
    exact_ids: bool = True
    """If false, as in the models of releases up to 0.2.0, 007 and 7 are one id."""
    by_identity: bool = True
    keeps_users: bool = False
    """Whether a batch's ``kept`` has its users as they are written."""
    respell: Callable[[int, Keys, Keys], Keys] | None = None
    """Given 0 for users or 1 for items, their keys, and their keys if not ``exact_ids``, it returns
    the keys to use."""

    cut_at_lines = True

    @property
    def name(self) -> str:
        return "ratings" if self.value == "rating" else "pairs"

    @property
    def labelled(self) -> bool:  # type: ignore[override]
        return self.value == "rating"

    @property
    def hints(self) -> Hints:
        return Hints(is_header=names_columns)

    def encoder(self, table: Table, name_keys: NameKeys | None) -> Encoder:
        return _PairEncoder(self, name_keys)

    def identities(self, batch: Batch) -> Keys:
        return mix(np.ascontiguousarray(batch.keys[::2])) + batch.keys[1::2]

    def keys_of(self, ids: Any, side: int = 1) -> Keys:
        """Return the keys of a list or an Arrow array of users (``side`` 0) or of items."""
        return self._keys(read_ids(ids, numbers_as_keys=True), side)

    def report(self, data: Any) -> tuple[str, list[str]]:
        """Return a line that says which columns of ``data`` are read, and the others' names."""
        part = Table(data, self.hints).first_part
        places = find_pair(part, self.value)
        unused = [name for at, name in enumerate(part.names) if name and at not in places.values()]
        roles = [f"the {role} is {part.names[place]!r}" for role, place in places.items()]
        roles += ["each row counts once"] * (self.value == "count" and "count" not in places)
        return ", ".join(roles) + f"; not used: {', '.join(map(repr, unused))}" * bool(
            unused
        ), unused

    def _keys(self, ids: "Ids | _Numbers", side: int, is_text: bool = False) -> Keys:
        if self.exact_ids and not self.respell:
            return ids.keys
        if isinstance(ids, _Numbers):
            return (
                self.respell(side, ids.keys, ids.keys)
                if self.respell and self.exact_ids
                else ids.keys
            )
        cells = ids.cells
        if is_text and not self.exact_ids:
            cells = rewritten(cells, lambda id: id.translate(_NO_BREAKS))
        numbers = lenient_keys(cells.starts, cells.ends, cells.text)
        return self.respell(side, ids.keys, numbers) if self.respell and self.exact_ids else numbers


class _Fault(NamedTuple):
    column: str
    rows: NDArray[np.bool_]
    words: str


@dataclass
class _Numbers:
    """Ids that are their own keys, and so need not be spelled."""

    keys: Keys

    @property
    def missing(self) -> NDArray[np.bool_]:
        return np.zeros(len(self.keys), np.bool_)

    rounded = missing


class _PairEncoder(Encoder):
    def __init__(self, format: Pairs, name_keys: NameKeys | None) -> None:
        self._format, self._name_keys = format, name_keys

    def columns(self, part: Part) -> Places:
        return find_pair(part, self._format.value)

    def encode_text(self, text: bytes, part: Part, places: Places) -> Batch | None:
        format = self._format
        if format.keeps_users or part.thousands == ".":
            return None
        columns = [places[role] for role in (*_SIDES, format.value) if role in places]
        width = len(part.names) - len(part.partitions)
        if not (read := read_plain_lines(text, ord(part.separator), width, columns)):
            return None
        labels, keys = read
        if format.value == "count" and labels.min() <= 0:
            return None
        for side in (0, 1) if format.respell else ():
            keys[side::2] = format._keys(_Numbers(keys[side::2]), side)
        return _batch(labels, keys)

    def encode(self, records: Records) -> Batch:
        ids = [self._ids(records.columns[side]) for side in _SIDES]
        labels, value_faults = self._values(records)
        faults = [*map(_Fault, _SIDES, [it.missing for it in ids], [_MISSING] * 2)]
        faults += [*map(_Fault, _SIDES, [it.rounded for it in ids], [ROUNDED] * 2), *value_faults]
        is_bad = np.any([fault.rows for fault in faults], axis=0)
        is_empty = ids[0].missing & ids[1].missing & (np.isnan(labels) | (not value_faults))
        if self._format.value == "count":
            is_empty |= (labels == 0) & ~is_bad  # it did not happen
        if is_empty.any():
            return self.encode(records.pass_over(is_empty))
        if is_bad.any():
            return self.encode(records.reject(is_bad, partial(_problem, records, faults)))

        keys = np.empty(2 * len(records), np.uint64)
        for side, column in enumerate(ids):
            is_text = isinstance(records.columns[_SIDES[side]], Cells)
            keys[side::2] = self._format._keys(column, side, is_text)
            if isinstance(column, Ids):
                self._name(column, keys[side::2])
        return _batch(labels, keys, _kept(ids[0]) if self._format.keeps_users else None)

    def _ids(self, column: Any) -> Any:
        if not (isinstance(column, Cells) or self._format.keeps_users or column.null_count):
            from mpips.data.tables.arrow import values_of

            is_whole = str(column.type).startswith(("int", "uint"))
            if is_whole and (values := values_of(column)).min(initial=0) >= 0:
                return _Numbers(values.astype(np.uint64))
        return read_ids(column, numbers_as_keys=True)

    def _values(self, records: Records) -> tuple[NDArray[np.float32], list[_Fault]]:
        value = self._format.value
        if value is None or value not in records.columns:
            return np.ones(len(records), np.float32), []
        numbers, states = numbers_of(records.columns[value], records.part.thousands)
        with np.errstate(over="ignore"):
            labels = numbers.astype(np.float32)
        faults = [
            _Fault(value, states == EMPTY, _MISSING),
            _Fault(value, states == AMBIGUOUS, why_not("number", AMBIGUOUS)),
            _Fault(value, ~np.isfinite(labels), "is not a finite number"),
        ]
        if value == "count":
            faults.append(_Fault(value, labels < 0, "is negative; implicit feedback cannot be"))
        return labels, faults

    def _name(self, ids: Ids, keys: Keys) -> None:
        if self._format.exact_ids or not self._name_keys:
            ids.name(self._name_keys)
        elif len(rows := np.flatnonzero((keys != ids.keys) | (keys >= _LOWEST_HASH))):
            self._name_keys(lambda new: ids.names(rows[new]), keys=keys[rows])


def _problem(records: Records, faults: list[_Fault], row: int) -> str:
    column, _, words = next(fault for fault in faults if fault.rows[row])
    cell = "" if words == _MISSING else f"{shown(records.columns[column], row)} "
    return f"the {column} {cell}{words}"


def _kept(users: Ids) -> Any:
    import pyarrow as pa

    return pa.Table.from_arrays([users.names()], ["user"])


def _batch(labels: NDArray[np.float32], keys: Keys, kept: Any = None) -> Batch:
    offsets, ones = np.arange(0, len(keys) + 1, 2), np.ones(len(keys), np.float32)
    return Batch(labels, offsets, keys, ones, kept=kept)
