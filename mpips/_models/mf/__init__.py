"""Matrix factorization: of ratings by SGD, and of implicit feedback by least squares."""
