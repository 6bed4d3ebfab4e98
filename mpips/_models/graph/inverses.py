"""Finds relations that are each other's inverse, as parent_of and child_of are."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

import mpips
from mpips._models.graph.edges import NO_EDGES, Triples
from mpips.training import draws, mix

_SAMPLED_EDGES = 50_000
_MOST_REVERSES = 64  # of one edge that are looked at, which bounds the work
_NEARLY_ALL = 0.8


def share_with_inverse(ps: mpips.Worker, own: Iterable[Triples], total: int) -> float:
    """Return the share of all workers' edges whose relation has an inverse. Collective."""
    chance = _SAMPLED_EDGES / total
    # An edge and its reverse have the same draw.
    some = [edges[draws(edges[:, 0] + edges[:, 2], 1) < chance] for edges in own]
    sample = np.unique(np.concatenate(ps.comm.allgather(np.concatenate([NO_EDGES, *some]))), axis=0)
    heads, tails = np.ascontiguousarray(sample[:, 0]), np.ascontiguousarray(sample[:, 2])
    _, relations, sizes = np.unique(sample[:, 1], return_inverse=True, return_counts=True)
    forward, backward = mix(heads) + tails, mix(tails) + heads
    order = np.argsort(forward, kind="stable")
    first, end = (forward[order].searchsorted(backward, side) for side in ("left", "right"))
    counts = np.minimum(end - first, _MOST_REVERSES)
    reverses = order[np.repeat(first + counts - counts.cumsum(), counts) + np.arange(counts.sum())]
    ours, theirs = relations.repeat(counts), relations[reverses]
    couples, times = np.unique((ours * len(sizes) + theirs)[ours != theirs], return_counts=True)
    found = couples // max(len(sizes), 1)
    inverted = np.unique(found[times >= _NEARLY_ALL * sizes[found]])
    return float(sizes[inverted].sum() / max(len(sample), 1))
