"""Finding files, and reading any range of one as blocks of lines."""
