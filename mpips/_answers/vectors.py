"""Vectors of a table that its model says nothing about."""

from typing import Any

from mpips.data import Pairs
from mpips.keys import Keys
from mpips.training import Vectors


class AnyVectors(Vectors):
    """A table whose keys may have any names, or none. A key's number then serves as its name."""

    def keys_of(self, names: Any) -> Keys:
        from pyarrow import compute

        from mpips.data.tables.arrow import nulls_of, values_of

        keys = super().keys_of(names)
        missing = ~self.is_stored(keys)
        if not missing.any():
            return keys
        keys[missing] = Pairs(exact_ids=False).keys_of(names)[missing]
        for stored, _ in self.table.scan() if self.has_names else ():
            strings, named = self._saved._names.look_up(stored)
            places = compute.index_in(names, strings.to_arrow(named))
            found = missing & ~nulls_of(places)
            keys[found] = stored[values_of(places)[found]]
        return keys
