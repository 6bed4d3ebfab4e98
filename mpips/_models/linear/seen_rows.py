"""What a worker remembers of an epoch's rows, to set the bias by and to weigh the columns.

Steps leave a model wherever its last few batches have pushed it, so its mean prediction is off by
some percent. The mean over all rows is known from when each was trained on. A sample of them is
predicted again, and only its change since then is taken from it, which a small sample tells well.
"""

import math
from collections.abc import Callable, Iterable
from copy import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray

import mpips
from mpips._models.linear.parameters import Doubles
from mpips.data import Batch
from mpips.training import Loss

KEPT_ROWS, KEPT_ENTRIES = 1 << 13, 1 << 18
_SAVED = "labels", "offsets", "keys", "values", "weights", "fields", "columns"
_SHIFTS = np.array([-0.5, 0, 0.5])  # of the bias that are tried, in first errors


class SeenRows:
    def __init__(self, loss: Loss, share: float, states: Iterable[dict[str, Any]] = ()) -> None:
        """Keep this ``share`` of the rows, and go on from the ``states`` of old workers."""
        self._loss, self._share = loss, share
        self.rows, self.pair_squares = 0, 0.0  # the sum of the squares of an FM's pair terms
        self.labels = loss.label_sums(loss.targets(np.empty(0, np.float32), ""), None)
        self._errors = np.zeros(2)  # prediction less label, summed over all rows and those kept
        self._kept: list[Batch] = []  # their labels are targets
        for state in states:
            self.rows += state["rows"]
            self.pair_squares += state["pair_squares"]
            self.labels += state["labels"]
            self._errors += state["errors"]
            self._kept += [Batch(**arrays) for arrays in state["kept"]]

    def add(self, batch: Batch, targets: NDArray[Any], slopes: NDArray[Any], error: float) -> None:
        """Take note of a shuffled batch, given its weighted ``slopes`` and their sum."""
        before, self.rows = self.rows, self.rows + len(targets)
        self.labels += self._loss.label_sums(targets, batch.weights)
        self._errors[0] += error
        if count := int(self._share * self.rows) - int(self._share * before):
            self._errors[1] += error if count == len(targets) else float(slopes[:count].sum())
            first = batch if count == len(targets) else batch[:count]
            arrays: dict[str, Any] = {name: getattr(first, name) for name in _SAVED}
            arrays["labels"] = targets[:count]
            if first is not batch:  # a slice would keep the whole batch in memory
                arrays = {name: copy(array) for name, array in arrays.items()}
            self._kept.append(Batch(**arrays))

    def sample(self) -> list[Batch]:
        """Return the rows that are kept, as one batch or none."""
        self._kept = [Batch.concatenate(self._kept)] if self._kept else []
        return self._kept

    def bias_shift(
        self, ps: "mpips.Worker", margins_of: Callable[[Batch], Doubles], unit: float
    ) -> float:
        """Return what makes the mean prediction over the epoch's rows their mean. Collective."""
        loss, shifts = self._loss, _SHIFTS * unit
        kept, predicted = np.zeros(len(self.labels)), [0.0] * len(shifts)
        for rows in self.sample():
            margins, kept = margins_of(rows), loss.label_sums(rows.labels, rows.weights)
            weights = 1 if rows.weights is None else rows.weights
            predicted = [np.sum(loss.predictions(margins + each) * weights) for each in shifts]
        sums = ps.allreduce(np.concatenate([self.labels, kept, self._errors, predicted]))
        labels, kept, errors, reached = np.split(sums, np.cumsum([len(kept), len(kept), 2]))
        if not kept[0]:
            return 0
        mean, margin_of = loss.mean_label(labels), loss.margin_of
        excess = margin_of(mean + errors[0] / labels[0]) - margin_of(mean)
        wanted = margin_of(loss.mean_label(kept) + errors[1] / kept[0]) - excess
        means = [margin_of(each / kept[0]) for each in reached]
        # Rows of one class have no best bias.
        return 0 if math.isnan(wanted + sum(means)) else float(np.interp(wanted, means, shifts))

    def state_dict(self) -> dict[str, Any]:
        kept = [{name: getattr(rows, name) for name in _SAVED} for rows in self.sample()]
        sums = {"rows": self.rows, "pair_squares": self.pair_squares, "labels": self.labels}
        return sums | {"errors": self._errors, "kept": kept}
