"""Pipeline parallelism: one stage of a model on each worker."""
