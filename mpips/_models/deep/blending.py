"""How far to trust the linear part and the network, judged on rows that neither has learned.

A network needs more rows than a linear model, and grows too sure of itself over the epochs. The
blend of least loss is no worse than either part, and its probabilities are as sure as they should.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import mpips
from mpips._models.linear.parameters import Doubles
from mpips.data import Batch
from mpips.training import Loss

_NEWTON_STEPS, _LONGEST_STEP, _SETTLED, _NUDGE = 12, 0.3, 0.005, 1e-3
_PRIOR_STIFFNESS = 4  # a factor is expected within a half of where it starts


class Blend(NamedTuple):
    """A margin is the sum of the two parts, each times its factor, and the ``shift``."""

    linear: float
    network: float
    shift: float

    def margins(self, linear: Doubles, outputs: NDArray[Any]) -> Doubles:
        return self.linear * linear + np.float64(self.network) * outputs + self.shift


class Trial(NamedTuple):
    """What the two parts have said of some rows, and the truth."""

    linear: Doubles
    outputs: NDArray[np.float32]
    targets: NDArray[Any]
    weights: NDArray[np.float32]


def thinned(batches: Iterable[Batch], rows: float) -> list[Batch]:
    """Return about so many of the ``rows`` or fewer, from all over: a file may be sorted."""
    kept, every, seen = [], 1, 0
    for batch in batches:
        chosen, seen = np.arange(-seen % every, len(batch), every), seen + len(batch)
        kept += [batch.take(chosen)] if len(chosen) else []
        if sum(map(len, kept)) > rows + 1:
            whole = Batch.concatenate(kept)
            kept, every = [whole.take(np.arange(0, len(whole), 2))], 2 * every
    return kept


class Blender(NamedTuple):
    ps: "mpips.Worker"
    loss: Loss
    center: float
    """The margin that an output of 0 stands for."""
    unit: float
    """What an output of 1 adds to it."""
    linear_is_calibrated: bool

    def mean(self, share: float = 0.5) -> Blend:
        """Return the mean of the two parts in which the network has this ``share``."""
        return Blend(1 - share, share * self.unit, share * self.center)

    def updated(self, old: Blend, before: Blend, now: Blend) -> Blend:
        """Move each factor of ``old`` by its change from ``before`` to ``now``, up to ``now``."""
        change, gap = (np.subtract(now, it) for it in (before, old))
        linear, network, _ = change.clip(gap.clip(max=0), gap.clip(0)).tolist()
        return Blend(old.linear + linear, old.network + network, old.shift - linear * self.center)

    def fit(
        self, trials: list[Trial], start: Blend, offset: float, only_shift: bool = False
    ) -> Blend:
        """Return the blend of least loss, if ``offset`` is added to its margins. Collective."""
        rows = self._joined(trials)
        linear = self._slopes(rows, Blend(1, 0, 0), offset)

        def sums(blend: Doubles) -> list[float]:
            """The gradient by the blend's numbers, and how its errors follow the linear part's."""
            slopes = self._slopes(rows, Blend(*blend), offset) * rows.weights[:, None]
            return [np.sum(slopes * it) for it in (rows.linear, rows.outputs, 1, linear)]

        own = len(linear), rows.weights.sum(), rows.targets @ rows.weights, *sums(np.eye(3)[0])[2:]
        count, weight, labels, error, squares = self.ps.allreduce(np.array(own))
        if not squares:
            return start
        # The less noise amounts have, the more each row says. That of counts grows with their mean.
        expected = (labels + max(error, 0)) / weight if self.loss.name == "poisson" else 1
        stiffness = _PRIOR_STIFFNESS * (weight if self.loss.classes else squares / expected) / count
        # The ways in which a blend can change: of like size, and about at right angles.
        ways = np.array([(1, 0, -self.center), (0, self.unit, 0), (0, 0, self.unit)])
        ways = ways[-1:] if only_shift else ways
        moved, eye = np.zeros(len(ways)), np.eye(len(ways))
        for _ in range(_NEWTON_STEPS):
            nudged = [sums(start + (moved + nudge) @ ways) for nudge in (0, *_NUDGE * eye)]
            found = self.ps.allreduce(np.array(nudged))
            gradients = found[:, :3] @ ways.T
            curvature = (gradients[1:] - gradients[0]) / _NUDGE + stiffness * eye
            gradient = gradients[0] + stiffness * moved
            if self.linear_is_calibrated:
                # Over all rows its mean error is zero, so here it tells how lucky these rows are.
                gradient[-1] -= self.unit * error * found[0, 3] / squares
            step = np.linalg.lstsq(curvature, gradient)[0]
            moved -= step / max(1, np.abs(step).max() / _LONGEST_STEP)
            if np.abs(step).max() < _SETTLED:
                break
        return Blend(*(start + moved @ ways).tolist())

    def fit_to_other_rows(self, trials: list[Trial]) -> Blend:
        """Fit to rows whose mean label need not be the log's, such as thinned ones. Collective."""
        loss, rows, offset = self.loss, self._joined(trials), 0.0
        labels = self.ps.allreduce(loss.label_sums(rows.targets, rows.weights))
        if labels[0] and loss.outputs == 1 and self.linear_is_calibrated:
            wanted = loss.margin_of(loss.mean_label(labels))
            if math.isnan(wanted):  # rows of one class cannot tell the parts apart
                return self.mean()
            for _ in range(_NEWTON_STEPS):
                predicted = self.ps.allreduce(loss.predictions(rows.linear + offset) @ rows.weights)
                if not abs(gap := wanted - loss.margin_of(predicted / labels[0])) > _NUDGE:
                    break
                offset += gap
        return self.fit(trials, self.mean(), offset)

    def _joined(self, trials: list[Trial]) -> Trial:
        margins, none = np.empty((0, self.loss.outputs)), np.empty(0, np.float32)
        empty = margins, margins.astype(np.float32), self.loss.targets(none, ""), none
        return Trial(*map(np.concatenate, zip(empty, *trials, strict=True)))

    def _slopes(self, rows: Trial, blend: Blend, offset: float) -> Doubles:
        margins = blend.margins(rows.linear, rows.outputs) + offset
        return self.loss.losses_and_slopes(margins, rows.targets)[1].astype(np.float64)
