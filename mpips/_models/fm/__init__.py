"""Second-order factorization machines: a linear model plus a vector of factors per feature."""
