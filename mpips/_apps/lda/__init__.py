"""Latent Dirichlet allocation by collapsed Gibbs sampling."""

from mpips._apps.lda.model import Model
from mpips._apps.lda.training import LDA, Settings

__all__ = ["LDA", "Model", "Settings"]
