"""Biased matrix factorization by SGD."""

from mpips._apps.mf.model import Model
from mpips._apps.mf.training import MatrixFactorization, MFSettings

__all__ = ["MFSettings", "MatrixFactorization", "Model"]
