"""What pairs and edges share: rows of a few ids, which a model may know in another spelling."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.readers.cells import Cells, integer_cells
from mpips._kernels.store.aggregate import number_keys
from mpips.data.columns.batch import Batch
from mpips.data.columns.ids import ROUNDED, Ids
from mpips.data.columns.values import shown
from mpips.data.tables.arrow import pa
from mpips.data.tables.records import Records
from mpips.keys import Keys

MISSING = "is missing"
_MOST_DIGITS = 18  # of an id that a 64-bit integer may have held


@dataclass(frozen=True, eq=False)
class KnownIds:
    """A model's ``tables``, by which an unknown id is read as the only known one of its number.

    pandas reads 007 as 7, in the training data or in the rows to answer, and a spreadsheet may
    write 1137 as 1,137.
    """

    tables: Mapping[str, Any]
    sides: Sequence[str]
    """The names of those of users and items, or of entities and any relations."""
    has_names: bool = True
    """If false, no id is padded."""

    @staticmethod
    def are_meant(sides: Iterable[tuple[Keys, Keys]]) -> bool:
        """Say whether new training data pads the known ids otherwise, and never in both ways.

        Takes, for each table, the keys of some rows as they are written and as they are known.
        """
        respelled = [(known[known != written], written) for written, known in sides]
        is_both_ways = any(np.isin(*pair).any() for pair in respelled)
        return any(len(known) for known, _ in respelled) and not is_both_ways

    def _respelled(self, side: int, keys: Keys, numbers: Keys, numbers_as_keys: bool) -> Keys:
        """``numbers`` has the number that each id stands for, or else its key."""
        is_other = (keys != numbers) | (self.has_names and numbers_as_keys)
        rows = np.flatnonzero(is_other & (numbers < 10**_MOST_DIGITS))
        if not len(rows) or side >= len(self.sides):
            return keys
        table, (distinct, places) = self.tables[self.sides[side]], number_keys(keys[rows])
        places = np.arange(len(rows), dtype=np.uint32) if places is None else places
        values = np.empty_like(distinct)
        values[places] = numbers[rows]
        unknown = np.flatnonzero(~table.contains(distinct))
        digits = integer_cells(values[unknown])
        padded = [digits.hash(b"0" * zeros) for zeros in range(_MOST_DIGITS)]
        spellings = np.array([*padded, *(_grouped(digits, mark).hash() for mark in b",. ")])
        if numbers_as_keys:
            spellings[0] = values[unknown]
        found = table.contains(spellings)
        found[1:] &= spellings[0] == distinct[unknown]  # 07 is not 007
        found[len(padded) :] &= values[unknown] >= 1000
        is_settled = found.sum(axis=0) == 1
        distinct[unknown[is_settled]] = spellings.T[(found & is_settled).T]
        keys = keys.copy()
        keys[rows] = distinct[places]
        return keys


def _grouped(digits: Cells, mark: int) -> Cells:
    sizes, places = digits.ends - digits.starts, np.arange(len(digits.text))
    to_end = np.repeat(digits.ends, sizes) - places
    groups = places[(to_end % 3 == 0) & (to_end < np.repeat(sizes, sizes))]
    text = np.insert(digits.text, groups, mark)
    offsets = np.append(0, np.cumsum(sizes + (sizes - 1) // 3)).astype(np.int32)
    return Cells(offsets[:-1], offsets[1:], text)


class Fault(NamedTuple):
    column: str
    rows: NDArray[np.bool_]
    words: str


def id_faults(ids: dict[str, Ids]) -> list[Fault]:
    missing = [Fault(role, column.missing, MISSING) for role, column in ids.items()]
    return missing + [Fault(role, column.rounded, ROUNDED) for role, column in ids.items()]


def usable(records: Records, faults: list[Fault]) -> Records:
    """Return ``records``, or else leave out those that are empty, or else those with a fault."""
    faults = [fault for fault in faults if fault.rows.any()]
    missing = [fault.rows for fault in faults if fault.words == MISSING]
    if len(missing) == len(records.columns) and (is_empty := np.all(missing, axis=0)).any():
        return records.pass_over(is_empty)

    def problem(row: int) -> str:
        column, _, words = next(fault for fault in faults if fault.rows[row])
        cell = "" if words == MISSING else f"{shown(records.columns[column], row)} "
        return f"the {column} {cell}{words}"

    return records.reject(np.any([it.rows for it in faults], 0), problem) if faults else records


def batch_of(labels: NDArray[np.float32], keys: Keys, width: int, kept: dict[str, Ids]) -> Batch:
    """Return rows of ``width`` keys each, with the ``kept`` ids as they are written."""
    names = pa.Table.from_arrays([it.names() for it in kept.values()], [*kept]) if kept else None
    offsets, ones = np.arange(0, len(keys) + 1, width), np.ones(len(keys), np.float32)
    return Batch(labels, offsets, keys, ones, kept=names)
