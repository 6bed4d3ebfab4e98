"""Darlin: block proximal coordinate descent for linear models."""
