"""What follows each pass: a search along the last few steps, on the true objective."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from mpips._models.linear.darlin.share import Doubles, Indices, Share

if TYPE_CHECKING:
    import mpips

_MEMORY = 6  # earlier steps, each of which costs 8 bytes a row
_LENGTHS = 2 ** -np.arange(0, 12, 0.25)
_MOST_ROUNDING = 1e4  # in units of the margins' last bit
_HALVINGS = 20


class Search:
    """Makes sure that the objective falls, and takes the long strides that coordinates cannot.

    Margins are linear in the weights, so a mix of known steps is tried without reading the
    matrix. ``columns`` are those that may be nonzero. ``evaluate`` and ``finish_pass`` are
    collective.
    """

    def __init__(self, ps: mpips.Worker, share: Share, l1: float, l2: float, bias: bool) -> None:
        self._ps, self._share, self._l1, self._l2 = ps, share, l1, l2
        self.columns: Indices = np.empty(0, np.int64)
        self._owned = np.empty(0)
        # Row 0 is the bias alone, row 1 this pass's step, the rest earlier ones.
        self._weight_steps = np.zeros((_MEMORY + 2, 0))
        self._margin_steps = np.zeros((_MEMORY + 2, share.matrix.rows))
        self._bias_steps = np.zeros(_MEMORY + 2)
        self._margin_steps[0] = self._bias_steps[0] = bias
        self._rounding = np.ones(_MEMORY + 2)  # a bound on the error of each step's margins
        self._passes = 0
        self.objective, self.terms = 0.0, np.empty((0, 2))

    def widen(self, columns: Indices) -> None:
        """Keep to these columns from now on. They include all with a nonzero weight."""
        position = np.full(len(self._share.keys), -1)
        position[columns] = np.arange(len(columns))
        kept = position[self.columns] >= 0
        self._forget(np.flatnonzero(~kept))
        steps = np.zeros((_MEMORY + 2, len(columns)))
        steps[:, position[self.columns[kept]]] = self._weight_steps[:, kept]
        self.columns, self._weight_steps = columns, steps
        self._owned = self._share.owned[columns].astype(np.float64)

    def evaluate(self) -> None:
        """Set ``objective`` and ``terms`` for the share as it stands."""
        share = self._share
        self.objective, self.terms = self._fit(share.weights[self.columns], share.margins)

    def finish_pass(self, before: Doubles, margin_step: Doubles) -> bool:
        """Move on from the pass that began at the weights ``before``; say if it had overshot."""
        share = self._share
        weights, start, bias = share.weights[self.columns], share.margins, share.bias
        step, margins = weights - before, start + margin_step
        objective, terms = self._fit(weights, margins)
        # Rounding alone must not count as a rise; NaN must.
        ceiling = self.objective * (1 + 1e-13)
        overshot = not objective <= ceiling
        for _ in range(_HALVINGS if overshot else 0):
            step, margin_step = step / 2, margin_step / 2
            weights, margins = before + step, start + margin_step
            objective, terms = self._fit(weights, margins)
            if objective <= ceiling:
                break
        if not objective <= ceiling:
            share.weights[self.columns] = before
            return True
        self._weight_steps[1], self._margin_steps[1] = step, margin_step
        self._forget(np.flatnonzero(weights == 0) if self._l1 else self.columns[:0])

        for further, further_margins, bias_step in self._strides(weights, margins, terms):
            lower, lower_terms = self._fit(further, further_margins)
            if lower < objective:
                weights, margins, objective, terms = further, further_margins, lower, lower_terms
                share.bias += bias_step
                break

        slot = self._next_slot()
        self._passes += 1
        np.subtract(weights, before, out=self._weight_steps[slot])
        np.subtract(margins, start, out=self._margin_steps[slot])
        self._bias_steps[slot] = share.bias - bias
        share.weights[self.columns], share.margins = weights, margins
        self.objective, self.terms = objective, terms
        return overshot

    def penalty(self, weights: Doubles) -> float:
        """Return this worker's part of the penalty on the ``weights`` of ``columns``."""
        owned = weights * self._owned
        return float(self._l1 * np.abs(owned).sum() + self._l2 / 2 * (owned @ owned))

    def _next_slot(self) -> int:
        return 2 + self._passes % _MEMORY

    def _fit(self, weights: Doubles, margins: Doubles) -> tuple[float, Doubles]:
        loss, terms = self._share.fit(margins)
        return float(self._ps.allreduce(loss + self.penalty(weights))), terms

    def _forget(self, positions: Indices) -> None:
        """Take these columns out of the remembered steps, so that no mix moves them."""
        positions = positions[self._weight_steps[:, positions].any(axis=0)]
        if len(positions):
            columns = self.columns[positions]
            for weights, margins in zip(self._weight_steps, self._margin_steps, strict=True):
                self._share.matrix.add_to(margins, columns, -weights[positions])
            self._weight_steps[:, positions] = 0

    def _strides(
        self, weights: Doubles, margins: Doubles, terms: Doubles
    ) -> Iterator[tuple[Doubles, Doubles, float]]:
        """Yield weights, margins and change of bias along the best mix, the likeliest first."""
        mix, slope, curvature = self._best_mix(weights, terms)
        step, margin_step = mix @ self._weight_steps, mix @ self._margin_steps
        bias_step = float(mix @ self._bias_steps)
        rounding = float(np.abs(mix) @ self._rounding)
        # Mixes of mixes magnify their rounding errors, until the margins are not the weights'.
        if rounding > _MOST_ROUNDING:
            rounding = 0
            margin_step.fill(bias_step)
            self._share.matrix.add_to(margin_step, self.columns, step)
        self._rounding[self._next_slot()] = rounding + 1
        # The mix takes no weight to change sign. One that does pays twice its overshoot in L1.
        crossing = np.flatnonzero((weights + step) * weights < 0) if self._l1 else self.columns[:0]
        paying = crossing[self._owned[crossing] > 0]
        speeds, distances = np.abs(step[paying]), np.abs(weights[paying])
        overshoots = (_LENGTHS[:, None] * speeds - distances).clip(0).sum(axis=1)
        changes = _LENGTHS * (slope + _LENGTHS * curvature / 2)
        changes += 2 * self._l1 * self._ps.allreduce(overshoots)
        best = float(_LENGTHS[changes.argmin()])
        for length, stops_at_zero in ((best, True), (best, False), (best / 4, False)):
            further, further_margins = weights + length * step, margins + length * margin_step
            if stops_at_zero:
                crossed = crossing[further[crossing] * weights[crossing] < 0]
                self._share.matrix.add_to(further_margins, self.columns[crossed], -further[crossed])
                further[crossed] = 0
            yield further, further_margins, length * bias_step

    def _best_mix(self, weights: Doubles, terms: Doubles) -> tuple[Doubles, float, float]:
        """Return the Newton step within the remembered steps, with its slope and curvature."""
        steps = self._weight_steps
        system = np.zeros((len(steps), len(steps) + 1))
        for begin in range(0, len(terms), 8192):
            part, rows = self._margin_steps[:, begin : begin + 8192], terms[begin : begin + 8192]
            slopes, curvatures = np.ascontiguousarray(rows.T)
            system[:, :-1] += (part * curvatures) @ part.T
            system[:, -1] += part @ slopes
        system[:, -1] += steps @ ((self._l1 * np.sign(weights) + self._l2 * weights) * self._owned)
        if self._l2:
            system[:, :-1] += self._l2 * (steps * self._owned) @ steps.T
        system = self._ps.allreduce(system)
        lengths = np.sqrt(system.diagonal().clip(0))
        scales = np.divide(1, lengths, np.zeros(len(steps)), where=lengths > 0)
        scaled = system[:, :-1] * scales * scales[:, None] + 1e-10 * np.eye(len(steps))
        mix = -scales * np.linalg.solve(scaled, scales * system[:, -1])
        return mix, mix @ system[:, -1], mix @ system[:, :-1] @ mix
