"""Tables of users and items as batches: a row's two keys are its ids, and its label their value."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.readers.cells import AMBIGUOUS, EMPTY, TRIM, Cells
from mpips._kernels.readers.pair_fields import lenient_keys, read_plain_lines
from mpips._kernels.transport.slicing import mix
from mpips.data.columns.batch import Batch
from mpips.data.columns.hashing import NameKeys
from mpips.data.columns.ids import Ids, Spelling, read_ids
from mpips.data.columns.values import numbers_of, why_not
from mpips.data.formats.id_rows import MISSING, Fault, KnownIds, batch_of, id_faults, usable
from mpips.data.formats.pair_columns import find_pair, is_by_order, names_columns
from mpips.data.tables.arrow import pa, values_of
from mpips.data.tables.dialect import Hints
from mpips.data.tables.format import Encoder, TableFormat
from mpips.data.tables.records import Part, Places, Records
from mpips.data.tables.table import Table
from mpips.keys import Keys

_SIDES = ("user", "item")
_LOWEST_HASH = 1 << 40  # fewer than one hash in ten million is lower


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
    known: KnownIds | None = None
    """The ids of a model, if they are to be found with other leading zeros too."""

    cut_at_lines = True
    hints = Hints(is_header=names_columns)

    @property
    def name(self) -> str:
        return "ratings" if self.value == "rating" else "pairs"

    @property
    def labelled(self) -> bool:  # type: ignore[override]
        return self.value == "rating"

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
        places, unused = find_pair(part, self.value), self.unused_columns(data)
        roles = [
            f"the {role} is {part.names[at]!r}"
            + " (by its place; if that is wrong, rename it)" * is_by_order(role, part.names[at])
            for role, at in places.items()
        ]
        roles += ["each row counts once"] * (self.value == "count" and "count" not in places)
        not_used = f"; not used: {', '.join(map(repr, unused))}" if unused else ""
        return ", ".join(roles) + not_used, unused

    def _keys(self, ids: Ids, side: int) -> Keys:
        if self.exact_ids and not self.known:
            return ids.keys
        cells = ids.cells if self.exact_ids else ids.written
        numbers = lenient_keys(cells.starts, cells.ends, cells.text)
        return self._as_known(side, ids.keys, numbers)

    def _as_known(self, side: int, keys: Keys, numbers: Keys) -> Keys:
        if self.exact_ids and self.known:
            return self.known._respelled(side, keys, numbers, numbers_as_keys=True)
        return numbers


class _PairEncoder(Encoder):
    def __init__(self, format: Pairs, name_keys: NameKeys | None) -> None:
        self._format, self._name_keys = format, name_keys

    def columns(self, part: Part) -> Places:
        return find_pair(part, self._format.value)

    def encode_text(self, text: bytes, part: Any, places: Places) -> Batch | None:
        format = self._format
        if format.keeps_users or part.thousands == ".":
            return None
        columns = [places[role] for role in (*_SIDES, format.value) if role in places]
        if not (read := read_plain_lines(text, ord(part.dialect.mark), part.width, columns)):
            return None
        labels, keys = read
        if format.value == "count" and labels.min() <= 0:
            return None
        for side in (0, 1) if format.known else ():
            keys[side::2] = format._as_known(side, keys[side::2], keys[side::2])
        return batch_of(labels, keys, 2, {})

    def encode(self, records: Records) -> Batch:
        format, columns = self._format, records.columns
        spelled = [it for it in _SIDES if format.keeps_users or not _are_own_keys(columns[it])]
        ids = {role: read_ids(columns[role], numbers_as_keys=True) for role in spelled}
        labels, faults = self._values(records)
        rest = usable(records, id_faults(ids) + faults)
        if rest is records and format.value == "count":
            rest = records.pass_over(labels == 0)  # it did not happen
        if rest is not records:
            return self.encode(rest)
        keys = np.empty(2 * len(records), np.uint64)
        for side, role in enumerate(_SIDES):
            if role in ids:
                keys[side::2] = format._keys(ids[role], side)
                self._name(ids[role], keys[side::2])
            else:
                keys[side::2] = values_of(columns[role])
                keys[side::2] = format._as_known(side, keys[side::2], keys[side::2])
        return batch_of(labels, keys, 2, {"user": ids["user"]} if format.keeps_users else {})

    def _values(self, records: Records) -> tuple[NDArray[np.float32], list[Fault]]:
        value = self._format.value
        if value is None or value not in records.columns:
            return np.ones(len(records), np.float32), []
        numbers, states = numbers_of(records.columns[value], records.part.thousands)
        with np.errstate(over="ignore"):
            labels = numbers.astype(np.float32)
        faults = [
            Fault(value, states == EMPTY, MISSING),
            Fault(value, states == AMBIGUOUS, why_not("number", AMBIGUOUS)),
            Fault(value, ~np.isfinite(labels), "is not a finite number"),
        ]
        if value == "count":
            faults.append(Fault(value, labels < 0, "is negative; implicit feedback cannot be"))
        return labels, faults

    def _name(self, ids: Ids, keys: Keys) -> None:
        if self._format.exact_ids or not self._name_keys:
            ids.name(self._name_keys)
        elif len(rows := np.flatnonzero((keys != ids.keys) | (keys >= _LOWEST_HASH))):
            cells, rules = ids.written.take(rows), Spelling(TRIM).rules()
            self._name_keys(lambda new: cells.take(new).joined(b"", rules), keys=keys[rows])


def _are_own_keys(column: Any) -> bool:
    """Say whether ids are stored as whole numbers from 0, which need not be spelled."""
    is_whole = not isinstance(column, Cells) and pa.types.is_integer(column.type)
    return is_whole and not column.null_count and values_of(column).min(initial=0) >= 0
