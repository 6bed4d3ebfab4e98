"""How much each column of a table matters: how far its part of the margin varies between rows."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

import mpips
from mpips._kernels.models.reductions import group_moments
from mpips._kernels.models.sparse_model import SparseRows
from mpips._models.linear.parameters import Doubles, Parameters
from mpips.data import Batch
from mpips.pooling import Bags

Amend = Callable[[Batch, Any, Doubles], Doubles]
"""Given the offsets of a batch's cells and their parts so far, returns their whole parts."""

ROWS = 2048
_NUMBERS = 1 << 21  # that a worker pulls for it


def column_importance(
    ps: "mpips.Worker", model: Parameters, samples: list[Batch], amend: Amend | None = None
) -> dict[str, float]:
    """Return each column's standard deviation over the workers' rows, largest first. Collective."""
    sums: Any = Counter()  # under the names of the columns, and under None the rows
    for sample in samples:
        width = len(sample.keys) / len(sample) * (model.factors or model.weights).dim
        count = max(min(ROWS / ps.size, _NUMBERS / max(width, 1)), 1)
        rows = sample.take(np.arange(0, len(sample), max(int(len(sample) / count), 1)))
        sums.update({tuple(rows.columns): _moments(model, rows, amend), None: len(rows)})
    sums = ps.comm.allreduce(sums, lambda own, other: own.update(other) or own)
    count = sums.pop(None, 0)
    found: dict[str, float] = {}
    for names, moments in sums.items():
        means, squares = moments.swapaxes(0, 1) / count
        deviations = (squares - means**2).clip(0).mean(axis=1) ** 0.5
        found |= {name: it for name, it in zip(names, deviations.tolist(), strict=True) if name}
    return dict(sorted(found.items(), key=lambda item: -item[1]))


def _moments(model: Parameters, batch: Batch, amend: Amend | None) -> Doubles:
    """Return for each column the sums of its parts and of their squares, for each output."""
    assert batch.fields is not None
    row = np.repeat(np.arange(len(batch)), np.diff(batch.offsets))
    # The keys of each cell stand together, and make a row of their own here.
    starts = np.flatnonzero(np.diff(row * len(batch.columns) + batch.fields, prepend=-1))
    cells = SparseRows(np.append(starts, len(row)), batch.keys, batch.values)
    parts = cells.margins(model.weights.pull(cells.keys))
    if model.factors is not None:
        own = cells.add_pairs(model.factors.pull(cells.keys, default=0), parts)
        whole = Bags(row[starts]).gradient(own, len(batch))
        shared = own * (whole[row[starts]] - own) / 2  # two columns share their pair's term
        parts += shared.reshape(*parts.shape, own.shape[1] // parts.shape[1]).sum(axis=2)
    if amend:
        parts = amend(batch, np.asarray(cells.offsets), parts)
    # What all classes gain changes nothing, so it is left out.
    return group_moments(parts, batch.fields[starts], len(batch.columns))
