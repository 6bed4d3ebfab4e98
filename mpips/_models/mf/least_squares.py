"""Solves for the rows of one side, given those of the other."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.models.alternation import ROW_MULTIPLE, Problems
from mpips._models.mf.matrix import Floats


def gram_of(blocks: Iterable[tuple[Floats, Floats]], dim: int) -> NDArray[np.float64]:
    """Return the sum of some rows' outer products, each times its scale."""
    gram = np.zeros((dim, dim))
    for rows, scales in blocks:
        scaled = rows * np.sqrt(scales)[:, None]
        gram += scaled.T @ scaled
    return gram


class Basis:
    """The axes in which a Gram matrix is diagonal, which makes its term nearly free to apply."""

    def __init__(self, gram: NDArray[np.float64]) -> None:
        values, vectors = np.linalg.eigh(gram)
        padding = -len(gram) % ROW_MULTIPLE
        self._axes = np.pad(vectors, ((0, 0), (0, padding))).astype(np.float32)
        self._diagonal = np.pad(np.maximum(values, 0), (0, padding)).astype(np.float32)

    def improve(
        self, problems: Problems, rows: Floats, others: Floats, steps: int, overshoot: float = 1
    ) -> float:
        """Move ``rows`` by some steps of conjugate gradients; return their summed objective."""
        turned = rows @ self._axes
        objective = problems.solve(turned, others @ self._axes, self._diagonal, steps)
        rows *= 1 - overshoot
        rows += turned @ (overshoot * self._axes.T)
        return objective

    def solved(self, problems: Problems, count: int, others: Floats) -> Floats:
        """Return the best rows for ``count`` problems."""
        rows = np.zeros((count, len(self._axes)), np.float32)
        self.improve(problems, rows, others, 2 * len(self._axes) + 8)
        return rows
