"""Data parallelism: a replica of the dense layers on each worker."""
