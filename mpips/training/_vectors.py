"""A saved table's rows as vectors with names."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._checkpoint.strings import Strings
from mpips.data import Pairs, hash_strings
from mpips.data.tables.arrow import array_of, nulls_of, pa, pc, values_of
from mpips.errors import InputError
from mpips.keys import Keys
from mpips.training._numbering import number_keys

_NAMES_SHOWN = 5


class Vectors:
    """Rows from ``first_column`` on, by their names, which come and go as Arrow arrays of text.

    ``keys_of`` gives the key that each name would have; by default it is looked for in the table.
    """

    as_arrow = staticmethod(array_of)
    """Return numbers or a mask as an Arrow array, without importing pandas."""

    def __init__(self, saved: Any, table: str, first_column: int = 0, keys_of: Any = None) -> None:
        self._saved, self.table, self._first = saved, saved[table], first_column
        self.dim, self.keys_of = self.table.dim - first_column, keys_of or self._search

    @property
    def has_names(self) -> bool:
        """Whether any key of the saved model has a name."""
        return not self._saved._names.empty

    def _search(self, names: Any) -> Keys:
        """Keys may have any names, or none. A key's number then serves as its name."""
        keys = hash_strings(names)
        if (missing := ~self.is_stored(keys)).any():
            keys[missing] = Pairs(exact_ids=False).keys_of(names)[missing]
            for stored, _ in self.table.scan() if self.has_names else ():
                strings, named = self._saved._names.look_up(stored)
                places = pc.index_in(names, strings.to_arrow(named))
                found = missing & ~nulls_of(places)
                keys[found] = stored[values_of(places)[found]]
        return keys

    def all_keys(self) -> Keys:
        """Return those of all rows, in order."""
        scanned = (keys for keys, _ in self.table.scan())
        return np.sort(np.concatenate([np.empty(0, np.uint64), *scanned]))

    def names_of(self, keys: Keys) -> Any:
        """Return each key's name, or else its number."""
        if not self.has_names:
            return self.numerals(keys)
        strings, named = self._saved._names.look_up(keys)
        names = strings.to_arrow(named)
        return names if named.all() else pc.coalesce(names, self.numerals(keys))

    def repeated_names_of(self, keys: Keys) -> Any:
        """Return the names of keys that repeat, as a dictionary array."""
        distinct, numbers = number_keys(keys)
        return pa.DictionaryArray.from_arrays(array_of(numbers), self.names_of(distinct))

    def is_stored(self, keys: Keys) -> NDArray[np.bool_]:
        """Say whether each key has a row."""
        stored = np.zeros(len(keys), bool)
        allowed = self.table._spec.key_range
        inside = slice(None) if allowed is None else (keys >= allowed.begin) & (keys < allowed.end)
        stored[inside] = self.table.contains(keys[inside])
        return stored

    def find(self, names: Any) -> Keys:
        """Return the keys of ``names``, which must all have a row."""
        if not (stored := self.is_stored(keys := self.keys_of(names))).all():
            raise self.unknown(names, ~stored, "check the spelling, and --table")
        return keys

    def unknown(self, names: Any, marked: NDArray[np.bool_], advice: str) -> InputError:
        """Return the error for the ``marked`` ones of ``names``, which have no row."""
        names = names.filter(array_of(marked))
        shown = ", ".join(map(repr, names[:_NAMES_SHOWN].to_pylist()))
        more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
        where = f"table {self.table.name!r} of {self._saved.path.parent}"
        what = "names" if len(names) > 1 else "name"
        return InputError(f"unknown {what} in {where}: {shown}{more}; {advice}")

    def of(self, rows: NDArray[Any]) -> NDArray[Any]:
        """Return the vectors in some of the table's ``rows``."""
        if not self.dim:
            raise InputError(
                f"table {self.table.name!r} has only biases; train with --rank above 0"
            )
        return rows[:, self._first :]

    def pull(self, names: Any) -> NDArray[Any]:
        return np.ascontiguousarray(self.of(self.table.pull(self.find(names))))

    @staticmethod
    def numerals(keys: Keys) -> Any:
        """Return each key's number as text."""
        return array_of(keys).cast("large_string")


def as_names(given: Any) -> Any:
    """Return one name, or any sequence of names or numbers, as an Arrow array of text."""
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        given = [given]
    if hasattr(given, "columns"):
        raise TypeError("names come as a list, not as a table; give one of its columns")
    if str(getattr(given, "type", "")) not in ("string", "large_string") or given.null_count:
        names = given.to_pylist() if hasattr(given, "to_pylist") else given
        given = [name if isinstance(name, str | bytes) else str(name) for name in names]
    return Strings.of(given).to_arrow(np.ones(len(given), bool))
