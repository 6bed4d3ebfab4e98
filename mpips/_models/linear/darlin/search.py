"""What follows each pass: a search along the last few steps, on the true objective."""

import numpy as np

from mpips._models.linear.darlin.share import Doubles, Indices, Share

_MEMORY = 6  # earlier steps, each of which costs 8 bytes a row
_LENGTHS = 2 ** -np.arange(0, 12, 0.25)
_MOST_ROUNDING = 1e4  # in units of the margins' last bit
_HALVINGS = 20
_ROWS_AT_ONCE = 8192


class Search:
    """Makes sure that the objective falls, and takes the long strides that coordinates cannot.

    A point, or a step, is one vector: the rows' margins, the bias, and the weights of ``columns``,
    which are those that may be nonzero. So a mix of known steps is tried without the matrix.
    """

    def __init__(self, share: Share, l1: float, l2: float, has_bias: bool) -> None:
        self._ps, self._share, self._l1, self._l2 = share.ps, share, l1, l2
        rows = share.matrix.rows
        self._margins, self._weights = slice(rows), slice(rows + 1, None)
        self.columns: Indices = np.empty(0, np.int64)
        self._point = np.zeros(rows + 1)
        # Step 0 is the bias alone, step 1 this pass's, and the rest are earlier ones.
        self._room = np.zeros((_MEMORY + 2, rows + 1 + len(share.keys)))
        self._steps = self._room[:, : rows + 1]
        self._steps[0] = has_bias
        self._rounding = np.ones(_MEMORY + 2)  # a bound on the error of each step's margins
        self._slot = 2  # for the next step

    @property
    def bias(self) -> float:
        return float(self._point[self._margins.stop])

    def begin(self, bias: float) -> None:
        """Start from the share's weights. ``terms`` are each row's slope and curvature."""
        share = self._share
        self._point.fill(bias)
        share.matrix.add_to(self._point[self._margins], np.arange(len(share.keys)), share.weights)
        self.terms = share.fit(self._point[self._margins])[1]

    def widen(self) -> None:
        """Keep to the awake columns from now on, and set ``objective``. Collective."""
        share, first = self._share, self._weights.start
        kept, columns = share.awake[self.columns], np.flatnonzero(share.awake)
        self._forget(np.flatnonzero(~kept))
        known = self._steps[:, first:][:, kept]
        self._steps = self._room[:, : first + len(columns)]
        self._steps[:, first:] = 0
        self._steps[:, first + columns.searchsorted(self.columns[kept])] = known
        self.columns, self._owned = columns, share.owned[columns].astype(np.float64)
        self._point = np.append(self._point[:first], share.weights[columns])
        self.objective, self.terms = self._fit(self._point)

    def finish_pass(self, margin_step: Doubles) -> bool:
        """Move on from the weights that a pass has left; say if it had overshot. Collective."""
        weights, start = self._share.weights, self._point
        margins, overshot = start[self._margins] + margin_step, False
        point = np.concatenate([margins, [self.bias], weights[self.columns]])
        for _ in range(_HALVINGS + 1):
            objective, terms = self._fit(point)
            # Rounding alone must not count as a rise; NaN must.
            if objective <= self.objective * (1 + 1e-13):
                self._steps[1] = point - start
                self._stride(point, objective, terms)
                np.subtract(self._point, start, out=self._steps[self._slot])
                self._slot = 2 + (self._slot - 1) % _MEMORY
                break
            point, overshot = (start + point) / 2, True
        weights[self.columns] = self._point[self._weights]
        return overshot

    def penalty(self, weights: Doubles) -> float:
        """Return this worker's part of the penalty on the ``weights`` of ``columns``."""
        owned = weights * self._owned
        return float(self._l1 * np.abs(owned).sum() + self._l2 / 2 * (owned @ owned))

    def _fit(self, point: Doubles) -> tuple[float, Doubles]:
        loss, terms = self._share.fit(point[self._margins])
        return float(self._ps.allreduce(loss + self.penalty(point[self._weights]))), terms

    def _forget(self, positions: Indices) -> None:
        """Take these columns out of the remembered steps, so that no mix moves them."""
        for step in self._steps:
            margins, weights = step[self._margins], step[self._weights]
            self._share.matrix.add_to(margins, self.columns[positions], -weights[positions])
            weights[positions] = 0

    def _stride(self, point: Doubles, objective: float, terms: Doubles) -> None:
        """Go to ``point``, or further along the best mix of steps if that is better still."""
        self._point, self.objective, self.terms = point, objective, terms
        weights = point[self._weights]
        if self._l1:
            self._forget(np.flatnonzero(weights == 0))
        mix, slope, curvature = self._best_mix(weights, terms)
        step, rounding = mix @ self._steps, float(np.abs(mix) @ self._rounding)
        moves = step[self._weights]
        # Mixes of mixes magnify their rounding errors, until the margins are not the weights'.
        if rounding > _MOST_ROUNDING:
            rounding, step[self._margins] = 0, step[self._margins.stop]
            self._share.matrix.add_to(step[self._margins], self.columns, moves)
        self._rounding[self._slot] = rounding + 1
        # The mix takes no weight to change sign. One that does pays twice its overshoot in L1.
        crossing = np.flatnonzero((weights + moves) * weights < 0) if self._l1 else self.columns[:0]
        paying = crossing[self._owned[crossing] > 0]
        overshoots = (_LENGTHS[:, None] * np.abs(moves[paying]) - np.abs(weights[paying])).clip(0)
        changes = _LENGTHS * (slope + _LENGTHS * curvature / 2)
        changes += 2 * self._l1 * self._ps.allreduce(overshoots.sum(axis=1))
        best = float(_LENGTHS[changes.argmin()])
        for length in best, best / 4:
            lower, terms = self._fit(further := point + length * step)
            if lower < objective:
                self._point, self.objective, self.terms = further, lower, terms
                return

    def _best_mix(self, weights: Doubles, terms: Doubles) -> tuple[Doubles, float, float]:
        """Return the Newton step within the remembered steps, with its slope and curvature."""
        of_margins, steps = self._steps[:, self._margins], self._steps[:, self._weights]
        system = np.zeros((len(steps), len(steps) + 1))
        for begin in range(0, len(terms), _ROWS_AT_ONCE):
            part = of_margins[:, begin : begin + _ROWS_AT_ONCE]
            slopes, curvatures = np.ascontiguousarray(terms[begin : begin + _ROWS_AT_ONCE].T)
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
