"""Embeddings of a graph's entities and relations, learned from its edges."""
