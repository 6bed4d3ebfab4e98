"""Embedding layers whose rows live in a table on the servers."""
