"""Solves for the rows of one side, given those of the other."""

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.models.alternation import ROW_MULTIPLE, Problems
from mpips._models.mf.matrix import Floats


class Basis:
    """The axes in which a Gram matrix is diagonal, which makes its term nearly free to apply."""

    def __init__(self, gram: NDArray[np.float64]) -> None:
        values, vectors = np.linalg.eigh(gram)
        padding = -len(gram) % ROW_MULTIPLE
        self._axes = np.pad(vectors, ((0, 0), (0, padding))).astype(np.float32)
        self._diagonal = np.pad(np.maximum(values, 0), (0, padding)).astype(np.float32)

    def improved(
        self, problems: Problems, rows: Floats, others: Floats, steps: int
    ) -> tuple[Floats, float]:
        """Return ``rows`` after some steps of conjugate gradients, and their summed objective."""
        turned = rows @ self._axes
        objective = problems.solve(turned, others @ self._axes, self._diagonal, steps)
        return turned @ self._axes.T, objective

    def solved(self, problems: Problems, count: int, others: Floats) -> Floats:
        """Return the best rows for ``count`` problems."""
        dim = len(self._axes)
        return self.improved(problems, np.zeros((count, dim), np.float32), others, 2 * dim + 8)[0]
