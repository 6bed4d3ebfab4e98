"""Darlin: block proximal coordinate descent for linear models."""

from mpips._models.darlin.solver import Darlin, Settings

__all__ = ["Darlin", "Settings"]
