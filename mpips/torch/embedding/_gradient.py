"""The gradient of a table's rows between backward and its push, as ``weight.grad`` shows it."""

import numpy as np
import torch

from mpips.errors import InputError
from mpips.keys import Keys
from mpips.pooling import Bags, distinct
from mpips.torch._watching import GradientWatch

Part = tuple[Keys, torch.Tensor]


class RowGradient:
    """What backward has left for one table, from all the modules that use it.

    It is shown as a matrix with a row for each distinct id. Whatever is done to that matrix, such
    as clipping, unscaling or zeroing it, is done to what will be pushed.
    """

    def __init__(self, table_name: str, dim: int, dtype: torch.dtype) -> None:
        self._table_name = table_name
        self._no_rows = torch.zeros(0, dim, dtype=dtype, device="cpu")
        self._parts: list[Part] = []
        #: The weights whose modules have added to it, by their ids. The first shows the matrix.
        self.sources: dict[int, torch.Tensor] = {}
        #: The first part as it was when the program first saw it.
        self.shown: GradientWatch | None = None
        #: Set whenever the program asks for it, even if there is none.
        self.asked_for = False

    def add(self, weight: torch.Tensor, keys: Keys, rows: torch.Tensor) -> None:
        self._forget_zeroed()
        self._parts.append((keys, rows))
        self.sources[id(weight)] = weight

    def shown_by(self, weight: torch.Tensor) -> torch.Tensor | None:
        self.asked_for = True
        if id(weight) not in self.sources:
            return None
        if id(weight) != next(iter(self.sources)):
            # Zeros, so that a norm counts a shared table once.
            return self._no_rows.new_zeros(1, self._no_rows.shape[1])
        rows = self.summed()[1]
        self.shown = self.shown or GradientWatch(rows)
        return rows

    def assign(self, weight: torch.Tensor, gradient: torch.Tensor | None) -> None:
        """Carry out ``weight.grad = gradient``."""
        shown = self.shown_by(weight)
        if gradient is None or not gradient.numel():
            if shown is not None:
                self.take()
        elif shown is None or gradient.shape != shown.shape:
            raise InputError(
                "the gradient of an embedding has a row for each distinct id of the batch; to "
                f"apply other rows, push them to the table {self._table_name!r}"
            )
        elif shown is self._parts[0][1]:
            self._parts = [(self._parts[0][0], gradient.to(shown.dtype))]

    def changed_by_hand(self) -> bool:
        """Return whether it was changed since backward, other than to zero."""
        if self.shown is None:
            return False
        rows = self._parts[0][1]
        return self.shown.differs_from(rows) and bool(rows.any())

    def summed(self) -> Part:
        """Return the distinct keys and their gradients, which may be changed in place."""
        if len(self._parts) > 1:
            keys, rows = zip(*self._parts, strict=True)
            found, positions = distinct(np.concatenate(keys))
            sums = Bags(positions).gradient(torch.cat(rows).numpy(force=True), len(found))
            self._parts = [(found, torch.from_numpy(sums))]
        return self._parts[0] if self._parts else (np.empty(0, np.uint64), self._no_rows)

    def hide(self) -> None:
        """Stop showing it, so that PyTorch's optimizer passes the weights by."""
        self._forget_zeroed()
        self.sources.clear()

    def take(self) -> Part:
        """Return the gradient, and start a new one."""
        self.hide()
        whole, self._parts = self.summed(), []
        return whole

    def _forget_zeroed(self) -> None:
        # Zeros from zero_grad(set_to_none=False) would still store rows and step their optimizer.
        if self.shown is not None and not self._parts[0][1].any():
            del self._parts[0]
        self.shown = None
