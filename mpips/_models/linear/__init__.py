"""Linear models and factorization machines: the streaming solvers, and Darlin."""
