"""Kernels for the life of processes."""
