"""A parameter server for HPC clusters."""
