"""Compiled kernels. They see buffers and never link to MPI."""
