"""Matrix factorization for implicit feedback, by weighted alternating least squares."""
