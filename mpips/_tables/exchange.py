"""A pull and its push as one operation."""

from time import perf_counter

import numpy as np
from numpy.typing import ArrayLike

from mpips._kernels.store.aggregate import all_finite, gather
from mpips._kernels.transport.dispatch import Legs
from mpips._store.arguments import add_by_number, require_finite, require_storable, rows_for
from mpips._store.steps import Rows, Sources
from mpips._store.table_spec import TableSpec
from mpips._tables.access import Access, Mask
from mpips._tables.shared import Handle, Owner, PartsHandle, require_running


class Exchange:
    """A pull on its way, made by ``Table.exchange``, and the way back for its gradients.

    It may be kept across clocks and collectives, and need not be pushed.
    """

    def __init__(
        self,
        owner: Owner,
        spec: TableSpec,
        access: Access,
        pull: Handle[Rows],
        legs: Legs,
        numbers: Sources,
        shape: tuple[int, ...] | None = None,
    ) -> None:
        self._owner, self._spec, self._access, self._pull = owner, spec, access, pull
        # The pull is of the distinct keys, and the numbers lead from the caller's to those.
        self._legs, self._numbers = legs, numbers
        self._shape = (len(legs.keys if numbers is None else numbers),) if shape is None else shape
        self._rows: Rows | None = None

    def done(self) -> bool:
        """Return whether ``wait`` would return at once."""
        return self._pull.done()

    def wait(self) -> Rows:
        """Return the rows, in shape ``keys.shape + (dim,)``."""
        if self._rows is None:
            rows, shape = self._pull.wait(), self._shape
            if self._numbers is not None:
                rows = gather(rows, self._numbers)
            self._rows = rows if len(shape) == 1 else rows.reshape(*shape, self._spec.dim)
        return self._rows

    def push(self, values: ArrayLike, where: ArrayLike | None = None) -> Handle[None]:
        """Do ``push_async(keys, values)``, or ``push_async(keys[where], values[where])``.

        Its staleness is the number of pushes, this worker's too, that came after the pull.
        """
        if self._rows is None:
            self._pull.wait()
        is_plain = where is None and self._numbers is None and len(self._shape) == 1
        if is_plain and (call := self._access.try_push_legs(self._legs, values)):
            return call
        start, owner, spec, keys = perf_counter(), self._owner, self._spec, self._legs.keys
        require_running(owner, spec)
        rows = rows_for(spec, self._shape, values, spec.push_dim, "the push")
        rows, chosen = self._summed(rows, None if where is None else self._mask(where))
        if spec.stores_pushes_as_half or not all_finite(rows):
            which = slice(None) if chosen is None else chosen
            require_finite(spec, keys[which], rows[which], "the push")
            if spec.stores_pushes_as_half:
                require_storable(spec, keys[which], rows[which], "the push")
        parts = self._access.push_back(self._legs, rows, chosen)
        owner.clocks.stats.call_seconds += perf_counter() - start
        return PartsHandle(owner, spec, parts, lambda: None)

    def _mask(self, where: ArrayLike) -> Mask:
        mask = np.asarray(where)
        if mask.dtype != bool or mask.shape != self._shape:
            raise ValueError(
                f"{self._spec}: where is {mask.dtype} of shape {mask.shape}; "
                f"pass a bool for each key, in shape {self._shape}"
            )
        return mask.reshape(-1)

    def _summed(self, rows: Rows, where: Mask | None) -> tuple[Rows, Mask | None]:
        """Return a row for each distinct key, and which of them to push."""
        if (numbers := self._numbers) is None:
            return rows, where
        if where is not None:
            rows, numbers = rows[where], numbers[where]
            where = np.zeros(len(self._legs.keys), bool)
            where[numbers] = True
        sums = np.zeros((len(self._legs.keys), rows.shape[1]), rows.dtype)
        add_by_number(self._spec, self._legs.keys, rows, numbers, sums)
        return sums, where
