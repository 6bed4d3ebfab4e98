"""Latent Dirichlet allocation by collapsed Gibbs sampling."""

from mpips._models.lda.model import Model
from mpips._models.lda.training import LDA, Settings

__all__ = ["LDA", "Model", "Settings"]
